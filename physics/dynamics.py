"""One time step, and one race, of walkers that share a padded shape.

The joints of all the walkers lie end to end in one array, and so do their links: the spring
forces are then one gather and one scatter, whatever the walkers' wiring.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from physics.constants import MAX_AMPLITUDE, MAX_STRAIN, Constants
from physics.packing import Bodies
from physics.terrains import Terrain

TINY = 1e-12  # Added to squared lengths: a link of length 0 has no direction and no force.


class Springs(NamedTuple):
    first: jax.Array  # [links], joint index
    second: jax.Array  # [links]
    rest_length: jax.Array  # [links]
    sine: jax.Array  # [links], the target length adds sine * sin(wt) + cosine * cos(wt)
    cosine: jax.Array  # [links]


class Motion(NamedTuple):
    position: jax.Array  # [joints, 2]
    velocity: jax.Array  # [joints, 2]


def place(bodies: Bodies, terrain: Terrain) -> Motion:
    """At rest, with each walker's lowest joint on the ground."""
    mask = bodies.joint_mask[..., None]
    lowest = jnp.where(bodies.joint_mask, bodies.position[..., 1], jnp.inf).min(axis=1)
    lift = (terrain.level - lowest)[:, None, None] * jnp.array([0, 1], jnp.float32)
    position = jnp.where(mask, bodies.position + lift, 0).reshape(-1, 2)
    return Motion(position, jnp.zeros_like(position))


def string_springs(bodies: Bodies) -> Springs:
    """Each link rests at its drawn length. Muscles stronger than the limit are weakened to it."""
    walkers, joints = bodies.joint_mask.shape
    ends = bodies.ends + joints * jnp.arange(walkers, dtype=jnp.int32)[:, None, None]
    first, second = ends.reshape(-1, 2).T
    position = bodies.position.reshape(-1, 2)
    rest_length = jnp.sqrt(jnp.sum((position[second] - position[first]) ** 2, axis=-1) + TINY)
    limit = jnp.minimum(MAX_STRAIN * rest_length, MAX_AMPLITUDE)
    amplitude = jnp.clip(bodies.amplitude.ravel(), -limit, limit)
    angle = bodies.phase.ravel()
    return Springs(
        first, second, rest_length, amplitude * jnp.cos(angle), amplitude * jnp.sin(angle)
    )


def target_lengths(springs: Springs, time: jax.Array, constants: Constants) -> jax.Array:
    """Muscles swell to full amplitude over their first cycle, so no race starts with a kick."""
    cycles = time / constants.muscle_period
    effort, angle = jnp.minimum(cycles, 1), 2 * jnp.pi * cycles
    # Without the barrier XLA takes the sine once for each link, not once for each step.
    sine, cosine = jax.lax.optimization_barrier((effort * jnp.sin(angle), effort * jnp.cos(angle)))
    return springs.rest_length + springs.sine * sine + springs.cosine * cosine


def spring_forces(
    springs: Springs, target: jax.Array, motion: Motion, constants: Constants
) -> jax.Array:
    """[joints, 2]. Hooke's law with damping along each link; two joints have reduced mass 1/2."""
    omega = 2 * jnp.pi * constants.spring_frequency
    stiffness, damping = omega**2 / 2, constants.damping_ratio * omega
    state = jnp.concatenate(motion, axis=-1)
    unchecked: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
    gap = state.at[springs.second].get(**unchecked) - state.at[springs.first].get(**unchecked)
    dx, dy, du, dv = gap.T
    inverse = jax.lax.rsqrt(dx * dx + dy * dy + TINY)
    pull = stiffness * (1 - target * inverse) + damping * (dx * du + dy * dv) * inverse * inverse
    force = gap[:, :2] * pull[:, None]
    total = jnp.zeros_like(motion.position).at[springs.first].add(force, **unchecked)
    return total.at[springs.second].subtract(force, **unchecked)


def resolve_ground(motion: Motion, terrain: Terrain, constants: Constants, dt: float) -> jax.Array:
    """The velocity after an inelastic impulse that keeps the next position above the ground.

    Friction takes at most `friction` times that impulse from the sliding speed.
    """
    u, v = motion.velocity.T
    impulse = jnp.maximum((terrain.level - motion.position[:, 1]) / dt - v, 0)
    grip = constants.friction * impulse
    return jnp.stack([u - jnp.clip(u, -grip, grip), v + impulse], axis=-1)


def step(
    springs: Springs,
    target: jax.Array,
    motion: Motion,
    terrain: Terrain,
    constants: Constants,
    dt: float,
) -> Motion:
    """Semi-implicit Euler."""
    weight = constants.gravity * jnp.array([0, -1], jnp.float32)
    force = spring_forces(springs, target, motion, constants) + weight
    motion = motion._replace(velocity=motion.velocity + dt * force)
    velocity = resolve_ground(motion, terrain, constants, dt)
    return Motion(motion.position + dt * velocity, velocity)


@partial(jax.jit, static_argnames=("steps", "dt", "record"))
def race(
    bodies: Bodies, terrain: Terrain, constants: Constants, *, steps: int, dt: float, record: bool
) -> tuple[jax.Array, jax.Array | None]:
    """Each walker's displacement in x, and if recorded its [walkers, steps + 1, joints, 2] path."""
    springs, start = string_springs(bodies), place(bodies, terrain)

    def advance(motion: Motion, time: jax.Array) -> tuple[Motion, jax.Array | None]:
        target = target_lengths(springs, time, constants)
        motion = step(springs, target, motion, terrain, constants, dt)
        return motion, motion.position if record else None

    end, path = jax.lax.scan(advance, start, dt * jnp.arange(steps, dtype=jnp.float32))
    moved = (end.position - start.position)[:, 0].reshape(bodies.joint_mask.shape)
    displacement = moved.sum(axis=1) / jnp.maximum(bodies.joint_mask.sum(axis=1), 1)
    if path is None:
        return displacement, None
    path = jnp.concatenate([start.position[None], path]).reshape(-1, *bodies.position.shape)
    return displacement, path.swapaxes(0, 1)
