"""Races one bucket on the machine at hand: picks the engine, cuts chunks, shards over devices."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from physics import dynamics, native
from physics.constants import Constants
from physics.dynamics import Clock, Result
from physics.machine import cores
from physics.packing import Bodies
from physics.springs import Dense, Layout, Sparse
from physics.terrains import SIZES, Terrain

ENGINES = ("auto", "native", "sparse", "dense")
# The joints (or, if dense, pairs) that are stepped together: on a CPU they should stay in cache,
# on an accelerator fill it.
CPU_CHUNK: dict[type[Layout], int] = {Sparse: 512, Dense: 4096}
ACCELERATOR_CHUNK: dict[type[Layout], int] = {Sparse: 1 << 19, Dense: 1 << 22}
NATIVE_BLOCK_JOINTS, RECORDED_BLOCK_JOINTS = 16_384, 512


class Plan(NamedTuple):
    """Everything static about a call."""

    engine: str
    clock: Clock
    devices: tuple[Any, ...]

    @property
    def platform(self) -> str:
        return self.devices[0].platform


def choose(engine: str, platform: str) -> str:
    """The engine that runs on this platform."""
    if engine not in ENGINES:
        raise ValueError(f"unknown engine {engine!r}; choose from: {', '.join(ENGINES)}")
    if engine in ("auto", "native") and platform == "cpu" and native.is_available():
        return "native"
    if engine == "native":
        raise ValueError("the native engine needs a CPU device and a C++ compiler")
    return engine if engine != "auto" else "dense" if platform == "tpu" else "sparse"


@partial(jax.jit, static_argnames="plan")  # So that a vmap outside any jit compiles only once.
def run_traced(bodies: Bodies, terrain: Terrain, constants: Constants, plan: Plan) -> Result:
    """Inside the caller's jit, which may be lowered for a platform other than this machine's."""

    def on(platform: str, engine: str) -> Any:
        return partial(_race, plan=plan._replace(engine=engine), on_cpu=platform == "cpu")

    inputs = jax.tree.map(jnp.asarray, (bodies, terrain, constants))
    if plan.engine != "auto":
        return on(plan.platform, plan.engine)(*inputs)
    on_cpu = choose("auto", "cpu") if plan.platform == "cpu" else "sparse"
    return jax.lax.platform_dependent(
        *inputs, cpu=on("cpu", on_cpu), tpu=on("tpu", "dense"), default=on("gpu", "sparse")
    )


def run_eagerly(bodies: Bodies, terrain: Terrain, constants: Constants, plan: Plan) -> Result:
    """In blocks of a fixed size, so that a bucket compiles once and memory stays bounded."""
    plan = plan._replace(engine=choose(plan.engine, plan.platform))
    bodies, terrain = jax.device_get((bodies, terrain))
    walkers = len(bodies.position)
    size = _block_size(walkers, bodies.position.shape[1], plan)
    if len(terrain.period) > 1:  # Each row of a block then holds a table, which may be long.
        size = max(size * SIZES[0] // terrain.table.shape[1], len(plan.devices))
    x64 = jax.config.read("jax_enable_x64")  # Another thread would not see the caller's context.

    def run(start: int) -> Result:
        block = _map_walkers(lambda a: _pad(a[start : start + size], size, np), bodies, terrain)
        with jax.default_device(plan.devices[0]), jax.enable_x64(x64):
            result = race_block(*block, constants, plan, plan.platform == "cpu")
        return jax.tree.map(lambda array: np.asarray(array)[: walkers - start], result)

    # XLA steps a chunk on one core, so on a lone CPU device the blocks go side by side.
    side_by_side = plan.platform == "cpu" and plan.engine != "native" and len(plan.devices) == 1
    pool = ThreadPoolExecutor(cores() if side_by_side else 1)
    try:
        blocks = list(pool.map(run, range(0, walkers, size)))
    finally:
        pool.shutdown(cancel_futures=True)
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *blocks)


def _block_size(walkers: int, joints: int, plan: Plan) -> int:
    if plan.engine == "native":  # It skips padding, so a large block costs little.
        return (RECORDED_BLOCK_JOINTS if plan.clock.record else NATIVE_BLOCK_JOINTS) // joints
    size = _chunk_size(_layout(plan), joints, plan.platform == "cpu")
    while plan.platform != "cpu" and size // 16 * len(plan.devices) >= walkers:
        size //= 16  # An accelerator's chunk is vast; a small batch gets one of a few smaller ones.
    return size * len(plan.devices)


def _race(
    bodies: Bodies, terrain: Terrain, constants: Constants, plan: Plan, on_cpu: bool
) -> Result:
    if plan.engine == "native":
        threads = math.ceil(cores() / len(plan.devices))
        race = partial(_race_natively, clock=plan.clock, threads=threads)
    else:
        race = partial(_race_in_chunks, clock=plan.clock, layout=_layout(plan), on_cpu=on_cpu)
    # A caller who has a mesh in force does their own sharding.
    if len(plan.devices) == 1 or not jax.sharding.get_abstract_mesh().empty:
        return race(bodies, terrain, constants)
    walkers, shared, split = len(bodies.position), PartitionSpec(), PartitionSpec("walkers")
    size = math.ceil(walkers / len(plan.devices)) * len(plan.devices)
    result = jax.shard_map(
        race,
        mesh=Mesh(np.array(plan.devices), ("walkers",)),
        in_specs=(split, shared if len(terrain.period) == 1 else split, shared),
        out_specs=split,
        check_vma=False,
    )(*_map_walkers(lambda a: _pad(a, size, jnp), bodies, terrain), constants)
    return Result(*(array[:walkers] for array in result))


race_block = jax.jit(_race, static_argnums=(3, 4))


def _race_in_chunks(
    bodies: Bodies,
    terrain: Terrain,
    constants: Constants,
    clock: Clock,
    layout: type[Layout],
    on_cpu: bool,
) -> Result:
    walkers, joints = bodies.joint_mask.shape
    chunks = math.ceil(walkers / _chunk_size(layout, joints, on_cpu))
    size = math.ceil(walkers / chunks)
    bodies, terrain = _map_walkers(lambda a: _pad(a, chunks * size, jnp), bodies, terrain)

    @jax.checkpoint  # A gradient then keeps the steps of one chunk at a time.
    def race(start: jax.Array) -> Result:
        chunk = _map_walkers(
            lambda a: jax.lax.dynamic_slice_in_dim(a, start, size), bodies, terrain
        )
        return dynamics.race(*chunk, constants, clock, layout)

    results = jax.lax.map(race, size * jnp.arange(chunks))
    return Result(*(a.reshape(chunks * size, *a.shape[2:])[:walkers] for a in results))


@partial(jax.custom_jvp, nondiff_argnums=(3, 4))
def _race_natively(
    bodies: Bodies, terrain: Terrain, constants: Constants, clock: Clock, threads: int
) -> Result:
    displacement, fits, path = native.race(bodies, terrain, constants, clock, threads)
    return Result(
        displacement.astype(bodies.position.dtype), fits, path.astype(bodies.position.dtype)
    )


@_race_natively.defjvp
def _differentiate_in_jax(
    clock: Clock, threads: int, inputs: Any, tangents: Any
) -> tuple[Result, Result]:
    return jax.jvp(
        partial(_race_in_chunks, clock=clock, layout=Sparse, on_cpu=True), inputs, tangents
    )


def _layout(plan: Plan) -> type[Layout]:
    return Dense if plan.engine == "dense" else Sparse


def _chunk_size(layout: type[Layout], joints: int, on_cpu: bool) -> int:
    budget = (CPU_CHUNK if on_cpu else ACCELERATOR_CHUNK)[layout]
    return max(1, budget // (joints * joints if layout is Dense else joints))


def _map_walkers(change: Any, bodies: Bodies, terrain: Terrain) -> tuple[Bodies, Terrain]:
    """Change every array that has a row for each walker. A shared terrain has not."""
    shared = len(terrain.period) == 1
    return jax.tree.map(change, bodies), terrain if shared else jax.tree.map(change, terrain)


def _pad(array: Any, rows: int, xp: ModuleType) -> Any:
    """A row of zeros is a walker without joints."""
    if len(array) == rows:
        return array
    return xp.concatenate([array, xp.zeros((rows - len(array), *array.shape[1:]), array.dtype)])
