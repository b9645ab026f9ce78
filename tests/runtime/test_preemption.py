"""One command that starts or continues, SIGTERM, and the mirror."""

import json
import os
import shutil
import signal
import subprocess
import sys

import fsspec
import pytest
from helpers import COMMAND, TINY, saved, wait_for

import elmjax
from elmjax.core import TokenUsage
from elmjax.lm.calls import Call
from elmjax.store import mirror as mirroring
from elmjax.store.database import Database
from elmjax.store.events import Events

SAME = {"mutator": "ast", "batch": 32, "seed": 3}  # As the `finished` run.


def test_one_call_starts_extends_and_refuses_another_run(finished, tmp_path):
    elmjax.evolve(**SAME, evaluations=50, out=tmp_path, resume=True)
    assert list(elmjax.evolve(**SAME, evaluations=200, out=tmp_path, resume=True)) == list(finished)
    with pytest.raises(elmjax.UsageError, match="another seed"):
        elmjax.evolve(**SAME | {"seed": 4}, evaluations=200, out=tmp_path, resume=True)
    with pytest.raises(elmjax.UsageError, match="--out"):
        elmjax.evolve(**SAME, resume=True)
    assert "resume" not in (tmp_path / "settings.yaml").read_text()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_a_run_survives_its_disk(finished, tmp_path, cli, number):
    folder, mirror = tmp_path / "run", tmp_path / "bucket" / "run"
    flags = [f"--{name}={value}" for name, value in SAME.items()]
    flags += [f"--out={folder}", f"--mirror=file://{mirror}", "--resume"]
    often = "--mirror-seconds=0" if number == signal.SIGKILL else "--mirror-seconds=1000"
    with subprocess.Popen([*COMMAND, "evolve", *flags, often, "--evaluations=99999"]) as process:
        wait_for(lambda: saved(folder) > 97, process)
        process.send_signal(number)
        process.wait(30)
    count = saved(folder)
    shutil.rmtree(folder)
    assert len(list(mirror.glob("run.sqlite.parts/*"))) >= 2

    mirroring.Mirror(str(mirror), restored := tmp_path / "restored").attach(restore=True)
    assert saved(restored) >= count - 32 * (number == signal.SIGKILL)
    assert cli("evolve", *flags, f"--evaluations={count + 200}")[0] == 0
    assert elmjax.open_run(folder)[:201] == list(finished)
    # Once the run has ended, its mirror is a run folder like any other.
    assert list(elmjax.open_run(mirror)) == list(elmjax.open_run(folder))
    assert not (mirror / "run.sqlite.parts").exists()


def test_a_mirror_is_never_overwritten_by_another_run_or_a_stale_folder(tmp_path, cli):
    mirror = f"memory://{tmp_path.name}/run"
    first = elmjax.evolve(**SAME, evaluations=32, out=tmp_path / "a", mirror=mirror)
    with pytest.raises(elmjax.UsageError, match="already holds a run"):
        elmjax.evolve(**SAME, out=tmp_path / "b", mirror=mirror)
    assert cli("resume", tmp_path / "b", "--mirror", mirror, "--evaluations", 64)[0] == 0
    assert elmjax.open_run(tmp_path / "b")[:33] == list(first)
    with pytest.raises(elmjax.UsageError, match="another folder"):
        elmjax.resume(tmp_path / "a", 96, mirror=mirror)
    assert saved(tmp_path / "a") == 33
    assert len(elmjax.resume(tmp_path / "c", mirror=mirror)) == 65


def test_a_mirror_that_cannot_work_is_refused_before_the_run(tmp_path):
    (tmp_path / "full").mkdir()
    (tmp_path / "full" / "thesis.tex").touch()
    causes = {
        str(tmp_path / "full"): "not empty",
        str(tmp_path / "full" / "thesis.tex" / "x"): "cannot use the mirror",
        str(tmp_path / "run" / "inside"): "apart",
        "nowhere://x": "nowhere",
    }
    for mirror, cause in causes.items():
        with pytest.raises(elmjax.UsageError, match=cause):
            elmjax.evolve(**SAME, out=tmp_path / "run", mirror=mirror)
    assert [path.name for path in tmp_path.rglob("*")] == ["full", "thesis.tex"]


