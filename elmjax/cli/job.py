"""The command line of any run or training: its flags, a dry run in its place, its closing lines."""

import os
import platform
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import elmjax
from elmjax.cli.flags import flags_of, given_flags
from elmjax.core import printable
from elmjax.lm.settings import MeshSettings
from elmjax.runtime import commands
from elmjax.runtime.hosts.cluster import place
from elmjax.store.folder import REPORT

if TYPE_CHECKING:
    from elmjax.runtime.dry_run.memory import Need

GB = 1e9


def main(name: str, arguments: list[str]) -> None:
    command = commands.load(name, commands.JobCommand)
    positional = [command.inputs.name] if command.inputs else []
    flags, summary = flags_of(command), commands.COMMANDS[name].summary
    given = given_flags(arguments, f"elmjax {name}", summary, flags, positional)
    hosts = given.pop("hosts", {})
    if not given.pop("dry_run", False):
        writes, folder = join(**hosts), command.start(**given)
        return announce(folder) if writes else None

    from elmjax.runtime.dry_run.memory import abstract_mesh

    inputs = {name: given.pop(name) for name in positional}
    settings = command.check(**given)
    if command.inputs:
        command.inputs.check(*inputs.values())
    needs = command.trace(settings, abstract_mesh(settings.mesh), **inputs) if command.trace else ()
    return _print_needs(needs, settings.mesh)


def join(**hosts: Any) -> bool:
    """Join any other hosts. Returns whether this is the host that writes, and speaks."""
    elmjax.join_hosts(**hosts)
    index, count = place()
    if count > 1:
        # Gloo prints its notices to descriptor 1, which is for data.
        sys.stdout.flush()
        sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        role = "host 0 writes the folder" if index else "this one writes the folder"
        print(f"Host {index} of {count}, {platform.node()}: {role}.", file=sys.stderr)
    return index == 0


def announce(folder: Path) -> None:
    command = commands.made_by(folder)
    report = [f"Open the report: {(folder / REPORT).as_uri()}"] if command.report else []
    print(printable("\n".join([*command.announce(folder), *report])), file=sys.stderr)
    print(folder)


def _print_needs(needs: Iterable["Need"], mesh: MeshSettings) -> None:
    from elmjax.runtime.dry_run.steps import PROMPT

    peak = None
    for need in needs:
        if peak is None:
            print(
                f"{'GB on each device':<28}{'weights':>9}{'optimiser':>11}{'work':>9}{'total':>9}"
            )
        sizes = zip((*need[1:], need.total), (9, 11, 9, 9), strict=True)
        print(f"{need.step:<28}" + "".join(f"{n / GB:{w}.2f}" for n, w in sizes), flush=True)
        peak = max(peak or need, need, key=lambda need: need.total)
    if peak is None:
        return print("The settings are sound. Nothing of this job runs on a device.")
    return print(
        "Every step traces, and lowers for TPU and CUDA. "
        f"On a mesh of {mesh.data or 1} x {mesh.model}, each "
        f"device needs about {peak.total / GB:.1f} GB ({peak.step}).\n"
        f"That takes prompts of {PROMPT:,} tokens and full rows. "
        "For other devices, give --mesh.data and --mesh.model."
    )
