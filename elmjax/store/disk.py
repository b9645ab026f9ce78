"""The room that a series of writes takes at its peak, against the room that the disks have."""

import math
import shutil
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from elmjax.store import folder as files
from elmjax.store.checkpoints import Checkpoints


class Write(NamedTuple):
    """A new version of a file or a folder. The old one is removed only once the new is whole."""

    path: Path
    size: int  # Bytes.
    is_certain: bool = True  # Else the job may end without it.

    @property
    def is_checkpoint(self) -> bool:
        return self.path.name == files.CHECKPOINTS


class Shortfall(NamedTuple):
    folder: Path
    needed: int  # Bytes, beyond those that the job already takes.
    free: int

    def __str__(self) -> str:
        return (
            f"{_in_words(self.needed)} are needed on the disk of {self.folder}, "
            f"and {_in_words(self.free)} are free"
        )


def find_shortfall(writes: Iterable[Write]) -> Shortfall | None:
    """Of the first disk on which these writes, in this order, would not fit."""
    by_disk: dict[int, list[Write]] = defaultdict(list)
    for write in writes:
        by_disk[_device(write.path)].append(write)
    for own in by_disk.values():
        if (needed := peak(own)) > (free := free_bytes(own[0].path)):
            return Shortfall(own[0].path.absolute().parent, needed, int(free))
    return None


def peak(writes: list[Write]) -> int:
    """The most bytes that they add to what their paths take now."""
    held, used, most = dict[Path, int](), 0, 0
    for write in {write.path: write for write in writes}.values():
        held[write.path], abandoned = _sizes(write)
        used -= abandoned
    for write in writes:
        most = max(most, used + write.size)
        used, held[write.path] = used + write.size - held[write.path], write.size
    return most


def free_bytes(path: Path) -> float:
    """A mounted bucket may report no size at all, and is then taken to have room."""
    usage = shutil.disk_usage(_nearest(path))
    return usage.free if usage.total else math.inf


def _sizes(write: Write) -> tuple[int, int]:
    """Of the present version, and of what a kill left half written, which goes first."""
    if write.is_checkpoint:
        latest = _size(write.path / str(Checkpoints(write.path).latest))
        return latest, _size(write.path) - latest
    return _size(write.path), _size(files.stage_of(write.path))


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _device(path: Path) -> int:
    return _nearest(path).stat().st_dev


def _nearest(path: Path) -> Path:
    return next(place for place in (path, *path.absolute().parents) if place.exists())


def _in_words(size: int) -> str:
    return f"{size:,} bytes" + (f" ({size / 1e9:,.1f} GB)" if size >= 1e8 else "")
