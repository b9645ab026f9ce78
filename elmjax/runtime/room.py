"""Checks before a training that its checkpoints and models will fit, and chooses where they go.

Checkpoints go to the job's folder if there is room, since the folder then needs nothing else to
resume. Otherwise they go straight to its mirror.
"""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from elmjax.core import Unavailable, UsageError
from elmjax.runtime import job
from elmjax.runtime.hosts import exchange
from elmjax.store import folder as files
from elmjax.store.checkpoints import Checkpoints
from elmjax.store.disk import Write, find_shortfall

if TYPE_CHECKING:
    from elmjax.store.mirror import Mirror

log = logging.getLogger("elmjax")

SPARE = 1.05  # Allows for the small files, which are not counted.
# Orbax compresses trained arrays to about 0.9 of their size, and moments that are still zero to
# nothing. A job is refused only if it would not fit even at this share.
COMPRESSED = 0.75


def saves(folder: Path, size: int, count: int | None = None) -> list[Write]:
    """Of so many more checkpoints, or of an unknown number.

    A stop may add a second, and a third takes no further room.
    """
    path = folder / files.CHECKPOINTS
    least = int(not Checkpoints(path).latest) if count is None else count
    return [] if count == 0 else [Write(path, size, number < least) for number in range(2)]


def saves_left(folder: Path, steps: int, every: int) -> int:
    """Of a training that saves every so many steps, and after its last."""
    done = Checkpoints(folder / files.CHECKPOINTS).latest
    return -(-steps // every) - done // every if done < steps else 0


def require(plan: Callable[[], Iterable[Write]]) -> None:
    """Refuse the open job unless what `plan` gives, in order, fits. The writing host checks."""
    exchange.from_writer(lambda: _require(list(plan()), job.current_mirror()))


def _require(writes: list[Write], mirror: "Mirror | None") -> None:
    for path in {write.path for write in writes if write.is_checkpoint}:
        Checkpoints(path, mirror).require_reachable()  # Else the lack of room would hide this.
    local = [write._replace(size=round(SPARE * write.size)) for write in writes]
    if not (lack := find_shortfall(_with_copies(local, local, mirror))):
        return
    if mirror:
        direct = [
            write._replace(size=0) if write.is_checkpoint and mirror.covers(write.path) else write
            for write in writes
        ]
        certain = [write for write in _with_copies(direct, writes, mirror) if write.is_certain]
        local_lack, lack = lack, find_shortfall(certain)
        if not (lack or mirror.takes_checkpoints):
            log.warning("Checkpoints go straight to the mirror. Otherwise %s.", local_lack)
            mirror.takes_checkpoints = True
    else:
        lack = find_shortfall(writes)
    if not lack:
        return
    least = [
        write._replace(size=int(COMPRESSED * write.size)) if write.is_checkpoint else write
        for write in writes
        if write.is_certain
    ]
    if find_shortfall(least):
        kind = Unavailable if job.has_begun() else UsageError
        raise kind(f"the checkpoints and models will not fit: {lack}. {_remedies(mirror)}")
    log.warning("The checkpoints and models may not fit: %s. %s.", lack, _remedies(mirror))


def _with_copies(here: list[Write], there: list[Write], mirror: "Mirror | None") -> list[Write]:
    """Each write in the folder, and then its copy if the mirror is on a disk too."""
    both = []
    for write, copy in zip(here, there, strict=True):
        path = mirror.path_on_disk(copy.path) if mirror else None
        both += [write, copy._replace(path=path)] if path else [write]
    return both


def _remedies(mirror: "Mirror | None") -> str:
    first = "Make room" if mirror else "Give a --mirror, to which the checkpoints then go directly"
    return (
        f"{first}; or use another disk; or start anew with LoRA (lora_rank), whose checkpoints "
        "are small, or with the dtype bfloat16, which halves the models"
    )
