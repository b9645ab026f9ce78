"""Write report.html into each run folder, and print its path."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

import elmjax


@dataclass(frozen=True)
class Arguments:
    folders: Annotated[tyro.conf.Positional[list[Path]], tyro.conf.arg(metavar="DIR...")]
    """The run folders."""


def main(arguments: list[str]) -> None:
    given = tyro.cli(Arguments, args=arguments, prog="elmjax report", description=__doc__)
    if not given.folders:
        raise elmjax.UsageError("name at least one run folder")
    for run in [elmjax.open_run(folder) for folder in given.folders]:
        print(elmjax.write_report(run.folder))
