"""`elmjax benchmark`, at a small size. Its checks must pass, and must catch planted faults."""

import json
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import jax
import pytest

import physics
from elmjax.runs import benchmark as search
from elmjax.runtime.benchmark import engine, figures, model, peaks, sampling, suite, training
from elmjax.runtime.benchmark.peaks import Peaks
from elmjax.train import sft
from physics import eager, engines
from physics.dynamics import TimeGrid

PEAKS = Peaks({"float32": 1e11}, 1e10)


@pytest.fixture(autouse=True)
def small(monkeypatch, no_report):
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 256}
    shape |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    for module, values in {
        figures: {"REPEATS": 1},
        peaks: {"CPU_SIZES": (64, 1024)},
        engine: {"CPU_WALKERS": 16, "DESIGNS": 2, "JOINTS": (6, 8)},
        model: {"CPU_MODEL": shape},
        sampling: {"ROWS": 8, "SHARED": 12, "NEW": 8},
        training: {"LENGTHS": (256, 256)},
        search: {"EVALUATIONS": {"hybrid": 2000, "elm": 100}},
    }.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)


def failed(measure):
    return [claim for figure in measure(PEAKS) for claim, ok in figure.checks.items() if not ok]


@pytest.mark.slow
def test_every_part_is_checked_and_timed(cli):
    code, out, _ = cli("benchmark", "--json")
    report = json.loads(out)
    assert (code, report["wrong"], report["skipped"]) == (0, [], {})
    names = [figure["name"] for figure in report["figures"]]
    assert names == ["engine", "engine under jit", "sampler", "training step", "search"]
    for figure in report["figures"]:
        assert figure["rate"]["median"] > 0 < figure["baseline_rate"]["median"]
        assert figure["share_of_limit"] > 0 and all(figure["checks"].values())


@pytest.mark.slow
def test_it_catches_an_engine_with_the_wrong_friction(monkeypatch):
    simulate, slippery = physics.simulate, physics.Constants(friction=0.4)
    monkeypatch.setattr(physics, "simulate", lambda *a, **k: simulate(*a, **k, constants=slippery))
    assert set(failed(engine.measure)) == {"the first half second is NumPy's"}


@pytest.mark.parametrize(("platform", "most_joints"), [("gpu", 1 << 22), ("tpu", 1 << 17)])
def test_the_engines_baseline_on_an_accelerator_is_not_mostly_padding(
    monkeypatch, platform, most_joints
):
    monkeypatch.undo()  # At the real sizes, but nothing is raced.
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    monkeypatch.setattr(jax, "local_device_count", lambda: 1)
    monkeypatch.setattr(engines.Plan, "platform", platform)
    monkeypatch.setattr(engines, "choose", lambda *_: "dense")
    monkeypatch.setattr(engine, "_displacement_in_numpy", lambda _: 0.0)
    batches = {}

    def simulate(batch, *_, engine="auto"):
        batches.setdefault(engine, batch)
        return SimpleNamespace(displacement=0.0, distance=0.0)

    monkeypatch.setattr(physics, "simulate", simulate)
    engine.measure(PEAKS)
    plan = engines.Plan("sparse", TimeGrid(1200, 1 / 120, False), tuple(jax.devices()[:1]))
    buckets, flat = batches["sparse"].buckets, physics.terrain("flat")
    raced = sum(
        block.size * bodies.joint_mask.shape[1]
        for bodies in buckets
        for block in eager._blocks(bodies, flat, plan)
    )
    assert raced <= min(most_joints, 3 * sum(bodies.joint_mask.size for bodies in buckets))


@pytest.mark.slow
def test_it_catches_a_sampler_that_forgets_a_token_of_the_prompt(monkeypatch):
    def forgetful(model, rows, settings, sample=sampling.sample):
        return sample(model, [replace(row, prompt=row.prompt[1:]) for row in rows], settings)

    monkeypatch.setattr(sampling, "sample", forgetful)
    assert failed(sampling.measure) == ["greedy tokens are NumPy's"]


@pytest.mark.slow
def test_it_catches_a_gradient_of_the_wrong_sign(monkeypatch):
    def uphill(network, batch, loss=sft._loss):
        value, sums = loss(network, batch)
        return 2 * jax.lax.stop_gradient(value) - value, sums

    monkeypatch.setattr(sft, "_loss", uphill)
    assert failed(training.measure) == ["every step lowers the loss"]


def wrong(peaks):
    rate, baseline = figures.Rate.of(60, [1, 2, 3]), figures.Rate.of(10, [1])
    limit = PEAKS.nearest("float32", flops=1e10, traffic=5e9)
    checks = {"it adds": True, "it divides": False}
    return [figures.Figure("abacus", "sums", "sums", rate, "fingers", baseline, *limit, checks)]


def broken(peaks):
    raise RuntimeError("out of memory")


def test_a_wrong_result_exits_with_1_and_no_part_stops_the_others(cli, monkeypatch):
    parts = {"a": "no_such_package:f", "b": f"{__name__}:broken", "c": f"{__name__}:wrong"}
    monkeypatch.setattr(suite, "PARTS", parts)
    code, out, _ = cli("benchmark")
    assert code == 1
    for expected in (
        "30 (20 to 60) sums a second",
        "10 by fingers: 3.00x",
        "50.0% of the peak memory bandwidth",
        "Skipped the a: it needs no_such_package.",
        "WRONG: b: it raised RuntimeError: out of memory",
        "WRONG: abacus: it is not so that it divides",
        "2 of the checks failed",
    ):
        assert expected in out


def test_all_but_the_search_need_few_packages():
    absent = "orbax transformers openai optuna llguidance pandas matplotlib cma tensorboardX bs4"
    script = f"""
import pkgutil, sys
sys.modules.update(dict.fromkeys({absent.split()}))
import elmjax.cli.verbs
from elmjax.runtime.benchmark.suite import PARTS
for path in list(PARTS.values())[:-1]:
    pkgutil.resolve_name(path)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
