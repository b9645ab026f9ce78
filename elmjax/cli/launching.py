"""What the commands that run a job do first: a dry run in its place, or joining the other hosts."""

import os
import platform
import sys
from typing import Any

import elmjax
from elmjax.runtime.hosts.cluster import place

GB = 1e9


def join(given: dict[str, Any]) -> bool:
    """Takes `hosts` out of the flags. Returns whether this is the host that writes, and speaks."""
    elmjax.join_hosts(**given.pop("hosts", {}))
    index, count = place()
    if count > 1:
        # Gloo prints its notices to descriptor 1, which is for data.
        sys.stdout.flush()
        sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        role = "host 0 writes the folder" if index else "this one writes the folder"
        print(f"Host {index} of {count}, {platform.node()}: {role}.", file=sys.stderr)
    return index == 0


def is_dry(command: str, given: dict[str, Any], inputs: str = "") -> bool:
    """Takes `dry_run` out of the flags, and if it is set, makes one. `inputs` names a flag."""
    if not given.pop("dry_run", False):
        return False
    from elmjax.runtime.commands import COMMANDS
    from elmjax.runtime.dry_run.jobs import PROMPT, needs

    given.pop("hosts", None)
    folders = given.pop(inputs, None)
    settings = COMMANDS[command].check(**given)
    data, model, peak = settings.mesh.data or 1, settings.mesh.model, None
    for need in needs(command, settings, folders):
        if peak is None:
            print(
                f"{'GB on each device':<28}{'weights':>9}{'optimiser':>11}{'work':>9}{'total':>9}"
            )
        sizes = zip((*need[1:], need.total), (9, 11, 9, 9), strict=True)
        print(f"{need.step:<28}" + "".join(f"{n / GB:{w}.2f}" for n, w in sizes), flush=True)
        peak = max(peak or need, need, key=lambda need: need.total)
    if peak is None:
        print("The settings are sound. Nothing of this job runs on a device.")
        return True
    print(
        f"Every step traces, and lowers for TPU and CUDA. On a mesh of {data} x {model}, each "
        f"device needs about {peak.total / GB:.1f} GB ({peak.step}).\n"
        f"That takes prompts of {PROMPT:,} tokens and full rows. "
        "For other devices, give --mesh.data and --mesh.model."
    )
    return True
