"""Go on with a run, a training, a pipeline or a sweep. It ends as if it had not stopped.

A run also takes evolve's --token-budget, --money-budget, --trading.final-test, --server and most
of --remote.*, and its --model, --task or --data if that has moved.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import tyro

import elmjax
from elmjax.cli import job
from elmjax.cli.flags import Folder, flags_of, given_flags
from elmjax.lm.settings import MeshSettings
from elmjax.runtime import commands
from elmjax.runtime.hosts import exchange
from elmjax.runtime.hosts.cluster import Hosts
from elmjax.store import folder as files


@dataclass(frozen=True)
class Arguments:
    folder: Folder
    """Its folder."""
    evaluations: int | None = None
    """A new total; the run's own if unset."""
    workers: int | None = None
    """Sandbox processes; as before if unset."""
    mirror: str | None = None
    """The fsspec address of a copy to keep. If the folder is gone, it is restored from there."""
    mesh: MeshSettings = field(default_factory=MeshSettings)
    hosts: Hosts = field(default_factory=Hosts)


def main(verb: str, arguments: list[str]) -> None:
    prog = f"elmjax {verb}"
    known, _ = tyro.cli(
        Arguments, args=arguments, prog=prog, description=__doc__, return_unknown_args=True
    )
    # The flags of `evolve` are read too, so that a changed setting is refused by its name.
    folder = commands.Inputs("folder", "DIR", "Its folder.", Path)
    flags = flags_of(replace(commands.load("evolve", commands.JobCommand), inputs=folder))
    given = given_flags(arguments, prog, __doc__, flags)
    for name in given.keys() & {"preset", "dry_run", "resume"}:
        raise elmjax.UsageError(f"a run resumes as it was; leave out --{name.replace('_', '-')}")
    command, writes = None, True
    with suppress(elmjax.UsageError):  # It is raised again below, where all the hosts hear it.
        command = commands.made_by(known.folder)
    if not command or command.joins_hosts:
        writes = job.join(**given.pop("hosts", {}))
        with exchange.together():  # The other hosts may not have the folder.
            name = exchange.from_writer(lambda: commands.name_in(_restored(known)))
        command = commands.load(name, commands.Resumable)
    ended = command.resume(known.folder, **given)
    if writes:
        job.announce(ended)


def _restored(given: Arguments) -> Path:
    """The folder, fetched from the mirror if it is gone."""
    if given.mirror and not any(files.persistent_files(given.folder)):
        from elmjax.store.mirror import Mirror

        Mirror(given.mirror, given.folder).attach(restore=True)
    return given.folder
