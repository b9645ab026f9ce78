"""Races walkers with the C++ in kernel/, through `jax.ffi` under a trace, and directly outside one.

A direct call compiles nothing, needs no fixed shapes, and shares all the buckets among its threads.
"""

import ctypes
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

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
DEFINES = [f"-D{name}={float(value)!r}f" for name, value in SHARED.items()]
# Left to fuse multiplies and adds as it likes, a compiler may round a walker differently in
# different chunks.
FLAGS = ["-ffp-contract=off", *DEFINES]
JOINTS_PER_THREAD = 16_384  # In one direct call, after which Python can see an interrupt.


class _Inputs(ctypes.Structure):
    """`Inputs` of kernel/inputs.h."""

    _fields_ = (
        ("sizes", ctypes.c_int * 6),
        ("inputs", ctypes.c_void_p * 11),
        ("outputs", ctypes.c_void_p * 6),
    )


@functools.cache
def _library() -> ctypes.CDLL | None:
    cost = "races run in plain JAX, some 20 times slower"
    return register(KERNEL, {"SodaraceRace": TARGET}, FLAGS, cost, "batch.cc")


def is_available() -> bool:
    """Builds and registers the kernel if need be. Says once why, if that cannot be done."""
    return _library() is not None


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
    return call_kernel(TARGET, bodies, terrain, shared, time_grid, threads=np.int32(threads))


def call_kernel(
    target: str,
    bodies: Bodies,
    terrain: Terrain,
    shared: tuple[Array, ...],
    time_grid: TimeGrid,
    **attributes: Any,
) -> Result:
    """Calls a handler that is bound as in kernel/binding.h."""
    shapes = [jax.ShapeDtypeStruct(*output) for output in _outputs(bodies, terrain, time_grid)]
    call = jax.ffi.ffi_call(target, shapes, vmap_method="sequential")
    result = call(*map(_single_precision, (*bodies, *terrain, *shared)), **attributes)
    return Result(*(a if a.dtype == bool else a.astype(bodies.position.dtype) for a in result))


def race_directly(
    buckets: Sequence[tuple[Bodies, Terrain]],
    constants: Constants,
    time_grid: TimeGrid,
    threads: int,
) -> list[Result]:
    """As `race` for each bucket, with the same bits, in numpy arrays. Nothing may be traced."""
    is_hashable = all(isinstance(value, float | int) for value in constants)
    operands = _host_operands if is_hashable else _host_operands.__wrapped__
    shared = operands(time_grid, jax.config.read("jax_enable_x64"), *constants)
    results, blocks = [], []
    for bodies, terrain in buckets:
        outputs: list[Any] = [np.zeros(*output) for output in _outputs(bodies, terrain, time_grid)]
        results.append(outputs)
        walkers, joints = bodies.joint_mask.shape
        for start in range(0, walkers, size := max(JOINTS_PER_THREAD // joints, 1)):
            rows = slice(start, start + size)
            ground = terrain if len(terrain.period) == 1 else [np.asarray(a)[rows] for a in terrain]
            own = [np.asarray(array)[rows] for array in bodies]
            blocks.append(_Block([*own, *ground], shared, [output[rows] for output in outputs]))
            if sum(block.joints for block in blocks) >= JOINTS_PER_THREAD * threads:
                _race_blocks(blocks, threads)
                blocks = []
    _race_blocks(blocks, threads)
    dtypes = (jax.dtypes.canonicalize_dtype(bodies.position.dtype) for bodies, _ in buckets)
    return [
        Result(*(a if a.dtype == bool else a.astype(dtype, copy=False) for a in outputs))
        for outputs, dtype in zip(results, dtypes, strict=True)
    ]


class _Block:
    """Some rows of a bucket, as the kernel takes them. It keeps alive the arrays it points to."""

    def __init__(
        self, given: Sequence[Array], shared: Sequence[np.ndarray], outputs: Sequence[np.ndarray]
    ) -> None:
        dtypes = [np.float32, np.bool, np.int32, *[np.float32] * 5]
        self._arrays: list[np.ndarray] = list(map(np.ascontiguousarray, given, dtypes))
        position, mask, ends, amplitude, phase, perturbation, table, period = self._arrays
        wave, change, scalars = shared
        displacement, fits, energy, airborne, final, trajectory = (a.ctypes.data for a in outputs)
        inputs = position, perturbation, amplitude, phase, table, period, wave, change, mask, ends
        self.joints = mask.size
        self.inputs = _Inputs(
            (*mask.shape, ends.shape[1], *table.shape[:2], len(wave)),
            tuple(array.ctypes.data for array in (*inputs, scalars)),
            (displacement, energy, airborne, final, trajectory if outputs[-1].size else None, fits),
        )


def _race_blocks(blocks: Sequence[_Block], threads: int) -> None:
    library = _library()
    assert library
    inputs = (_Inputs * len(blocks))(*(block.inputs for block in blocks))
    library.SodaraceRaceBuckets(inputs, len(blocks), threads)


@functools.lru_cache(maxsize=4, typed=True)
def _host_operands(time_grid: TimeGrid, x64: bool, *constants: float) -> list[np.ndarray]:
    """`shared_operands` in numpy. Their rounding depends on whether `x64` is on."""
    operands = shared_operands(Constants(*constants), time_grid)
    return [np.array(array, np.float32, order="C") for array in operands]


def _outputs(
    bodies: Bodies, terrain: Terrain, time_grid: TimeGrid
) -> list[tuple[tuple[int, ...], type]]:
    """The shape and type of each field of the kernel's `Result`."""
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
    per_walker = (walkers,), np.float32
    return [
        per_walker,
        ((walkers,), np.bool),
        per_walker,
        per_walker,
        (points, np.float32),
        ((walkers, frames, joints, 2), np.float32),
    ]


def _single_precision(array: Array) -> Array:
    return array.astype(jnp.float32) if jnp.issubdtype(array.dtype, jnp.floating) else array
