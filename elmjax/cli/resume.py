"""Go on with a run, a training or a pipeline. It ends as it would have without the stop."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

import elmjax
from elmjax.cli import evolve, train
from elmjax.cli.flags import given_flags
from elmjax.store.folder import TRAINING


@dataclass(frozen=True)
class Arguments:
    folder: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="DIR")]
    """Its folder."""
    evaluations: int | None = None
    """A new total; the run's own if unset."""
    workers: int | None = None
    """Sandbox processes; as before if unset."""


def main(arguments: list[str]) -> None:
    prog = "elmjax resume"
    known, rest = tyro.cli(
        Arguments, args=arguments, prog=prog, description=__doc__, return_unknown_args=True
    )
    if (known.folder / TRAINING).exists():
        if len(arguments) > 1:
            raise elmjax.UsageError(
                "a training or a pipeline resumes with its own settings; give just the folder"
            )
        return train.announce(elmjax.resume_training(known.folder))
    # The flags of `evolve` are read too, so that a changed setting is refused by its name.
    settings = given_flags(rest, prog, __doc__)
    if settings.pop("preset", None):
        raise elmjax.UsageError("a run resumes with its own settings; leave out --preset")
    if known.workers is not None:
        settings["workers"] = known.workers
    return evolve.announce(elmjax.resume(known.folder, known.evaluations, **settings))
