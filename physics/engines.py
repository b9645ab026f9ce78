"""Races one bucket on the machine at hand: picks the engine, cuts chunks, shards over devices."""

import math
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from physics import cuda, dynamics, native
from physics.constants import Constants
from physics.dynamics import Result, TimeGrid
from physics.packing import Bodies
from physics.springs import Dense, Layout, Ordered, Sparse
from physics.terrains import Terrain

ENGINES = ("auto", "native", "sparse", "dense")
KERNELS = {"cpu": native, "gpu": cuda}
# The joints (or, if dense, pairs) that are stepped together: on a CPU they should stay in cache,
# on an accelerator fill it.
CPU_CHUNK: dict[type[Layout], int] = {Sparse: 1024, Dense: 4096}
ACCELERATOR_CHUNK: dict[type[Layout], int] = {Ordered: 1 << 19, Dense: 1 << 22}
TPU_LANES = 128  # A TPU pads an array's last axis to a multiple of this.


class Plan(NamedTuple):
    """Everything static about a call."""

    engine: str
    time_grid: TimeGrid
    devices: tuple[Any, ...]
    threads: int = 1  # The cores of each, if they are CPU devices.

    @property
    def platform(self) -> str:
        return self.devices[0].platform

    def layout(self, on_cpu: bool) -> type[Layout]:
        return Dense if self.engine == "dense" else Sparse if on_cpu else Ordered


def choose(engine: str, platform: str) -> str:
    """The engine that runs on this platform."""
    if engine not in ENGINES:
        raise ValueError(f"unknown engine {engine!r}; choose from: {', '.join(ENGINES)}")
    if engine in ("auto", "native") and platform in KERNELS and KERNELS[platform].is_available():
        return "native"
    if engine == "native":
        raise ValueError("the native engine needs a CPU or an NVIDIA GPU, and a C++ compiler")
    return engine if engine != "auto" else "dense" if platform == "tpu" else "sparse"


@partial(jax.jit, static_argnames="plan")  # So that a vmap outside any jit compiles only once.
def run_traced(bodies: Bodies, terrain: Terrain, constants: Constants, plan: Plan) -> Result:
    """Inside the caller's jit, which may be lowered for a platform other than this machine's."""

    def on(platform: str, engine: str) -> Any:
        return partial(_race, plan=plan._replace(engine=engine), on_cpu=platform == "cpu")

    inputs = jax.tree.map(jnp.asarray, (bodies, terrain, constants))
    if plan.engine != "auto":
        return on(plan.platform, plan.engine)(*inputs)
    branches = {"cpu": on("cpu", "sparse"), "tpu": on("tpu", "dense")}
    if choose("auto", plan.platform) == "native":  # It is built only for this machine's devices.
        branches["cpu" if plan.platform == "cpu" else "cuda"] = on(plan.platform, "native")
    return jax.lax.platform_dependent(*inputs, **branches, default=on("gpu", "sparse"))


def _race(
    bodies: Bodies, terrain: Terrain, constants: Constants, plan: Plan, on_cpu: bool
) -> Result:
    engine = _race_natively if plan.engine == "native" else _race_in_chunks
    race = partial(engine, plan=plan, on_cpu=on_cpu)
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
    )(*map_walkers(lambda a: pad(a, size, jnp), bodies, terrain), constants)
    return Result(*(array[:walkers] for array in result))


race_block = jax.jit(_race, static_argnums=(3, 4))


def _race_in_chunks(
    bodies: Bodies, terrain: Terrain, constants: Constants, plan: Plan, on_cpu: bool
) -> Result:
    (walkers, joints), layout = bodies.joint_mask.shape, plan.layout(on_cpu)
    chunks = math.ceil(walkers / chunk_size(layout, joints, on_cpu))
    multiple = _lanes(layout, joints, on_cpu)
    size = math.ceil(walkers / chunks / multiple) * multiple
    bodies, terrain = map_walkers(lambda a: pad(a, chunks * size, jnp), bodies, terrain)

    @jax.checkpoint  # A gradient then keeps the steps of one chunk at a time.
    def race(start: jax.Array) -> Result:
        chunk = map_walkers(lambda a: jax.lax.dynamic_slice_in_dim(a, start, size), bodies, terrain)
        return dynamics.race(*chunk, constants, plan.time_grid, layout)

    results = jax.lax.map(race, size * jnp.arange(chunks))
    return Result(*(a.reshape(chunks * size, *a.shape[2:])[:walkers] for a in results))


@partial(jax.custom_jvp, nondiff_argnums=(3, 4))
def _race_natively(
    bodies: Bodies, terrain: Terrain, constants: Constants, plan: Plan, on_cpu: bool
) -> Result:
    operands = bodies, terrain, native.shared_operands(constants, plan.time_grid), plan.time_grid
    return native.race(*operands, plan.threads) if on_cpu else cuda.race(*operands)


@_race_natively.defjvp
def _differentiate_in_jax(
    plan: Plan, on_cpu: bool, inputs: Any, tangents: Any
) -> tuple[Result, Result]:
    return jax.jvp(partial(_race_in_chunks, plan=plan, on_cpu=on_cpu), inputs, tangents)


def chunk_size(layout: type[Layout], joints: int, on_cpu: bool) -> int:
    budget = (CPU_CHUNK if on_cpu else ACCELERATOR_CHUNK)[layout]
    size = budget // (joints * joints if layout is Dense else joints)
    return max(size, _lanes(layout, joints, on_cpu))


def _lanes(layout: type[Layout], joints: int, on_cpu: bool) -> int:
    """A chunk holds a multiple of this many walkers, unless their joints alone fill the lanes."""
    return TPU_LANES if layout is Dense and not on_cpu and joints < TPU_LANES else 1


def map_walkers(change: Any, bodies: Bodies, terrain: Terrain) -> tuple[Bodies, Terrain]:
    """Change every array that has a row for each walker. A shared terrain has not."""
    shared = len(terrain.period) == 1
    return jax.tree.map(change, bodies), terrain if shared else jax.tree.map(change, terrain)


def pad(array: Any, rows: int, xp: ModuleType) -> Any:
    """A row of zeros is a walker without joints."""
    if len(array) == rows:
        return array
    return xp.concatenate([array, xp.zeros((rows - len(array), *array.shape[1:]), array.dtype)])
