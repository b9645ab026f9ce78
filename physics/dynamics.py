"""One time step, and one race, of walkers that share a padded shape, in plain JAX."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from physics import contact, segments
from physics.constants import MAX_AMPLITUDE, MAX_STRAIN, Constants
from physics.contact import Motion, Moved
from physics.packing import Bodies
from physics.segments import Segment
from physics.springs import EPSILON, Layout, spring_rates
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
    """What an engine gives for one start of each walker. `Race` defines the fields."""

    displacement: jax.Array  # [walkers]
    fits: jax.Array  # [walkers]
    energy: jax.Array  # [walkers]
    airborne: jax.Array  # [walkers]
    final: jax.Array  # [walkers, joints, 2]
    trajectory: jax.Array  # [walkers, frames, joints, 2], with no frames unless it is recorded


class _State(NamedTuple):
    moved: Moved  # By the last step.
    work: jax.Array  # For each link, as its layout arranges them, divided by the stiffness.
    # Counted a step late: XLA does not vectorise the contacts if a reduction is fused with them.
    contact_steps: jax.Array  # [walkers], before the last step


def initial_state(bodies: Bodies, terrain: Terrain) -> tuple[Motion, jax.Array]:
    """At rest, centred on x = 0, and lowered until a joint touches. Also: do the walkers fit?"""
    mask = bodies.joint_mask.T
    x, y = jnp.transpose(bodies.position + bodies.perturbation)

    def highest(values: jax.Array) -> jax.Array:
        return jnp.where(mask.any(axis=0), jnp.where(mask, values, -jnp.inf).max(axis=0), 0)

    x = jnp.where(mask, x - (highest(x) - highest(-x)) / 2, 0)
    segment = segments.locate(terrain, x)
    here = segments.look_up_in(terrain, gathers=True)(segment)
    floor = here.at(here.floor, x)
    y = jnp.where(mask, y + highest(floor - y), floor)
    fits = (y <= here.at(here.ceiling, x)).all(axis=0)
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

    They ramp up to full size over the first cycle, so that no race starts with a kick.
    """
    cycles = time / constants.muscle_period
    angle = 2 * jnp.pi * (cycles % 1)
    return jnp.minimum(cycles, 1)[..., None] * jnp.stack([jnp.sin(angle), jnp.cos(angle)], axis=-1)


def sample_oscillator(time_grid: TimeGrid, constants: Constants) -> tuple[jax.Array, jax.Array]:
    """Both [steps, 2]: the oscillator at each step, and its change, as a central difference."""
    wave = oscillator(time_grid.times, constants)
    padded = jnp.concatenate([wave[:1], wave, wave[-1:]])
    return wave, (padded[2:] - padded[:-2]) / 2


def step(
    links: Layout,
    target: jax.Array,
    motion: Motion,
    here: Segment,
    look_up: Callable[[jax.Array], Segment],
    constants: Constants,
    dt: float,
) -> tuple[Moved, jax.Array]:
    """Semi-implicit Euler. `target` is the length that each link pulls towards.

    Also gives the links' lengths before the step.
    """
    fx, fy, length = links.forces(target, motion, constants)
    free = motion._replace(u=motion.u + dt * fx, v=motion.v + dt * (fy - constants.gravity))
    return contact.move(free, here, look_up, constants.friction, dt, links.branches), length


def _cast_like_positions(
    bodies: Bodies, terrain: Terrain, constants: Constants
) -> tuple[Bodies, Terrain, Constants]:
    """Gives every floating-point array the dtype of the positions."""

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
    look_up = segments.look_up_in(terrain, layout.gathers)
    rest_length, amplitude = muscles(bodies)
    rest, sine, cosine = map(
        links.arrange,
        (rest_length, amplitude * jnp.cos(bodies.phase), amplitude * jnp.sin(bodies.phase)),
    )

    def count_contacts(state: _State) -> jax.Array:
        return state.contact_steps + (mask.T & state.moved.touching).any(axis=0)

    def advance(
        state: _State, waves: tuple[jax.Array, jax.Array]
    ) -> tuple[_State, jax.Array | None]:
        wave, change = waves
        target = rest + sine * wave[0] + cosine * wave[1]
        moved, length = step(links, target, *state.moved[:2], look_up, constants, time_grid.dt)
        work = jnp.maximum((target - length) * (sine * change[0] + cosine * change[1]), 0)
        state = _State(moved, state.work + work, count_contacts(state))
        return state, jnp.stack(moved.motion[:2]) if time_grid.record else None

    start, fits = initial_state(bodies, terrain)
    at_rest = Moved(start, look_up(start.segment), jnp.zeros_like(mask.T))
    state = _State(at_rest, jnp.zeros_like(rest), jnp.zeros(len(mask), jnp.int32))
    state, frames = jax.lax.scan(advance, state, sample_oscillator(time_grid, constants))
    end, airborne_steps = state.moved.motion, time_grid.steps - count_contacts(state)
    moved = jnp.where(mask.T & fits, end.x - start.x, 0).sum(axis=0)
    first = jnp.stack(start[:2])[None]
    frames = (
        first[:0] if frames is None else jnp.concatenate([first, jnp.where(fits, frames, first)])
    )
    stiffness, _ = spring_rates(constants)
    return Result(
        displacement=moved / jnp.maximum(mask.sum(axis=1), 1),
        fits=fits,
        energy=jnp.where(fits, stiffness * links.total(state.work, len(mask)), 0),
        airborne=jnp.where(fits, airborne_steps, 0).astype(rest.dtype) / max(time_grid.steps, 1),
        final=jnp.where(mask.T, jnp.where(fits, jnp.stack(end[:2]), first[0]), 0).T,
        trajectory=jnp.where(mask.T, frames, 0).transpose(3, 0, 2, 1),
    )
