"""Run a sweep. The same command goes on with it, or adds a worker to it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

import elmjax
from elmjax.cli.job import announce


@dataclass(frozen=True)
class Arguments:
    config: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="FILE.yaml")]
    """The command, its settings, and what to vary."""
    out: str | None = None
    """The sweep's folder; a new one under runs/ if unset."""
    trials: int | None = None
    """The total, in place of the file's."""
    jobs: int | None = None
    """Processes that take trials side by side; 1 if unset, as a TPU needs."""
    mirror: str | None = None
    """Keep a copy of the folder at this fsspec address, and restore the folder from it."""


def main(arguments: list[str]) -> None:
    given = tyro.cli(Arguments, args=arguments, prog="elmjax sweep", description=__doc__)
    announce(elmjax.sweep(**{name: v for name, v in vars(given).items() if v is not None}).folder)
