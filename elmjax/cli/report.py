"""Write report.html into each folder, and for several a comparison. Print the paths."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

import elmjax
from elmjax.runtime.commands import made_by


@dataclass(frozen=True)
class Arguments:
    folders: Annotated[tyro.conf.Positional[list[Path]], tyro.conf.arg(metavar="DIR...")]
    """The folders of runs, trainings, pipelines or sweeps."""
    out: Path | None = None
    """The page of the comparison; comparison.html if unset. If it is given, only it is written."""


def main(arguments: list[str]) -> None:
    given = tyro.cli(Arguments, args=arguments, prog="elmjax report", description=__doc__)
    if not (folders := given.folders):
        raise elmjax.UsageError("name at least one run folder")
    if not (folders[1:] or given.out):
        return print(elmjax.write_report(folders[0]))
    page = elmjax.compare(folders, given.out or "comparison.html")  # It refuses a wrong name first.
    for folder in [] if given.out else folders:
        if made_by(folder).report:
            print(elmjax.write_report(folder))
    return print(page)
