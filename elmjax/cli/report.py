"""Write report.html into each folder, and print its path."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

import elmjax
from elmjax.store.folder import TRAINING


@dataclass(frozen=True)
class Arguments:
    folders: Annotated[tyro.conf.Positional[list[Path]], tyro.conf.arg(metavar="DIR...")]
    """The folders of runs, stages or pipelines."""


def main(arguments: list[str]) -> None:
    given = tyro.cli(Arguments, args=arguments, prog="elmjax report", description=__doc__)
    if not given.folders:
        raise elmjax.UsageError("name at least one run folder")
    for folder in given.folders:
        if not (folder / TRAINING).exists():
            elmjax.open_run(folder)  # So that a wrong name is refused before any work.
    for folder in given.folders:
        print(elmjax.write_report(folder))