def test_a_mirror_deletes_no_hidden_file_and_no_mirror_inside_it(tmp_path):
    mirror, inner = tmp_path / "m", tmp_path / "m" / "retry"
    elmjax.evolve(**SAME, evaluations=32, out=tmp_path / "a", mirror=mirror)
    (inner / "run.sqlite.parts").mkdir(parents=True)
    for name in ("mirror.json", "run.sqlite.parts/1-0"):
        (inner / name).touch()
    (tmp_path / "b" / ".git").mkdir(parents=True)
    with pytest.raises(elmjax.UsageError, match="not empty"):
        elmjax.resume(tmp_path / "b", mirror=mirror)
    (tmp_path / "link").symlink_to(tmp_path / "b" / ".git")
    assert len(elmjax.resume(tmp_path / "link", 64, mirror=mirror)) == 65
    assert (tmp_path / "b" / ".git" / "run.json").exists()
    assert (inner / "run.sqlite.parts" / "1-0").exists()


def test_an_index_that_names_a_place_outside_is_refused(tmp_path):
    entry = {"stamp": [1, 1], "objects": ["../escaped"]}
    (tmp_path / "m").mkdir()
    (tmp_path / "m" / "mirror.json").write_text(json.dumps({"files": {"run.json": entry}}))
    with pytest.raises(elmjax.UsageError, match="outside"):
        elmjax.resume(tmp_path / "run", mirror=str(tmp_path / "m"))


def test_an_outage_is_survived_and_a_cut_update_leaves_the_one_before(
    tmp_path, monkeypatch, caplog
):
    mirror, put, batches = f"memory://{tmp_path.name}/run", mirroring.Mirror._put, []

    def failing(self, path, name):
        if len(batches) >= 2 and name == mirroring.INDEX:
            raise ConnectionError("the bucket is away")
        put(self, path, name)

    monkeypatch.setattr(mirroring.Mirror, "_put", failing)
    given = {"mirror": mirror, "mirror_seconds": 0, "callback": batches.append}
    with pytest.raises(elmjax.UsageError, match="away"):
        elmjax.evolve(**SAME, evaluations=128, out=tmp_path / "a", **given)
    assert "falling behind" in caplog.text and saved(tmp_path / "a") == 129
    monkeypatch.undo()
    mirroring.Mirror(mirror, tmp_path / "b").attach(restore=True)
    assert (
        list(elmjax.open_run(tmp_path / "b"))
        == elmjax.open_run(tmp_path / "a")[: saved(tmp_path / "b")]
    )
    assert saved(tmp_path / "b") >= 65
    elmjax.resume(tmp_path / "a", mirror=mirror)
    assert len(elmjax.resume(tmp_path / "c", mirror=mirror)) == 129
    assert not fsspec.filesystem("memory").glob(f"/{tmp_path.name}/run/run.sqlite.parts/*")


def test_parts_carry_the_calls_of_a_model(tmp_path):
    whole, copy = Database(tmp_path / "whole"), Database(tmp_path / "copy")
    calls, mark = (
        [Call("mutation", str(k), "?", "!", "", TokenUsage(1, 2), 0.5) for k in range(3)],
        (0, 0),
    )
    for number, some in enumerate([calls[:1], calls[1:]]):
        whole.record(some)
        whole.write_part(tmp_path / f"{number}", mark)
        copy.merge_part(tmp_path / f"{number}")
        mark = whole.mark()
    assert list(copy.calls("mutation", "012").values()) == calls and copy.mark() == mark
    assert Database(tmp_path / "1").mark() == (0, 2)


@pytest.mark.slow
def test_a_stopped_training_saves_its_last_step_and_goes_on_from_the_mirror(
    finished, tmp_path, monkeypatch
):
    settings = {"model": TINY, "train": {"epochs": 2}, "resume": True}
    whole, add = elmjax.train_diff(finished, **settings, out=tmp_path / "whole"), Events.add

    def preempted(self, figures, step):
        add(self, figures, step)
        if step == 4:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(Events, "add", preempted)
    settings |= {"out": tmp_path / "part", "mirror": tmp_path / "mirror"}
    with pytest.raises(SystemExit):
        elmjax.train_diff(finished, **settings)
    monkeypatch.undo()
    assert [path.name for path in (tmp_path / "mirror" / "checkpoints").iterdir()] == ["3"]
    shutil.rmtree(tmp_path / "part")
    with pytest.raises(elmjax.UsageError, match=r"another train\.epochs"):
        elmjax.train_diff(finished, **settings | {"train": {"epochs": 3}})
    part = elmjax.train_diff(tmp_path / "gone with the disk", **settings)
    assert (part / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()
    assert "3" not in [path.name for path in (tmp_path / "mirror" / "checkpoints").iterdir()]


def test_sigterm_ends_a_command_even_where_no_handler_can_run():
    script = """
import ctypes, os, signal
from elmjax.runtime import signals
signals.DEADLINE_SECONDS = 0.2
signals.keep_deadline()
with signals.stoppable():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # Another thread gets it.
    ctypes.CDLL(None).system(f"kill {os.getpid()}; sleep 5 >&- 2>&-".encode())
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 143 and "no time is left" in done.stderr
