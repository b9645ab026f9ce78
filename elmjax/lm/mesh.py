"""Spreads a model and its batches over this host's devices. XLA derives the communication.

Batches are split along the mesh's `data` axis. Along `model`, each block's matrices are split as
in Megatron-LM (Shoeybi et al. 2019): by output on the way in, and by input on the way out.
"""

from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from elmjax.core import UsageError

Tree = TypeVar("Tree")


def make_mesh(model_parallel: int = 1) -> Mesh:
    devices = jax.local_devices()
    if model_parallel < 1 or len(devices) % model_parallel:
        raise UsageError(
            f"model_parallel must divide the number of devices, {len(devices)}; "
            f"{model_parallel} does not"
        )
    return Mesh(np.reshape(np.array(devices), (-1, model_parallel)), ("data", "model"))


def split(mesh: Mesh, shape: tuple[int, ...], axis: int, over: str) -> NamedSharding:
    """Splits one axis of an array if the devices divide it; else each holds the whole."""
    fits = len(shape) > axis and shape[axis] % mesh.shape[over] == 0
    return NamedSharding(mesh, PartitionSpec(*[None] * axis, over) if fits else PartitionSpec())


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def parameter_sharding(mesh: Mesh, path: tuple[Any, ...], shape: tuple[int, ...]) -> NamedSharding:
    if len(shape) != 2:
        return replicated(mesh)
    on_the_way_out = path[0] == "blocks" and path[-2] in ("output", "down")
    return split(mesh, shape, int(on_the_way_out), "model")


def by_rows(mesh: Mesh, arrays: Tree, axis: int = 0) -> Tree:
    """Puts each array on the devices, split along its batch axis."""
    shardings = jax.tree.map(lambda array: split(mesh, np.shape(array), axis, "data"), arrays)
    return jax.device_put(arrays, shardings)
