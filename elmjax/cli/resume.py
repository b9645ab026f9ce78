"""Go on with a run. It ends as it would have without the stop."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

import elmjax
from elmjax.cli.evolve import announce
from elmjax.cli.flags import given_flags


@dataclass(frozen=True)
class Arguments:
    folder: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="DIR")]
    """The run folder."""
    evaluations: int | None = None
    """A new total; the run's own if unset."""
    workers: int | None = None
    """Sandbox processes; as before if unset."""


def main(arguments: list[str]) -> None:
    prog = "elmjax resume"
    known, rest = tyro.cli(
        Arguments, args=arguments, prog=prog, description=__doc__, return_unknown_args=True
    )
    # The flags of `evolve` are read too, so that a changed setting is refused by its name.
    settings = given_flags(rest, prog, __doc__)
    if known.workers is not None:
        settings["workers"] = known.workers
    announce(elmjax.resume(known.folder, known.evaluations, **settings))
