"""The caches of keys and values: their shapes, their place on the mesh, and choosing their rows."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from elmjax.lm.architecture import Architecture
from elmjax.lm.attention import KV
from elmjax.lm.mesh import split


def cache_sharding(mesh: Mesh, size: tuple[int, ...]) -> NamedSharding:
    """Rows along `data`, and heads along `model` as their projections are, where they divide."""
    by_row = split(mesh, size, 0, "data")
    if mesh.shape["model"] == 1 or size[1] % mesh.shape["model"]:
        return by_row
    return NamedSharding(mesh, PartitionSpec("data" if by_row.spec else None, "model"))


def abstract_cache(shape: Architecture, mesh: Mesh, batch: int, slots: int) -> list[KV]:
    size = batch, shape.kv_heads, slots, shape.head_size
    half: Any = jax.ShapeDtypeStruct(size, shape.dtype, sharding=cache_sharding(mesh, size))
    return [KV(half, half)] * shape.layers


def empty_cache(shape: Architecture, mesh: Mesh, batch: int, slots: int) -> list[KV]:
    size = batch, shape.kv_heads, slots, shape.head_size
    zeros = partial(jnp.zeros, size, shape.dtype, device=cache_sharding(mesh, size))
    return [KV(zeros(), zeros()) for _ in range(shape.layers)]


def select_rows(cache: list[KV], rows: np.ndarray, slots: int, mesh: Mesh) -> list[KV]:
    """A copy of these rows, padded to so many slots."""
    return [KV(*(_select_rows(array, rows, slots, mesh) for array in layer)) for layer in cache]


@partial(jax.jit, static_argnames=("slots", "mesh"))
def _select_rows(array: jax.Array, rows: np.ndarray, slots: int, mesh: Mesh) -> jax.Array:
    array = jnp.pad(array[rows], [(0, 0), (0, 0), (0, slots - array.shape[2]), (0, 0)])
    return jax.lax.with_sharding_constraint(array, cache_sharding(mesh, array.shape))


def slot_bytes(shape: Architecture) -> int:
    """Of one token's keys and values, in all the layers and on all the devices."""
    return 2 * shape.layers * shape.kv_heads * shape.head_size * jnp.dtype(shape.dtype).itemsize
