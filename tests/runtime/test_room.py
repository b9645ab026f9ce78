"""The check of the disk's room before a training, and trainings on a disk that is too small."""

import shutil
from unittest.mock import patch

import pytest
from helpers import TINY

import elmjax
from elmjax.lm.settings import MeshSettings
from elmjax.methods.elmer_training import trainers
from elmjax.methods.elmer_training import training as elmer
from elmjax.methods.invention import pipeline
from elmjax.runtime import job, room, sizes
from elmjax.store import disk
from elmjax.store.disk import Write
from elmjax.store.mirror import Mirror
from elmjax.train.learner import Learner, Optimizer
from elmjax.train.settings import TrainSettings
from tests.methods.test_invention import SETTINGS
from tests.methods.test_training import stop_after, weights

QWEN, PARAMETERS = "Qwen/Qwen3-8B", 8_190_735_360
FULL = {"lora_rank": 0}


def set_free(monkeypatch, size):
    monkeypatch.setattr(disk, "free_bytes", lambda path: size)


def fill(path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(size))


@pytest.mark.parametrize("given", [{"optimizer": "adamw"}, {"optimizer": "muon"}, {"lora_rank": 3}])
def test_the_sizes_are_those_of_a_real_optimiser(tiny, given):
    state = Optimizer(Learner(tiny.transformer, settings := TrainSettings(**given), 0)).state
    assert sizes.state_bytes(tiny.transformer, settings) == sizes.bytes_of(state)
    trained = sum(array.nbytes for array in state["weights"].values())
    assert sizes.weights_bytes(tiny.transformer, settings) == trained


def test_the_peak_counts_what_a_resumed_job_already_takes(tmp_path):
    def peak(count, model=30):
        return disk.peak([*room.saves(tmp_path, 100, count), Write(tmp_path / "model", model)])

    assert (peak(9), peak(9, model=150), peak(0)) == (200, 250, 30)
    fill(tmp_path / "checkpoints" / "4" / "arrays", 90)
    assert (peak(9), peak(0)) == (110, 30)
    assert [room.saves_left(tmp_path, steps, 3) for steps in (4, 6, 7)] == [0, 1, 2]
    fill(tmp_path / "checkpoints" / "6.orbax-checkpoint-tmp" / "arrays", 50)
    fill(tmp_path / ".model.partial" / "weights", 7)
    assert peak(9) == 53


@pytest.mark.parametrize(
    ("free", "count", "address", "outcome"),
    [
        (2100, 2, "memory://room", "folder"),
        (2000, 2, "memory://room", "mirror"),
        (300, 2, "memory://room", "mirror"),
        (299, 2, "memory://room", "300 bytes are needed"),
        (2000, 2, None, "folder"),
        (1500, 2, None, "warning"),  # Compressed, they may fit.
        (1499, 2, None, "2,000 bytes are needed .* 1,499 bytes are free. Give a --mirror"),
        (1300, 1, None, "warning"),  # Only a stop would need a second checkpoint.
        (1300, None, None, "warning"),
        (2300, 2, "bucket", "mirror"),  # This mirror shares the disk.
        (1499, 2, "bucket", "2,000 bytes are needed"),
    ],
)
def test_where_checkpoints_go(tmp_path, monkeypatch, caplog, free, count, address, outcome):
    monkeypatch.chdir(tmp_path)
    set_free(monkeypatch, free)
    mirror = address and Mirror(address, tmp_path / "job")
    monkeypatch.setattr(job, "current_mirror", lambda: mirror)
    writes = [*room.saves(tmp_path / "job", 1000, count), Write(tmp_path / "job" / "model", 300)]
    if "needed" in outcome:
        with pytest.raises(elmjax.UsageError, match=outcome):
            room.require(lambda: writes)
    else:
        room.require(lambda: writes)
        assert bool(mirror and mirror.takes_checkpoints) == (outcome == "mirror")
        assert ("may not fit" in caplog.text) == (outcome == "warning")


@pytest.mark.slow
def test_the_room_of_an_8b_model_in_bfloat16(tmp_path, monkeypatch):
    """In bytes for each parameter: with a mirror, and without one."""

    def needs(writes):
        direct = [write for write in writes if not write.is_checkpoint]
        return [round(disk.peak(some) / PARAMETERS, 3) for some in (direct, writes)]

    model = sizes.shapes_of(QWEN, "bfloat16", MeshSettings())
    monkeypatch.setattr("elmjax.lm.hub.locate", lambda name: name)
    stage = {"dtype": "bfloat16", "train": FULL}
    settings = pipeline.choose("smoke", stage2={"model": QWEN, **stage}, stage3=stage)
    assert needs(list(pipeline._writes(tmp_path, settings))) == [8, 4 + 12 + 2 + 48]
    settings = elmer.choose(model=QWEN, sft=FULL, odpo=FULL | {"rounds": 4})
    start = type("Start", (), {"transformer": model})
    assert needs(list(trainers.writes(tmp_path, start, settings))) == [4, 2 + 6 * 12]


