"""Writes the report of a folder of any kind, and the comparison of several."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from elmjax.config import EARLIER, aliases_of, flatten, to_stored
from elmjax.core import PathLike, UsageError
from elmjax.runs import populations, tasks
from elmjax.runs.settings import read_settings
from elmjax.runs.walking import walking_niches
from elmjax.runtime import commands
from elmjax.store import folder as files
from elmjax.store.run import Run
from elmjax.tasks.registry import TASKS

if TYPE_CHECKING:
    from elmjax.report.comparison import Record


def write_report(folder: PathLike) -> Path:
    """Write a folder's report.html afresh. The job that it shows may still be going.

    Args:
        folder: The folder of a run, a pipeline, Stage 2 or 3, or a sweep.

    Returns:
        The path of the page.

    Raises:
        UsageError: If the folder holds none of those.
    """
    place = Path(folder).expanduser().absolute()
    if not (report := commands.made_by(place).report):
        kind, curves = commands.name_in(place).split()[-1], place / files.EVENTS
        raise UsageError(f"this {kind} training has no report; its curves are in {curves}")
    return report(place)


def write_run_report(folder: Path) -> Path:
    run = Run(folder)
    from elmjax.report.page import render

    settings = read_settings(run.settings)
    with ExitStack() as stack:
        races = tasks.spec_of(settings).races  # Other tasks have nothing to replay.
        race = stack.enter_context(closing(tasks.make_race(settings))) if races else None
        population = populations.read_population(run, settings)
        walking = walking_niches(run, settings, population, race)
        suffix = tasks.task_prompt(settings).suffix
        page = render(run, population, race, suffix, **walking)
    files.write_text(run.folder / files.REPORT, page)
    return run.folder / files.REPORT


def compare(runs: Iterable[PathLike | Run], out: PathLike = "comparison.html") -> Path:
    """Write one page for several runs or trainings. Those that differ only in seed make a band.

    Args:
        runs: Runs, or their folders. A sweep's folder stands for the runs of its complete trials.
        out: The page to write. Its name ends in .html.

    Returns:
        The path of the page.

    Raises:
        UsageError: If there is no run, a folder holds nothing to compare, or `out` is no page.
    """
    from elmjax.report import comparison

    if isinstance(runs, str | os.PathLike | Run):
        raise UsageError("compare takes a list of runs or folders")
    if (page := Path(out).expanduser().absolute()).suffix != ".html":
        raise UsageError(f"a comparison is a page, so its name must end in .html: {out}")
    named = (run.folder if isinstance(run, Run) else Path(run).expanduser() for run in runs)
    folders = (folder for given in named for folder in commands.made_by(given).compared(given))
    if not (records := [_record(f) for f in {f.resolve(): f for f in folders}.values()]):
        raise UsageError("name at least one run folder")
    page.parent.mkdir(parents=True, exist_ok=True)
    files.write_text(page, comparison.render(page.stem, comparison.by_settings(records)))
    return page


def _record(folder: Path) -> "Record":
    """An older folder gets the defaults of newer settings, so that they do not set it apart."""
    from elmjax.report import comparison

    record = comparison.read(folder)
    kind = commands.load(commands.name_in(folder), commands.JobCommand).settings
    newer = {name: value for name, value in flatten(to_stored(kind())) if value != {}}
    renamed = dict(aliases_of(kind))
    stored = {renamed.get(name, name): value for name, value in record.settings.items()}
    if stored.get("task") != "sodarace":  # Then the rule for walkers makes no difference.
        stored.pop("sodarace.pieces", None)
    idle = ["own"] * (stored.get("task") in TASKS) + ["remote"] * (not stored.get("server"))
    for name, _ in flatten({group: EARLIER[group] for group in idle}):
        stored.pop(name, None)
    return record._replace(settings=newer | stored)
