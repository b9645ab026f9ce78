"""Joints against the terrain: inelastic impulses with Coulomb friction.

Each joint knows the segment that it is in, and enters the next only through the gap between that
one's floor and ceiling. Nothing is found by searching from where a joint lands, so no speed is
high enough to pass through a wall. kernel/contact.h follows this file step for step.
"""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from physics.terrains import Terrain

LEDGE_TOLERANCE = 1e-3  # A ledge lower than this is rounding, not a wall.
T = TypeVar("T")


class Motion(NamedTuple):
    """Each is [joints, walkers]."""

    x: jax.Array
    y: jax.Array
    u: jax.Array
    v: jax.Array
    segment: jax.Array  # Counts on past the table's ends where the terrain repeats.


class Segment(NamedTuple):
    left: jax.Array
    right: jax.Array
    floor_height: jax.Array
    floor_slope: jax.Array
    ceiling_height: jax.Array
    ceiling_slope: jax.Array

    def floor(self, x: jax.Array) -> jax.Array:
        return self.floor_height + self.floor_slope * (x - self.left)

    def ceiling(self, x: jax.Array) -> jax.Array:
        return self.ceiling_height + self.ceiling_slope * (x - self.left)


def look_up(terrain: Terrain, segment: jax.Array) -> Segment:
    terrains, size, _ = terrain.table.shape
    rows = (segment & (size - 1)) + size * jnp.arange(terrains, dtype=jnp.int32)
    table = jnp.reshape(terrain.table, (-1, 6))
    found = table.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)
    left, right, *lines = jnp.unstack(found, axis=-1)
    shift = (segment >> (size.bit_length() - 1)) * terrain.period
    return Segment(left + shift, right + shift, *lines)


def locate(terrain: Terrain, x: jax.Array) -> jax.Array:
    """The segment of each of the [joints, walkers] positions; on a border, the inner one."""
    period = jnp.where(terrain.period > 0, terrain.period, jnp.inf)
    repeats = jnp.floor((x - terrain.table[:, 0, 0]) / period)
    borders, within = terrain.table[:, :-1, 1], (x - repeats * terrain.period)[..., None]
    passed = jnp.where(within < 0, borders <= within, borders < within)
    return passed.sum(axis=-1, dtype=jnp.int32) + repeats.astype(jnp.int32) * terrain.table.shape[1]


def move(motion: Motion, terrain: Terrain, friction: float, dt: float) -> Motion:
    """Advance the joints by their velocities, as far as the terrain lets them."""
    here = look_up(terrain, motion.segment)
    motion = _collide(motion, here, friction, dt)

    target = motion.x + dt * motion.u
    side = (target > here.right).astype(jnp.int32) - (target < here.left)
    border = jnp.clip(target, here.left, here.right)
    beyond = look_up(terrain, motion.segment + side)
    height = motion.y + motion.v * (border - motion.x) / jnp.where(side == 0, 1, motion.u)
    blocked = (height < beyond.floor(border) - LEDGE_TOLERANCE) | (
        height > beyond.ceiling(border) + LEDGE_TOLERANCE
    )
    wall = _apply_impulse(motion, -side, 0, side * (border - motion.x), friction, dt)
    through = _collide(motion, beyond, friction, dt)
    motion = _select(side == 0, motion, _select(blocked, wall, through))

    x = motion.x + dt * motion.u
    entered = ~blocked & (side * (x - border) > 0)
    last = _select(entered, beyond, here)
    x = jnp.clip(x, last.left, last.right)
    y = jnp.clip(motion.y + dt * motion.v, last.floor(x), last.ceiling(x))
    return motion._replace(x=x, y=y, segment=motion.segment + entered * side)


def _collide(motion: Motion, segment: Segment, friction: float, dt: float) -> Motion:
    for up, slope, height in (
        (1, segment.floor_slope, segment.floor(motion.x)),
        (-1, segment.ceiling_slope, segment.ceiling(motion.x)),
    ):
        ny = up * jax.lax.rsqrt(1 + slope * slope)
        motion = _apply_impulse(motion, -slope * ny, ny, (motion.y - height) * ny, friction, dt)
    return motion


def _apply_impulse(
    motion: Motion, nx: jax.Array, ny: jax.Array | int, gap: jax.Array, friction: float, dt: float
) -> Motion:
    """The least impulse along the normal that ends the step outside a line `gap` away.

    Friction takes at most `friction` times that impulse from the sliding speed.
    """
    impulse = jnp.maximum(-gap / dt - (motion.u * nx + motion.v * ny), 0)
    tangential = jnp.clip(motion.u * ny - motion.v * nx, -friction * impulse, friction * impulse)
    return motion._replace(
        u=motion.u + (impulse * nx - tangential * ny), v=motion.v + (impulse * ny + tangential * nx)
    )


def _select(condition: jax.Array, yes: T, no: T) -> T:
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), yes, no)
