"""Joints against the terrain: inelastic impulses with Coulomb friction.

Each joint knows the segment that it is in, and enters the next only through the gap between that
one's floor and ceiling. Nothing is found by searching from where a joint lands, so no speed is
high enough to pass through a wall. kernel/contact.h follows this file step for step.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from physics.segments import Line, Segment
from physics.terrains import FAR

LEDGE_TOLERANCE = 1e-3  # A ledge lower than this is rounding, not a wall.


class Motion(NamedTuple):
    """Each is [joints, walkers]."""

    x: jax.Array
    y: jax.Array
    u: jax.Array
    v: jax.Array
    segment: jax.Array  # Counts on past the table's ends where the terrain repeats.


class Moved(NamedTuple):
    motion: Motion
    here: Segment  # The one that `motion.segment` names.
    touching: jax.Array  # [joints, walkers]: did the terrain push on the joint?


def move(
    motion: Motion,
    here: Segment,
    look_up: Callable[[jax.Array], Segment],
    friction: float,
    dt: float,
    branches: bool,
) -> Moved:
    """Advance the joints by their velocities, as far as the terrain lets them.

    With `branches`, a step in which no joint reaches a border skips the work of crossing one.
    """

    def cross(moved: Moved) -> Moved:
        return _cross_borders(moved, look_up, friction, dt)

    moved = Moved(motion, here, jnp.zeros(motion.x.shape, bool))
    for line in (here.floor, here.ceiling):
        moved = _apply_impulse(moved, *_facing(motion, here, line), friction, dt)
    if branches:
        moved = jax.lax.cond(_side(moved, dt).any(), cross, lambda same: same, moved)
    else:
        moved = cross(moved)
    motion, here, _ = moved
    x = jnp.clip(motion.x + dt * motion.u, here.left, here.right)
    y = jnp.clip(motion.y + dt * motion.v, here.at(here.floor, x), here.at(here.ceiling, x))
    return moved._replace(motion=motion._replace(x=x, y=y))


def _side(moved: Moved, dt: float) -> jax.Array:
    """1 or -1 for a joint that is about to leave its segment to the right or left, or else 0."""
    target = moved.motion.x + dt * moved.motion.u
    return (target > moved.here.right).astype(jnp.int32) - (target < moved.here.left)


def _cross_borders(
    moved: Moved, look_up: Callable[[jax.Array], Segment], friction: float, dt: float
) -> Moved:
    """A joint that reaches a border meets a wall there, or the next floor and ceiling."""
    (motion, here, _), side = moved, _side(moved, dt)
    border, beyond = jnp.where(side > 0, here.right, here.left), look_up(motion.segment + side)
    ahead = jnp.where(side == 0, 0, border - motion.x)
    height = motion.y + motion.v * ahead / jnp.where(side == 0, 1, motion.u)
    blocked = (height < beyond.at(beyond.floor, border) - LEDGE_TOLERANCE) | (
        height > beyond.at(beyond.ceiling, border) + LEDGE_TOLERANCE
    )
    through = (side != 0) & ~blocked
    wall = -side, jnp.zeros_like(side), jnp.where(side == 0, FAR, side * ahead)
    floor = _facing(motion, beyond, beyond.floor)
    nx, ny, gap = (jnp.where(through, *pair) for pair in zip(floor, wall, strict=True))
    moved = _apply_impulse(moved, nx, ny, gap, friction, dt)
    nx, ny, gap = _facing(motion, beyond, beyond.ceiling)
    motion, _, touching = _apply_impulse(moved, nx, ny, jnp.where(through, gap, FAR), friction, dt)

    entered = through & (side * (motion.x + dt * motion.u - border) > 0)
    here = jax.tree.map(lambda new, old: jnp.where(entered, new, old), beyond, here)
    return Moved(motion._replace(segment=motion.segment + entered * side), here, touching)


def _facing(motion: Motion, segment: Segment, line: Line) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The line's normal, and how far along it each joint is."""
    return -line.slope * line.ny, line.ny, (motion.y - segment.at(line, motion.x)) * line.ny


def _apply_impulse(
    moved: Moved, nx: jax.Array, ny: jax.Array, gap: jax.Array, friction: float, dt: float
) -> Moved:
    """The least impulse along the normal that ends the step outside a line `gap` away.

    Friction takes at most `friction` times that impulse from the sliding speed.
    """
    motion, here, touching = moved
    impulse = jnp.maximum(-gap / dt - (motion.u * nx + motion.v * ny), 0)
    tangential = jnp.clip(motion.u * ny - motion.v * nx, -friction * impulse, friction * impulse)
    motion = motion._replace(
        u=motion.u + (impulse * nx - tangential * ny), v=motion.v + (impulse * ny + tangential * nx)
    )
    return Moved(motion, here, touching | (impulse > 0))
