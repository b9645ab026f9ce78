"""Takes a checkpoint's arrays from the devices straight to the mirror, and back.

Orbax writes only to disks and to gs://, and there through clients of its own. These arrays go
through the mirror's file system instead, so that every store works, and works in the same way.
Only the first host needs to reach it.
"""

from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all

from elmjax.core import UsageError
from elmjax.lm.mesh import fetch, place
from elmjax.store import folder as files
from elmjax.store.array_files import RECORD, read_arrays, read_record, write_arrays

if TYPE_CHECKING:
    from elmjax.store.mirror import Mirror

PIECE = 1 << 24  # Numbers in one broadcast, which every device holds whole.


def save(path: Path, arrays: Any, mirror: "Mirror") -> None:
    """The record appears last, so it lists only arrays that are whole."""
    fetched = ((key, fetch(array)) for key, array in _by_key(arrays).items())
    try:
        mirror.remove_leftovers()
        record = write_arrays(fetched, lambda name, content: mirror.write(path / name, content))
    except UsageError:
        if jax.process_count() > 1:
            deque(fetched, maxlen=0)  # The other hosts wait to give their shards of the rest.
        raise
    with files.staged(path) as stage:
        files.write_json(stage / RECORD, record)


def load(path: Path, like: Any, read: Callable[[Path], bytes]) -> Any:
    """With the shapes and on the devices of `like`. The first host reads, and sends it on."""
    wanted = _by_key(like)
    found = _read(path, wanted, read)
    leaves = [
        place(_from_first_host(found, array, path), array.sharding) for array in wanted.values()
    ]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def _by_key(arrays: Any) -> dict[str, jax.Array]:
    leaves = jax.tree.leaves_with_path(arrays)
    return {jax.tree_util.keystr(key, simple=True, separator="/"): array for key, array in leaves}


def _read(
    path: Path, wanted: dict[str, jax.Array], read: Callable[[Path], bytes]
) -> Iterator[np.ndarray]:
    if (record := read_record(path)).keys() != wanted.keys():
        raise ValueError("it holds other arrays than this training's")
    found = read_arrays((record[key] for key in wanted), lambda name: read(path / name))
    for (key, like), array in zip(wanted.items(), found, strict=True):
        if (array.shape, array.dtype) != (like.shape, like.dtype):
            raise ValueError(f"its {key} has another shape or type than this training's")
        yield array


def _from_first_host(found: Iterator[np.ndarray], like: jax.Array, path: Path) -> np.ndarray:
    """The next array. A failure to read it ends every host here."""
    if jax.process_count() == 1:
        return next(found)
    try:
        array = np.zeros(like.shape, like.dtype) if jax.process_index() else next(found)
    except Exception:
        broadcast_one_to_all(np.int32(False))
        raise
    if not broadcast_one_to_all(np.int32(True)):
        raise UsageError(f"host 0 cannot read its checkpoint {path.name}, and says why")
    bits = array.reshape(-1).view(f"u{array.itemsize}")  # A broadcast is a sum, which loses -0.0.
    pieces = [
        broadcast_one_to_all(piece) for piece in np.split(bits, range(PIECE, bits.size, PIECE))
    ]
    return (
        np.concatenate(pieces).astype(bits.dtype, copy=False).view(like.dtype).reshape(like.shape)
    )
