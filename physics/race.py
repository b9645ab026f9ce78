"""Races a whole batch: cuts each bucket into chunks and spreads them over the cores."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from numbers import Real
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from physics import dynamics
from physics.constants import Constants
from physics.packing import Batch, Bodies
from physics.terrains import Terrain

# Joints in one chunk: on a CPU it should stay in cache, on an accelerator fill the device.
CPU_CHUNK_JOINTS = 256
ACCELERATOR_CHUNK_JOINTS = 65_536

Kernel = Callable[[Bodies], Any]


class Race(NamedTuple):
    """Results, in the order in which the walkers were packed."""

    distance: jax.Array  # [walkers], how far the centre of mass ends from its start, in x
    displacement: jax.Array  # [walkers], the same with its sign
    trajectory: jax.Array | None  # [walkers, steps + 1, joints, 2]; a walker's own joints first


def simulate(
    batch: Batch,
    terrain: Terrain,
    seconds: float = 10.0,
    *,
    steps_per_second: int = 120,
    constants: Constants = Constants(),  # noqa: B008
    record: bool = False,
) -> Race:
    """Race every walker from rest. Works under `jax.jit`, with `seconds` a plain number."""
    if not isinstance(batch, Batch):
        raise TypeError("simulate takes a batch: call physics.pack(walkers) first")
    if not isinstance(terrain, Terrain):
        raise TypeError("simulate takes a terrain, such as physics.terrain('flat')")
    if not (isinstance(seconds, Real) and 0 <= seconds < math.inf):
        raise ValueError(f"seconds must be a plain number (static under jit), 0 or more: {seconds}")
    if not (isinstance(steps_per_second, Real) and 0 < steps_per_second < math.inf):
        raise ValueError(f"steps_per_second must be a plain number above 0: {steps_per_second}")
    steps = round(seconds * steps_per_second)
    if not batch.buckets:
        empty = jnp.zeros(0, jnp.float32)
        return Race(empty, empty, jnp.zeros((0, steps + 1, 0, 2)) if record else None)

    kernel = partial(
        dynamics.race,
        terrain=terrain,
        constants=constants,
        steps=steps,
        dt=1 / steps_per_second,
        record=record,
    )
    xp, run = (jnp, _run_traced) if _is_traced(batch, terrain, constants) else (np, _run_eagerly)
    displacements, paths = zip(*run(kernel, batch.buckets), strict=True)
    displacement = xp.concatenate(displacements)[batch.slot]
    trajectory = _join_paths(paths, xp)[batch.slot] if record else None
    return jax.device_put(Race(abs(displacement), displacement, trajectory))


def _is_traced(*inputs: Any) -> bool:
    # The fresh array reveals a jit that holds all the inputs as constants.
    leaves = [jnp.zeros(()), *jax.tree.leaves(inputs)]
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


def _run_eagerly(kernel: Kernel, buckets: tuple[Bodies, ...]) -> list[Any]:
    """One call for each chunk, so a bucket compiles once however many walkers it holds."""
    pool = ThreadPoolExecutor(_cores())
    try:
        jobs = [
            [
                pool.submit(lambda chunk: jax.device_get(kernel(chunk)), Bodies(*chunk))
                for chunk in zip(*_chunk(jax.device_get(bodies), np), strict=True)
            ]
            for bodies in buckets
        ]
        return [
            _unchunk([job.result() for job in chunks], len(bodies.position), np)
            for chunks, bodies in zip(jobs, buckets, strict=True)
        ]
    finally:
        pool.shutdown(cancel_futures=True)


def _run_traced(kernel: Kernel, buckets: tuple[Bodies, ...]) -> list[Any]:
    """One loop over each bucket's chunks."""
    results = []
    for bodies in buckets:
        chunks = jax.lax.map(kernel, _chunk(bodies, jnp))
        rows = jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2), chunks)
        results.append(_unchunk([rows], len(bodies.position), jnp))
    return results


def _cores() -> int:
    if jax.default_backend() != "cpu":
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _chunk(bodies: Bodies, xp: ModuleType) -> Bodies:
    """[walkers, ...] to [chunks, walkers in a chunk, ...], filled up with empty walkers."""
    walkers, joints = bodies.joint_mask.shape
    on_cpu = jax.default_backend() == "cpu"
    size = max(1, (CPU_CHUNK_JOINTS if on_cpu else ACCELERATOR_CHUNK_JOINTS) // joints)

    def cut(array: Any) -> Any:
        filler = xp.zeros((-walkers % size, *array.shape[1:]), array.dtype)
        return xp.concatenate([array, filler]).reshape(-1, size, *array.shape[1:])

    return jax.tree.map(cut, bodies)


def _unchunk(parts: list[Any], walkers: int, xp: ModuleType) -> Any:
    return jax.tree.map(lambda *arrays: xp.concatenate(arrays)[:walkers], *parts)


def _join_paths(paths: tuple[Any, ...], xp: ModuleType) -> Any:
    joints = max(path.shape[2] for path in paths)
    return xp.concatenate(
        [xp.pad(path, [(0, 0), (0, 0), (0, joints - path.shape[2]), (0, 0)]) for path in paths]
    )
