"""`train diff`, and retraining inside a run."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import jax
import pytest
from helpers import TINY
from safetensors.numpy import load_file
from transformers import AutoTokenizer

import elmjax
from elmjax.methods.invention import diff_model, pipeline
from elmjax.mutate.commits import Commit
from elmjax.runs.diff_examples import tokenise
from elmjax.store.checkpoints import Checkpoints
from elmjax.store.folder import locked

SCRATCH = {"layers": 1, "width": 32, "heads": 2, "vocabulary": 400}
TRAIN = {"epochs": 3, "checkpoint_every": 4, "pack_tokens": 512}
SMALL = {"from_scratch": True, "diffs": "runnable", "scratch": SCRATCH, "train": TRAIN}


@pytest.fixture(scope="module")
def small(finished, tmp_path_factory):
    return elmjax.train_diff(finished, **SMALL, out=tmp_path_factory.mktemp("small"))


def weights(folder):
    return {name: a.tobytes() for name, a in load_file(folder / "model.safetensors").items()}


def stop_after(monkeypatch, number):
    save = Checkpoints.save

    def save_and_stop(self, saved, arrays):
        save(self, saved, arrays)
        if saved == number:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "save", save_and_stop)


def test_a_model_from_scratch_learns(small, finished):
    summary, statuses = (
        json.loads((small / "summary.json").read_text()),
        finished.summary["statuses"],
    )
    assert summary["examples"] + summary["held_out"] == statuses["ok"] + statuses.get(
        "out_of_range", 0
    )
    assert summary["held_out_loss"] < 0.6 * summary["held_out_loss_before"]
    assert elmjax.load_model(small).writes_diffs


def test_transformers_reads_its_tokenizer_alike_and_any_text_survives(small):
    tokenizer, text = elmjax.load_model(small).tokenizer, "<BEF> x = f(1.5, -2)\n+\té → 3\n"
    assert tuple(AutoTokenizer.from_pretrained(small)(text).input_ids) == tokenizer.encode(text)
    assert tokenizer.continuation([], tokenizer.encode(text)) == text


def test_only_the_diff_and_its_end_carry_loss(tiny, caplog):
    commit = Commit("f.py", "x = 1\n", "Fixed bugs.", "@@ -1 +1 @@\n-x = 1\n+x = 2\n")
    ((tokens, prompt),) = tokenise(tiny, [commit, replace(commit, before="é" * 900)])
    assert "1 of 2 diffs are left out" in caplog.text
    assert tiny.tokenizer.continuation([], tokens[:prompt]).endswith("<MSG> Fixed bugs.\n<DFF>")
    assert (
        tiny.tokenizer.continuation([], tokens[prompt:-1]) == f" {commit.diff}" and tokens[-1] == 0
    )


def test_a_stopped_training_resumes_exactly_even_when_moved(
    small, finished, tmp_path, monkeypatch, cli
):
    stop_after(monkeypatch, 8)
    with pytest.raises(KeyboardInterrupt):
        elmjax.train_diff([finished], **SMALL, out=tmp_path / "first")
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    (moved / "checkpoints" / "12.orbax-checkpoint-tmp").mkdir()  # As a kill leaves it.
    (moved / "checkpoints" / "8.mine").mkdir()
    with locked(moved):
        assert "in progress" in cli("resume", moved)[2]
    assert "own settings" in cli("resume", moved, "--seed", 1)[2]
    assert cli("resume", moved)[:2] == (0, f"{moved}\n")
    assert weights(moved) == weights(small) != weights(small / "start")
    assert [path.suffix for path in sorted((moved / "checkpoints").iterdir())] == ["", ".mine"]


def test_the_command_tunes_on_accepted_diffs(small, finished, tmp_path, cli):
    flags = "--model", small, "--held-out", 0, "--out", tmp_path
    code, out, _ = cli("train", "diff", finished.folder, finished.folder, *flags)
    assert (code, out) == (0, f"{tmp_path}\n") and weights(tmp_path) != weights(small)
    rows = map(json.loads, (tmp_path / "commits.jsonl").read_text().splitlines())
    children = [elmjax.apply_edit(row["before"], row["diff"]) for row in rows]
    champions = {}
    for candidate in (c for c in finished if c.outcome.status == "ok"):
        height, width, mass = candidate.outcome.descriptors.values()
        niche = min(height // 3, 11), min(width // 3, 11), min(mass // 25, 11)
        if niche not in champions or candidate.sort_key > champions[niche].sort_key:
            champions[niche] = candidate
            assert candidate.id == 0 or children.pop(0) == candidate.program
    assert not children


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--from-scratch", "--model", TINY], "takes no model"),
        (["--model", "./absent"], "no model folder"),
        (["--from-scratch", "--scratch.heads", 7], "multiple"),
        (["--from-scratch", "--scratch.context", 16], "fits the model's context"),
        (["--train.epochs", 0], "cannot set train.epochs"),
        (["--scratch.layers", 2], "add --from-scratch"),
        (["nowhere"], "not a run folder"),
    ],
)
def test_a_mistake_leaves_nothing(finished, tmp_path, cli, flags, cause):
    code, _, said = cli("train", "diff", finished.folder, *flags, "--out", tmp_path / "model")
    assert code == 2 and cause in said and not list(tmp_path.iterdir())


def test_a_loaded_model_is_taken_only_with_the_weights_of_its_folder(tiny, finished, tmp_path):
    assert diff_model.choose(model=tiny) == diff_model.choose(model=TINY)
    changed = tiny.with_transformer(jax.tree.map(lambda array: array + 1, tiny.transformer))
    for start in elmjax.train_diff, elmjax.train_stage2, lambda _, **own: elmjax.train_elmer(**own):
        with pytest.raises(elmjax.UsageError, match=r"no longer those.*model\.save"):
            start(finished, model=changed, out=tmp_path)
    saved = elmjax.load_model(changed.save(tmp_path / "saved"))
    assert pipeline.choose("smoke", stage2={"model": saved}).stage2.model == saved.name


def test_no_diffs_and_a_used_folder_are_refused(small, finished, tmp_path):
    empty = elmjax.evolve(task="parity", mutator="ast", evaluations=0, out=tmp_path / "run")
    with pytest.raises(elmjax.UsageError, match="no accepted diffs"):
        elmjax.train_diff(empty, out=tmp_path / "model")
    with pytest.raises(elmjax.UsageError, match="already holds a training"):
        elmjax.train_diff(finished, out=small)


@pytest.mark.slow
def test_a_run_resumes_exactly_across_retraining(small, tmp_path, monkeypatch):
    settings = {"mutator": "diff,ast", "model": small, "batch": 8, "siblings": 4, "evaluations": 40}
    settings["diff"] = {"max_new_tokens": 12}
    frozen = list(elmjax.evolve(**settings, out=tmp_path / "frozen"))
    whole = elmjax.evolve(**settings, retrain_every=12, out=tmp_path / "whole")
    assert whole[:17] == frozen[:17] and whole[17:] != frozen[17:]
    assert Checkpoints(whole.folder / "checkpoints").latest == 36

    part = elmjax.evolve(**settings | {"evaluations": 19}, retrain_every=12, out=tmp_path / "part")
    lost = shutil.copytree(part.folder, tmp_path / "lost")
    shutil.rmtree(lost / "checkpoints")
    assert list(elmjax.resume(lost, 40)) == list(whole)
    stop_after(monkeypatch, 24)
    with pytest.raises(KeyboardInterrupt):
        elmjax.resume(part.folder, 40)
    assert list(elmjax.resume(part.folder, 40)) == list(whole)
    assert weights(part.folder / "model") == weights(whole.folder / "model") != weights(small)


@pytest.mark.slow
def test_a_gradient_has_the_same_bits_on_any_number_of_threads():
    script = """
import sys, tempfile, elmjax
from elmjax import train
texts = [f"x{n} = {n * n} + {n}\\n" * 9 for n in range(40)]
with tempfile.TemporaryDirectory() as folder:
    model = train.create_model(folder, texts, layers=1)
    print(train.SftTrainer(model, texts).train().checksum)
"""
    both = [
        subprocess.Popen(
            [sys.executable, "-c", script],
            env=os.environ | {"PJRT_NPROC": threads},
            stdout=subprocess.PIPE,
        )
        for threads in ("1", "4")
    ]
    one, four = (process.communicate()[0] for process in both)
    assert one == four != b""
