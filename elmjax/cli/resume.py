"""Go on with a run, a training, a pipeline or a sweep. It ends as if it had not stopped.

A run also takes evolve's --token-budget, --trading.final-test, --server and --remote.*, and its
--model, --task or --data if that has moved.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import tyro

import elmjax
from elmjax.cli import evolve, launching, sweep, train
from elmjax.cli.flags import given_flags
from elmjax.lm.settings import MeshSettings
from elmjax.runtime.hosts.cluster import Hosts
from elmjax.runtime.resuming import kind_in, writers_kind


@dataclass(frozen=True)
class Arguments:
    folder: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="DIR")]
    """Its folder."""
    evaluations: int | None = None
    """A new total; the run's own if unset."""
    workers: int | None = None
    """Sandbox processes; as before if unset."""
    mirror: str | None = None
    """The fsspec address of a copy to keep. If the folder is gone, it is restored from there."""
    mesh: MeshSettings = field(default_factory=MeshSettings)
    hosts: Hosts = field(default_factory=Hosts)


def main(arguments: list[str]) -> None:
    prog = "elmjax resume"
    known, _ = tyro.cli(
        Arguments, args=arguments, prog=prog, description=__doc__, return_unknown_args=True
    )
    # The flags of `evolve` are read too, so that a changed setting is refused by its name.
    place = next(at for at, word in enumerate(arguments) if _is_folder(arguments, at, known.folder))
    given: dict[str, Any] = given_flags(arguments[:place] + arguments[place + 1 :], prog, __doc__)
    for name in given.keys() & {"preset", "dry_run", "resume"}:
        raise elmjax.UsageError(f"a run resumes as it was; leave out --{name.replace('_', '-')}")
    if kind_in(known.folder, known.mirror) == "sweep":
        from elmjax.sweeps.sweep import resume_sweep

        return sweep.announce(resume_sweep(known.folder, **given))
    speaks = launching.join(given)
    if writers_kind(known.folder, known.mirror) == "training":
        folder = elmjax.resume_training(known.folder, **given)
        return train.announce(folder) if speaks else None
    run = elmjax.resume(known.folder, **given)
    return evolve.announce(run) if speaks else None


def _is_folder(arguments: list[str], at: int, folder: Path) -> bool:
    """A flag's value may be spelt as the folder is."""
    before = arguments[at - 1] if at else ""
    return Path(arguments[at]) == folder and not (before.startswith("--") and "=" not in before)
