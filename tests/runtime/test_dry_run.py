"""`--dry-run`. It lowers each step for TPU and CUDA, so these are also the tests of that."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import jax
import pytest
from helpers import TINY, command

import elmjax
from elmjax.lm import device_memory, native, platform, sampler_trace
from elmjax.lm.chunks import chunk_bytes
from elmjax.lm.mesh import make_mesh
from elmjax.lm.next_token import Sampling
from elmjax.lm.shapes import architecture_of
from elmjax.mutate.settings import SamplingSettings
from elmjax.runtime.dry_run import steps
from elmjax.runtime.dry_run.memory import abstract_model, scratch_of, shortened

PARAMETERS = {  # As their publishers give them.
    "Salesforce/codegen-350M-mono": 356_712_448,
    "meta-llama/Llama-3.2-1B-Instruct": 1_235_814_400,
    "Qwen/Qwen3-8B": 8_190_735_360,
}
PAPERS = {
    "evotune-paper": (["evolve", "--preset=evotune-paper"], ["DPO", "sampling (prompt)"]),
    "elmer_training": (
        ["train", "elmer", "--preset=paper", "--mesh.data=4"],
        ["backtests", "SFT", "oDPO", "sampling"],
    ),
    "invention": (
        ["pipeline", "--preset=paper"],
        [
            *("Stage 1: races", "Stage 1: sampling (diff)", "Stage 1: SFT on diffs"),
            *("Stage 2: SFT", "Stage 2: sampling", "Stage 3: PPO", "Stage 3: sampling"),
            "Stage 3: races",
        ],
    ),
}


def table(tmp_path, *arguments):
    done = command(*arguments, "--dry-run", cwd=tmp_path, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert done.returncode == 0 and "lowers for TPU and CUDA" in done.stdout, done.stderr
    assert not list(tmp_path.iterdir())
    rows = (line.rsplit(None, 4) for line in done.stdout.splitlines()[1:-2])
    return {name: list(map(float, sizes)) for name, *sizes in rows}


@pytest.mark.parametrize("name", PARAMETERS)
def test_the_recorded_shapes_have_the_published_sizes(name):
    model = abstract_model(architecture_of(name), "float32", make_mesh())
    assert sum(array.size for array in jax.tree.leaves(model)) == PARAMETERS[name]


def test_no_paper_preset_is_left_out():
    found = Path(elmjax.__file__).parent.rglob("*paper*.yaml")
    assert {p.parents[1].name if p.stem == "paper" else p.stem for p in found} == set(PAPERS)


@pytest.mark.slow
@pytest.mark.parametrize("preset", PAPERS)
def test_every_paper_preset_passes(tmp_path, preset):
    arguments, names = PAPERS[preset]
    needs = table(tmp_path, *arguments)
    assert list(needs) == names
    if preset == "elmer_training":
        # bfloat16 over 4 devices; float32 and Adam's two moments over all 16.
        billions = PARAMETERS["Qwen/Qwen3-8B"] / 1e9
        expected = [billions * (2 / 4 + 4 / 16), billions * 8 / 16]
        assert needs["SFT"][:2] == pytest.approx(expected, rel=0.01)


@pytest.mark.slow
def test_the_smoke_presets_and_a_training_on_runs_pass(tmp_path, finished):
    assert "Stage 3: warm start" in table(tmp_path, "pipeline", "--preset=smoke")
    assert list(table(tmp_path, "train", "diff", finished.folder, "--model", TINY)) == ["SFT"]


@pytest.mark.slow
def test_split_weights_do_not_make_xla_gather_the_batch():
    script = """
from elmjax.lm.shapes import architecture_of
from elmjax.runtime.dry_run.memory import *
from elmjax.train import sft
abstract_mesh(MeshSettings(8))
for copies in (1, 8):
    shape, mesh = architecture_of("Salesforce/codegen-350M-mono"), make_mesh(MeshSettings(copies))
    model = shortened(abstract_model(shape, "bfloat16", mesh), 1)
    learner = abstract_learner(model, TrainSettings(0, batch=4 * copies, pack_tokens=2048))
    print(scratch_of(sft.trace_step(learner, 0)))
"""
    one, eight = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert eight < 1.25 * one


@pytest.mark.slow
def test_sampling_fits_on_every_device_as_large_as_the_estimate_and_on_no_smaller_one(monkeypatch):
    monkeypatch.setattr(native, "_is_available", lambda: False)
    monkeypatch.setattr(platform, "override", "tpu")
    model = steps.model_of("meta-llama/Llama-3.2-1B-Instruct", "bfloat16", make_mesh())
    weights, block = device_memory.size_of(model), shortened(model, 1)
    settings = SamplingSettings(1.0, top_k=0, top_p=1.0, max_new_tokens=1024)
    need = steps.sampling("sampling", model, settings, 256, 1, unreserved=weights)

    @cache
    def work(chunk):
        traces = sampler_trace.trace_step(block, chunk, Sampling())
        return chunk_bytes(model, chunk) + max(map(scratch_of, traces))

    def use_of(limit):
        monkeypatch.setattr(device_memory, "_bytes_limit", lambda device: limit)
        budget = device_memory.cache_budget(model)
        return 2 * weights + work(sampler_trace.largest_chunk(model, 256, 1, 1024, 1024, budget))

    uses = {limit: use_of(limit) for limit in range(need.total, 8 * need.total, need.total // 16)}
    assert all(use <= limit for limit, use in uses.items()) and len(set(uses.values())) > 2
    assert use_of(need.total - 1) > need.total - 1


def test_a_mistake_fails_the_dry_run(cli):
    code, _, said = cli("pipeline", "--dry-run", "--stage3.terrains", "moon")
    assert code == 2 and "moon" in said
