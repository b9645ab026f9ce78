"""Writes the report of a folder of any kind, and the comparison of several."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path

from elmjax.core import PathLike, UsageError
from elmjax.runs import populations, tasks
from elmjax.runs.settings import read_settings
from elmjax.store import folder as files
from elmjax.store.run import Run


def write_report(folder: PathLike) -> Path:
    """Write report.html afresh, and return its path. What it shows may still be going."""
    place = Path(folder).expanduser().absolute()
    if (place / files.SWEEP).exists():
        from elmjax.sweeps.results import Sweep

        return Sweep(place).write_report()
    if (place / files.TRAINING).exists():
        from elmjax.methods.invention import report as results

        return results.write_report(place)
    run = Run(folder)
    from elmjax.report.page import render

    settings = read_settings(run.settings)
    with ExitStack() as stack:
        races = settings.task == "sodarace"  # Other tasks have nothing to replay.
        task = stack.enter_context(closing(tasks.make_task(settings))) if races else None
        page = render(run, populations.make_population(settings), task)
    files.write_text(run.folder / files.REPORT, page)
    return run.folder / files.REPORT


def compare(runs: Iterable[PathLike | Run], out: PathLike = "comparison.html") -> Path:
    """Write one page for several runs or trainings. Those that differ only in seed make a band."""
    from elmjax.report import comparison

    if isinstance(runs, str | os.PathLike | Run):
        raise UsageError("compare takes a list of runs or folders")
    if (page := Path(out).expanduser().absolute()).suffix != ".html":
        raise UsageError(f"a comparison is a page, so its name must end in .html: {out}")
    named = (run.folder if isinstance(run, Run) else Path(run).expanduser() for run in runs)
    folders = (folder for given in named for folder in _runs_in(given))
    if not (records := [comparison.read(f) for f in {f.resolve(): f for f in folders}.values()]):
        raise UsageError("name at least one run folder")
    page.parent.mkdir(parents=True, exist_ok=True)
    files.write_text(page, comparison.render(page.stem, comparison.by_settings(records)))
    return page


def _runs_in(folder: Path) -> list[Path]:
    """A sweep stands for the runs of its complete trials."""
    if not (folder / files.SWEEP).exists():
        return [folder]
    from elmjax.sweeps.results import Sweep

    if (command := (sweep := Sweep(folder)).settings["command"]) in ("evaluate", "invent"):
        raise UsageError(f"a sweep of {command} has no runs to compare; see its own report")
    if not (runs := [run for t in sweep.trials if t.state == "complete" for run in t.folders]):
        raise UsageError(f"the sweep {folder} has no complete trial")
    return runs
