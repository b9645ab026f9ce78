"""Spreads a model and its batches over devices. XLA derives the communication.

Batches are split along the mesh's `data` axis. Along `model`, each block's matrices are split as
in Megatron-LM (Shoeybi et al. 2019): by output on the way in, and by input on the way out. Large
matrices that learn are split along `data` too, as in ZeRO (Rajbhandari et al. 2020).

A model lies on its own host's rows of the mesh, and samples there. Training takes all the rows.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from elmjax.core import UsageError
from elmjax.lm.settings import MeshSettings

Tree = TypeVar("Tree")
Index = tuple[slice, ...]
AXES = ("data", "model")
LARGE = 1 << 20  # Numbers. To split a smaller matrix would cost more time than it saves memory.
# Called as the hosts begin a pass together, which is where they can agree to stop.
before_a_pass: ContextVar[Callable[[], None]] = ContextVar("before_a_pass", default=lambda: None)


def make_mesh(settings: MeshSettings = MeshSettings()) -> Mesh:  # noqa: B008
    """This host's rows."""
    devices, hosts, model = jax.local_devices(), jax.process_count(), settings.model
    if model > len(devices) or (not settings.data and len(devices) % model):
        raise UsageError(
            f"mesh.model must divide a host's {len(devices)} devices; {model} does not"
        )
    rows, spare = divmod(settings.data or hosts * len(devices) // model, hosts)
    if spare:
        raise UsageError(f"mesh.data must be a multiple of the {hosts} hosts")
    if rows * model > len(devices):
        raise UsageError(
            f"a mesh of {settings.data} x {model} needs {rows * model * hosts} devices, "
            f"and there are {hosts * len(devices)}; lower mesh.data, or leave it out"
        )
    return Mesh(np.array(devices[: rows * model]).reshape(rows, model), AXES)


def global_mesh(own: Mesh) -> Mesh:
    """Every host's rows, one below the other."""
    devices = [jax.local_devices(host)[: own.size] for host in range(jax.process_count())]
    return Mesh(np.array(devices).reshape(-1, own.shape["model"]), AXES)


def split(mesh: Mesh, shape: tuple[int, ...], axis: int, over: str) -> NamedSharding:
    """Splits one axis of an array if the devices divide it; else each holds the whole."""
    fits = len(shape) > axis and shape[axis] % mesh.shape[over] == 0
    return NamedSharding(mesh, PartitionSpec(*[None] * axis, over) if fits else PartitionSpec())


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def parameter_sharding(
    mesh: Mesh, path: tuple[Any, ...], shape: tuple[int, ...], learns: bool = False
) -> NamedSharding:
    """`path` leads to the parameter from the transformer. Any other module's is kept whole."""
    if len(shape) != 2 or path[0] not in ("blocks", "vocabulary") or "adapter" in path:
        return replicated(mesh)
    axis = int(path[0] == "blocks" and path[-2] in ("output", "down"))
    over: list[str | None] = [None, None]
    if shape[axis] % mesh.shape["model"] == 0:
        over[axis] = "model"
    if learns and math.prod(shape) >= LARGE and shape[1 - axis] % mesh.shape["data"] == 0:
        over[1 - axis] = "data"
    return NamedSharding(mesh, PartitionSpec(*over))


def shard_batch(mesh: Mesh, arrays: Tree, axis: int = 0) -> Tree:
    """Puts each array on the devices, split along its batch axis. Every host gives the whole."""
    shardings = jax.tree.map(lambda array: split(mesh, np.shape(array), axis, "data"), arrays)
    if mesh.is_multi_process:
        before_a_pass.get()()
        return jax.tree.map(place, arrays, shardings)
    return jax.device_put(arrays, shardings)


def place(array: Any, sharding: jax.sharding.Sharding) -> jax.Array:
    """Of an array that every host has whole, each takes the shards of its own devices."""
    whole = np.asarray(array)
    return from_shards(whole.shape, sharding, whole.__getitem__)


def from_shards(
    shape: tuple[int, ...], sharding: jax.sharding.Sharding, read: Callable[[Index], np.ndarray]
) -> jax.Array:
    """Reads each of this host's shards once, and hands it to its devices before the next."""
    holders, shards = defaultdict(list), []
    for device, index in sharding.addressable_devices_indices_map(shape).items():
        holders[tuple(s.indices(n) for s, n in zip(index or (), shape, strict=True))].append(device)
    for ranges, devices in holders.items():
        shard = read(tuple(slice(start, stop) for start, stop, _ in ranges))
        shards += [jax.device_put(shard, device) for device in devices]
    return jax.make_array_from_single_device_arrays(shape, sharding, shards)


def move_to_mesh(arrays: Tree, mesh: Mesh) -> Tree:
    """From a host's rows to those of all hosts, or back. No array may be split along `data`.

    So each device keeps the shard that it has, and nothing is copied.
    """

    def move(array: jax.Array) -> jax.Array:
        if not isinstance(array.sharding, NamedSharding):
            return place(array, replicated(mesh))
        shards = [shard.data for shard in array.addressable_shards]
        there = NamedSharding(mesh, array.sharding.spec)
        return jax.make_array_from_single_device_arrays(array.shape, there, shards)

    return arrays if jax.process_count() == 1 else jax.tree.map(move, arrays)


def fetch(array: jax.Array) -> np.ndarray:
    """The whole of an array. If it spans hosts, all of them must ask."""
    if array.is_fully_addressable or array.is_fully_replicated:
        return np.asarray(array)
    return multihost_utils.process_allgather(array, tiled=True)
