"""How much of an accelerator's memory the sampler's caches may take.

The budget decides the shapes of arrays, and shapes decide how sums are rounded. So it must be the
same in a run and in its resumption, and on all hosts that are alike. It therefore follows from the
device's limit and the sizes of known arrays, and never from the memory that is in use just now.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax

from elmjax.lm import platform
from elmjax.lm.transformer import Transformer

# Of the memory beside the known arrays. The rest is for activations and logits, for arrays that
# the sampler is not told of, such as the model that a run started from, and for fragmentation.
CACHE_SHARE = 0.5
LIMIT_STEP = 1 << 28  # Limits are rounded down to this, in case like devices differ a little.

_reserved: ContextVar[int] = ContextVar("reserved", default=0)


def cache_budget(model: Transformer) -> int | None:
    """Bytes on each device. None on a CPU, and on a device that does not report its memory."""
    if platform.is_cpu():
        return None
    limit = min(_bytes_limit(device) for device in model.mesh.devices.flat)
    if not limit:
        return None
    free = limit - limit % LIMIT_STEP - size_of(model) - _reserved.get()
    return max(int(CACHE_SHARE * free), 0)


@contextmanager
def reserving(size: int) -> Iterator[None]:
    """Inside it the sampler leaves so many more bytes of each device to a job's other arrays.

    A resumed job must reserve as much as the job that it resumes.
    """
    outside = _reserved.set(_reserved.get() + size)
    try:
        yield
    finally:
        _reserved.reset(outside)


def size_of(arrays: Any) -> int:
    """Bytes on each device."""
    leaves = jax.tree.leaves(arrays)
    return sum(math.prod(a.sharding.shard_shape(a.shape)) * a.dtype.itemsize for a in leaves)


def _bytes_limit(device: Any) -> int:
    return (device.memory_stats() or {}).get("bytes_limit", 0)
