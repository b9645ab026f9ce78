"""Races a whole batch, bucket by bucket, and puts the results back in order."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from physics import engines
from physics.cache import enable_compilation_cache
from physics.constants import MAX_JOINTS, START_NOISE, STEPS_PER_SECOND, Constants
from physics.dynamics import Result, TimeGrid
from physics.eager import run_eagerly
from physics.machine import cores
from physics.packing import Batch, Bodies
from physics.terrains import Terrain

MAX_STEPS = 10_000_000


class Race(NamedTuple):
    """Results, in the order in which the walkers were packed."""

    distance: jax.Array  # [walkers], the travel of the centre of mass in x; a mean over starts
    displacement: jax.Array  # [walkers], the same with its sign
    distances: jax.Array  # [walkers, starts]
    fits: jax.Array  # [walkers], False if it would start inside a ceiling. It then stays put.
    trajectory: jax.Array | None  # [walkers, steps + 1, joints, 2], from the first start


def simulate(
    batch: Batch,
    terrain: Terrain,
    seconds: float = 10.0,
    *,
    constants: Constants = Constants(),  # noqa: B008
    steps_per_second: int = STEPS_PER_SECOND,
    starts: int = 1,
    seed: int = 0,
    record: bool = False,
    engine: str = "auto",
    devices: Sequence[Any] | None = None,
) -> Race:
    """Race every walker from rest.

    With several `starts`, all but the first have the joints nudged, by noise that `seed` fixes.
    It works under `jax.jit`, `vmap` and `grad`, where `batch`, `terrain` and `constants` may be
    traced and the rest are static.
    """
    if not isinstance(batch, Batch):
        raise TypeError("simulate takes a batch: call physics.pack(walkers) first")
    if not isinstance(terrain, Terrain):
        raise TypeError("simulate takes one physics.terrain(...), or physics.stack_terrains([...])")
    if jnp.ndim(terrain.period) == 0:  # One row of a stack, as under vmap.
        terrain = Terrain(terrain.table[None], terrain.period[None])
    if len(terrain.period) not in (1, len(batch)):
        raise ValueError(f"there are {len(terrain.period)} terrains for {len(batch)} walkers")
    if not (isinstance(starts, Integral) and starts >= 1):
        raise ValueError(f"starts must be a whole number, 1 or more: {starts}")
    chosen = tuple(np.ravel(jax.local_devices() if devices is None else np.array(devices)))
    time_grid = _time_grid(seconds, steps_per_second, record)
    plan = engines.Plan(engine, time_grid, chosen, math.ceil(cores() / len(chosen)))
    if engines.choose(engine, plan.platform) != "native":
        enable_compilation_cache()

    traced = _is_traced(batch, terrain, constants)
    xp: ModuleType = jnp if traced else np
    frames = plan.time_grid.steps + 1 if record else 0
    joints = max((bodies.joint_mask.shape[1] for bodies in batch.buckets), default=0)
    empty = (
        xp.zeros((0, starts), "float32"),
        xp.zeros(0, bool),
        xp.zeros((0, frames, joints, 2), "float32"),
    )
    results, buckets = [Result(*empty)], []
    for bodies, members in zip(batch.buckets, batch.members(xp), strict=True):
        ground = terrain
        if len(terrain.period) > 1:
            ground = Terrain(*(xp.asarray(array)[xp.repeat(members, starts)] for array in terrain))
        buckets.append((_repeat_for_starts(bodies, starts, seed, xp), ground))
    if traced:
        raced = [engines.run_traced(*bucket, constants, plan) for bucket in buckets]
    else:
        raced = run_eagerly(buckets, constants, plan)
    for moved, fits, trajectory in raced:
        trajectory = xp.pad(
            trajectory[::starts], [(0, 0), (0, 0), (0, joints - trajectory.shape[2]), (0, 0)]
        )
        fits = fits.reshape(-1, starts).all(axis=1)
        results.append(
            Result(xp.where(fits[:, None], moved.reshape(-1, starts), 0), fits, trajectory)
        )

    moved, fits, trajectory = jax.tree.map(
        lambda *arrays: xp.concatenate(arrays)[batch.slot], *results
    )
    race = Race(
        abs(moved).mean(axis=1),
        moved.mean(axis=1),
        abs(moved),
        fits,
        trajectory if record else None,
    )
    return race if traced else jax.device_put(race)


def _time_grid(seconds: float, steps_per_second: int, record: bool) -> TimeGrid:
    if not (isinstance(seconds, Real) and 0 <= seconds < math.inf):
        raise ValueError(f"seconds must be a plain number (static under jit), 0 or more: {seconds}")
    if not (isinstance(steps_per_second, Real) and 0 < steps_per_second < math.inf):
        raise ValueError(f"steps_per_second must be a plain number above 0: {steps_per_second}")
    if (steps := round(seconds * steps_per_second)) > MAX_STEPS:
        raise ValueError(f"a race of {steps:,} steps is past the limit of {MAX_STEPS:,}")
    return TimeGrid(steps, 1 / float(steps_per_second), bool(record))


def _is_traced(*inputs: Any) -> bool:
    # The fresh array reveals a jit that holds all the inputs as constants.
    leaves = [jnp.zeros(()), *jax.tree.leaves(inputs)]
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


def _repeat_for_starts(bodies: Bodies, starts: int, seed: int, xp: ModuleType) -> Bodies:
    """Each walker `starts` times in a row. All walkers get the same nudges, whatever the batch."""
    if starts == 1:
        return bodies
    walkers, joints = bodies.joint_mask.shape
    noise = np.random.default_rng(seed).normal(0, START_NOISE, (starts, MAX_JOINTS, 2))[:, :joints]
    noise[0] = 0
    bodies = jax.tree.map(lambda array: xp.repeat(array, starts, axis=0), bodies)
    return bodies._replace(perturbation=xp.tile(noise.astype(np.float32), (walkers, 1, 1)))
