"""Finds the segment of the terrain that each joint is in, in plain JAX."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from physics.terrains import Terrain


class Line(NamedTuple):
    height: jax.Array  # At the segment's left end.
    slope: jax.Array
    ny: jax.Array  # Of the unit normal that points away from the rock.


class Segment(NamedTuple):
    """Each array is [joints, walkers]."""

    left: jax.Array
    right: jax.Array
    floor: Line
    ceiling: Line

    def at(self, line: Line, x: jax.Array) -> jax.Array:
        return line.height + line.slope * (x - self.left)


def locate(terrain: Terrain, x: jax.Array) -> jax.Array:
    """The segment of each of the [joints, walkers] positions; on a border, the inner one."""
    period = jnp.where(terrain.period > 0, terrain.period, jnp.inf)
    repeats = jnp.floor((x - terrain.table[:, 0, 0]) / period)
    borders, within = terrain.table[:, :-1, 1], (x - repeats * terrain.period)[..., None]
    passed = jnp.where(within < 0, borders <= within, borders < within)
    return passed.sum(axis=-1, dtype=jnp.int32) + repeats.astype(jnp.int32) * terrain.table.shape[1]


def look_up_in(terrain: Terrain, gathers: bool) -> Callable[[jax.Array], Segment]:
    """Gives a function from [joints, walkers] indices to their segments.

    Unless it `gathers`, it masks the whole table and sums it, which a TPU does faster.
    """
    terrains, size, _ = terrain.table.shape
    given = jnp.unstack(jnp.asarray(terrain.table), axis=-1)  # Each is [terrains, size].
    columns = list(given[:2])
    for height, slope, up in zip(given[2::2], given[3::2], (1, -1), strict=True):
        columns += [height, slope, up * jax.lax.rsqrt(1 + slope * slope)]

    def gather(column: jax.Array, row: jax.Array) -> jax.Array:
        index = row + size * jnp.arange(terrains, dtype=jnp.int32)
        return column.ravel().at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def mask(column: jax.Array, row: jax.Array) -> jax.Array:
        is_row = row == jnp.arange(size, dtype=jnp.int32)[:, None, None]
        return jnp.where(is_row, column.T[:, None], 0).sum(axis=0)

    def look_up(segment: jax.Array) -> Segment:
        found = [(gather if gathers else mask)(column, segment & (size - 1)) for column in columns]
        shift = (segment >> (size.bit_length() - 1)) * terrain.period
        floor, ceiling = Line._make(found[2:5]), Line._make(found[5:])
        return Segment(found[0] + shift, found[1] + shift, floor, ceiling)

    return look_up
