"""The table of commands: a new training is one module and one line."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import elmjax
from elmjax.config import merge_into, read_config
from elmjax.runtime import commands, training
from elmjax.runtime.dry_run.memory import Need
from elmjax.runtime.launch import Seeded
from elmjax.store import folder as files

STOPS = []


@dataclass(frozen=True)
class Squaring(Seeded):
    side: int = 2
    """The number to square."""


def choose(config=None, **keywords):
    return merge_into(Squaring(), read_config(config), keywords)


def advance(job, settings, progress):
    job.begin(settings)
    if STOPS:
        raise STOPS.pop()
    return {"area": settings.side**2}


def report(folder):
    files.write_text(folder / files.REPORT, "A square.")
    return folder / files.REPORT


COMMAND = training.TrainingCommand(
    settings=Squaring,
    check=choose,
    start=lambda progress=True, **keywords: training.begin("square", choose(**keywords), progress),
    advance=advance,
    trace=lambda settings, mesh: iter([Need("squaring", work=settings.side * 10**9)]),
    report=report,
    announce=lambda folder: [f"Its area is {files.read_result(folder, files.SUMMARY)['area']}."],
    metric="area",
)


@pytest.fixture
def listed(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "squaring", sys.modules[__name__])
    line = commands.Entry("square a number", "squaring:COMMAND")
    monkeypatch.setitem(commands.COMMANDS, "train square", line)


def test_one_line_gives_a_training_its_flags_its_resume_and_its_report(listed, cli):
    assert "square a number" in cli("--help")[1] and "square a number" in cli("train", "-h")[1]
    assert "--side INT" in cli("train", "square", "--help")[1]
    STOPS.append(KeyboardInterrupt())
    assert cli("train", "square", "--side", 7, "--out", "t")[0] == 130
    code, out, said = cli("resume", "t")
    assert (code, out) == (0, f"{Path('t').absolute()}\n") and "Its area is 49." in said
    assert json.loads(Path("t/training.json").read_text())["kind"] == "square"
    Path("t/report.html").unlink()
    assert elmjax.write_report("t").read_text() == "A square."


def test_the_same_line_gives_it_sweeps_and_a_dry_run(listed, cli, monkeypatch):
    done = elmjax.sweep(command="train square", vary={"side": [3, -4]}, out="s")
    assert [trial.value for trial in done.trials] == [9, 16]
    monkeypatch.setattr("elmjax.runtime.dry_run.memory.abstract_mesh", lambda mesh: None)
    assert "about 5.0 GB (squaring)" in cli("train", "square", "--side", 5, "--dry-run")[1]


def test_a_training_that_is_not_in_the_table_is_refused_with_the_choices(listed, cli, monkeypatch):
    cli("train", "square", "--out", "t")
    monkeypatch.delitem(commands.COMMANDS, "train square")
    for arguments in ("train", "square"), ("resume", "t"):
        code, _, said = cli(*arguments)
        assert code == 2 and "train stage2" in said


@pytest.mark.parametrize("name", commands.COMMANDS)
def test_every_command_has_help(cli, name):
    code, out, _ = cli(*name.split(), "--help")
    assert code == 0 and f"usage: elmjax {name}" in out
