"""One time step, and one race, of walkers that share a padded shape, in plain JAX."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from physics import contact
from physics.constants import MAX_AMPLITUDE, MAX_STRAIN, Constants
from physics.contact import Motion
from physics.packing import Bodies
from physics.springs import EPSILON, Layout
from physics.terrains import Terrain


class TimeGrid(NamedTuple):
    """The static part of a race."""

    steps: int
    dt: float
    record: bool

    @property
    def times(self) -> jax.Array:
        return jnp.arange(self.steps, dtype=jnp.float32) * self.dt


class Result(NamedTuple):
    displacement: jax.Array  # [walkers]
    fits: jax.Array  # [walkers]
    trajectory: (
        jax.Array
    )  # [walkers, steps + 1, joints, 2] if recorded, else [walkers, 0, joints, 2]


def initial_state(bodies: Bodies, terrain: Terrain) -> tuple[Motion, jax.Array]:
    """At rest, centred on x = 0, and lowered until a joint touches. Also: do the walkers fit?"""
    mask = bodies.joint_mask.T
    x, y = jnp.transpose(bodies.position + bodies.perturbation)

    def highest(values: jax.Array) -> jax.Array:
        return jnp.where(mask.any(axis=0), jnp.where(mask, values, -jnp.inf).max(axis=0), 0)

    x = jnp.where(mask, x - (highest(x) - highest(-x)) / 2, 0)
    segment = contact.locate(terrain, x)
    ground = contact.look_up(terrain, segment)
    y = jnp.where(mask, y + highest(ground.floor(x) - y), ground.floor(x))
    fits = (y <= ground.ceiling(x)).all(axis=0)
    return Motion(x, y, jnp.zeros_like(x), jnp.zeros_like(x), segment), fits


def muscles(bodies: Bodies) -> tuple[jax.Array, jax.Array]:
    """Each link's rest length, as drawn, and its amplitude, held to the limit."""
    first, second = (
        jnp.take_along_axis(bodies.position, bodies.ends[..., end, None], axis=1) for end in (0, 1)
    )
    rest_length = jnp.sqrt(jnp.sum((second - first) ** 2, axis=-1) + EPSILON)
    limit = jnp.minimum(MAX_STRAIN * rest_length, MAX_AMPLITUDE)
    return rest_length, jnp.clip(bodies.amplitude, -limit, limit)


def oscillator(time: jax.Array, constants: Constants) -> jax.Array:
    """[..., 2]: the sine and cosine that drive every muscle.

    They swell to full size over the first cycle, so that no race starts with a kick.
    """
    cycles = time / constants.muscle_period
    angle = 2 * jnp.pi * (cycles % 1)
    return jnp.minimum(cycles, 1)[..., None] * jnp.stack([jnp.sin(angle), jnp.cos(angle)], axis=-1)


def step(
    links: Layout,
    target: jax.Array,
    motion: Motion,
    terrain: Terrain,
    constants: Constants,
    dt: float,
) -> Motion:
    """Semi-implicit Euler. `target` is the length that each link tension towards."""
    fx, fy = links.forces(target, motion, constants)
    motion = motion._replace(u=motion.u + dt * fx, v=motion.v + dt * (fy - constants.gravity))
    return contact.move(motion, terrain, constants.friction, dt)


def _cast_like_positions(
    bodies: Bodies, terrain: Terrain, constants: Constants
) -> tuple[Bodies, Terrain, Constants]:
    """That of the positions, whatever the rest came in."""

    def cast(array: jax.Array) -> jax.Array:
        is_real = jnp.issubdtype(jnp.result_type(array), jnp.floating)
        return jnp.asarray(array, bodies.position.dtype) if is_real else array

    return jax.tree.map(cast, (bodies, terrain, constants))


def race(
    bodies: Bodies,
    terrain: Terrain,
    constants: Constants,
    time_grid: TimeGrid,
    layout: type[Layout],
) -> Result:
    bodies, terrain, constants = _cast_like_positions(bodies, terrain, constants)
    mask = bodies.joint_mask
    links = layout.of(bodies.ends, mask.shape[1])
    rest_length, amplitude = muscles(bodies)
    rest, sine, cosine = map(
        links.arrange,
        (rest_length, amplitude * jnp.cos(bodies.phase), amplitude * jnp.sin(bodies.phase)),
    )

    def advance(motion: Motion, wave: jax.Array) -> tuple[Motion, jax.Array | None]:
        target = rest + sine * wave[0] + cosine * wave[1]
        motion = step(links, target, motion, terrain, constants, time_grid.dt)
        return motion, jnp.stack(motion[:2]) if time_grid.record else None

    start, fits = initial_state(bodies, terrain)
    end, frames = jax.lax.scan(advance, start, oscillator(time_grid.times, constants))
    moved = jnp.where(mask.T & fits, end.x - start.x, 0).sum(axis=0)
    first = jnp.stack(start[:2])[None]
    frames = (
        first[:0] if frames is None else jnp.concatenate([first, jnp.where(fits, frames, first)])
    )
    trajectory = jnp.where(mask.T, frames, 0).transpose(3, 0, 2, 1)
    return Result(moved / jnp.maximum(mask.sum(axis=1), 1), fits, trajectory)
