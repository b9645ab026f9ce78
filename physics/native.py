"""Races walkers with the C++ in kernel/, through `jax.ffi`."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from physics.compiler import register
from physics.constants import MAX_AMPLITUDE, MAX_STRAIN, Constants
from physics.contact import LEDGE_TOLERANCE
from physics.dynamics import Result, TimeGrid, sample_oscillator
from physics.packing import Array, Bodies
from physics.springs import EPSILON, spring_rates
from physics.terrains import SIZES, Terrain

KERNEL = Path(__file__).with_name("kernel")
TARGET = "sodarace_race"
SHARED = {
    "MAX_STRAIN": MAX_STRAIN,
    "MAX_AMPLITUDE": MAX_AMPLITUDE,
    "EPSILON": EPSILON,
    "LEDGE_TOLERANCE": LEDGE_TOLERANCE,
}
FLAGS = [
    # Left to fuse multiplies and adds as it likes, a compiler may round a walker differently in
    # different chunks.
    "-ffp-contract=off",
    *(f"-D{name}={float(value)!r}f" for name, value in SHARED.items()),
]


@functools.cache
def is_available() -> bool:
    """Builds and registers the kernel if need be. Says once why, if that cannot be done."""
    cost = "races run in plain JAX, some 20 times slower"
    return register(KERNEL, {"SodaraceRace": TARGET}, FLAGS, cost)


@functools.partial(jax.jit, static_argnames="time_grid")
def shared_operands(constants: Constants, time_grid: TimeGrid) -> tuple[Array, ...]:
    """What the kernel needs besides the walkers and the terrain.

    These take longer to compile than the kernel's call, and are the same for every bucket.
    """
    dt = time_grid.dt
    scalars = constants.gravity, constants.friction, *spring_rates(constants), dt, 1 / dt
    return *sample_oscillator(time_grid, constants), jnp.array(scalars, float)


@functools.partial(jax.jit, static_argnames=("time_grid", "threads"))
def race(
    bodies: Bodies, terrain: Terrain, shared: tuple[Array, ...], time_grid: TimeGrid, threads: int
) -> Result:
    """As `dynamics.race`, for any number of walkers. `shared` is from `shared_operands`."""
    walkers, joints = bodies.joint_mask.shape
    links, (terrains, segments, _) = bodies.ends.shape[1], terrain.table.shape
    points, per_link = (walkers, joints, 2), (walkers, links)
    expected = [
        points,
        points[:2],
        (*per_link, 2),
        per_link,
        per_link,
        points,
        (terrains, segments, 6),
        (terrains,),
    ]
    found = [array.shape for array in (*bodies, *terrain)]
    # The kernel does not check shapes, and would read out of bounds.
    if found != expected or segments not in SIZES or terrains not in (1, walkers):
        raise ValueError(f"the batch or terrain was altered, and its shapes disagree: {found}")
    frames = time_grid.steps + 1 if time_grid.record else 0
    per_walker = jax.ShapeDtypeStruct((walkers,), jnp.float32)
    shapes = (
        per_walker,
        jax.ShapeDtypeStruct((walkers,), jnp.bool),
        per_walker,
        per_walker,
        jax.ShapeDtypeStruct(points, jnp.float32),
        jax.ShapeDtypeStruct((walkers, frames, joints, 2), jnp.float32),
    )
    call = jax.ffi.ffi_call(TARGET, shapes, vmap_method="sequential")
    result = call(*map(_single_precision, (*bodies, *terrain, *shared)), threads=np.int32(threads))
    return Result(*(a if a.dtype == bool else a.astype(bodies.position.dtype) for a in result))


def _single_precision(array: Array) -> Array:
    return array.astype(jnp.float32) if jnp.issubdtype(array.dtype, jnp.floating) else array