def test_a_lack_of_room_is_refused_before_any_work_and_leaves_nothing(
    finished, tmp_path, monkeypatch, cli
):
    set_free(monkeypatch, 1000)
    for command in (
        ["train", "diff", finished.folder, "--model", TINY],
        ["train", "elmer", "--preset", "smoke"],
        ["pipeline", "--preset", "smoke"],
        ["evolve", "--mutator", "diff", "--model", TINY, "--retrain-every", 8],
    ):
        code, _, said = cli(*command, "--out", tmp_path / "job")
        assert (
            code == 2
            and f"needed on the disk of {tmp_path / 'job'}" in said
            and "1,000 bytes" in said
        )
        assert "LoRA" in said and "To go on" not in said and not list(tmp_path.iterdir())


def test_a_run_that_ends_before_its_first_round_needs_no_room(tmp_path, monkeypatch, no_report):
    set_free(monkeypatch, 0)
    settings = {"mutator": "diff", "model": TINY, "retrain_every": 8, "batch": 8}
    assert len(elmjax.evolve(**settings, evaluations=0, out=tmp_path)) == 1
    with pytest.raises(elmjax.Unavailable, match="will not fit"):
        elmjax.resume(tmp_path, 64)


@pytest.fixture
def small_disk(monkeypatch, tiny):
    """It has room for one and a half of the tiny model."""
    return lambda: set_free(monkeypatch, 3 * sizes.bytes_of(tiny.transformer) // 2)


@pytest.mark.slow
def test_a_training_on_a_small_disk_resumes_exactly_on_a_new_machine(
    finished, tmp_path, monkeypatch, small_disk, cli
):
    settings = {"model": TINY, "train": {"epochs": 2, "checkpoint_every": 2}}
    whole = elmjax.train_diff(finished, **settings, out=tmp_path / "whole")
    small_disk()
    stop_after(monkeypatch, 4)
    with pytest.raises(KeyboardInterrupt):
        elmjax.train_diff(finished, **settings, out=tmp_path / "a", mirror=f"memory://{tmp_path}")
    code, _, said = cli("resume", tmp_path / "a")
    assert code == 2 and "give that --mirror again" in said
    with patch.object(Optimizer, "step", side_effect=ConnectionError), pytest.raises(OSError):
        elmjax.resume_training(tmp_path / "b", mirror=f"memory://{tmp_path}")
    assert [path.name for path in (tmp_path / "b" / "checkpoints").iterdir()] == ["4"]
    assert cli("resume", tmp_path / "c", "--mirror", f"memory://{tmp_path}")[0] == 0
    assert weights(tmp_path / "c") == weights(whole)
    assert [path.name for path in tmp_path.glob("c/checkpoints/*/*")] == ["arrays.json"]


@pytest.mark.slow
def test_a_run_that_learns_on_a_small_disk_resumes_exactly(tmp_path, monkeypatch, small_disk):
    settings = {"mutator": "diff,ast", "model": TINY, "batch": 8, "evaluations": 32}
    settings |= {"diff": {"max_new_tokens": 12}, "retrain_every": 8}
    whole = elmjax.evolve(**settings, out=tmp_path / "whole")
    small_disk()
    stop_after(monkeypatch, 16)
    with pytest.raises(KeyboardInterrupt):
        elmjax.evolve(**settings, out=tmp_path / "a", mirror=f"memory://{tmp_path}")
    assert list(elmjax.resume(tmp_path / "b", mirror=f"memory://{tmp_path}")) == list(whole)
    assert weights(tmp_path / "b" / "model") == weights(whole.folder / "model")
    assert [path.name for path in tmp_path.glob("b/checkpoints/*/*")] == ["arrays.json"]


@pytest.mark.slow
def test_a_pipeline_on_a_small_disk_resumes_exactly_inside_ppo(tmp_path, monkeypatch):
    whole = elmjax.pipeline("smoke", **SETTINGS, out=tmp_path / "whole")
    start, source = (whole / n / "model.safetensors" for n in ("stage3/start", "stage2/model"))
    assert start.samefile(source)
    size, folder = source.stat().st_size, tmp_path / "a"
    set_free(monkeypatch, 8 * size)
    stop_after(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt):
        elmjax.pipeline("smoke", **SETTINGS, out=folder, mirror=f"memory://{tmp_path}")
    assert [path.name for path in folder.glob("*/checkpoints/*/*")] == ["arrays.json"] * 2
    shutil.rmtree(folder)
    set_free(monkeypatch, 10**9)
    elmjax.resume_training(folder, mirror=f"memory://{tmp_path}")
    assert weights(folder / "stage3" / "model") == weights(whole / "stage3" / "model")
