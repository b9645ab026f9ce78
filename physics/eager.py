"""Races outside any jit. All engines but the CPU kernel get blocks of a fixed size, so that a
bucket compiles once and memory stays bounded.

Accelerators share each block. CPU devices take blocks of their own, and never wait for each other;
and since XLA steps a chunk on one core, a device races one for each of its cores.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import NamedTuple

import jax
import numpy as np

from physics import engines, native
from physics.constants import Constants
from physics.dynamics import Result
from physics.engines import Plan, map_walkers, pad
from physics.packing import Bodies
from physics.terrains import SIZES, Terrain

RECORDED_POINTS = 1 << 26  # The most in the trajectories of a block, on each accelerator: 512 MiB.


class Block(NamedTuple):
    rows: range  # Of its bucket.
    size: int  # With padding.


def run_eagerly(
    buckets: Sequence[tuple[Bodies, Terrain]], constants: Constants, plan: Plan
) -> list[Result]:
    plan = plan._replace(engine=engines.choose(plan.engine, plan.platform))
    if plan.engine == "native" and plan.platform == "cpu":
        with jax.default_device(plan.devices[0]):
            threads = plan.threads * len(plan.devices)
            return native.race_directly(buckets, constants, plan.time_grid, threads)
    workers, free = _workers(plan), SimpleQueue[Plan]()
    for worker in workers:
        free.put(worker)
    x64 = jax.config.read("jax_enable_x64")  # Another thread would not see the caller's context.

    def run(bucket: tuple[Bodies, Terrain], block: Block) -> Result:
        rows, worker = slice(block.rows.start, block.rows.stop), free.get()
        try:
            padded = map_walkers(lambda array: pad(array[rows], block.size, np), *bucket)
            with jax.default_device(worker.devices[0]), jax.enable_x64(x64):
                result = engines.race_block(*padded, constants, worker, plan.platform == "cpu")
            return jax.tree.map(lambda array: np.asarray(array)[: len(block.rows)], result)
        finally:
            free.put(worker)

    pool = ThreadPoolExecutor(len(workers))
    try:
        begun = [
            [pool.submit(run, bucket, block) for block in _blocks(bucket[0], bucket[1], workers[0])]
            for bucket in jax.device_get(list(buckets))
        ]
        ended = [[block.result() for block in blocks] for blocks in begun]
    finally:
        pool.shutdown(cancel_futures=True)
    return [jax.tree.map(lambda *arrays: np.concatenate(arrays), *blocks) for blocks in ended]


def _workers(plan: Plan) -> list[Plan]:
    """A plan for each block that can run at the same time."""
    if plan.platform != "cpu":
        return [plan]
    return [plan._replace(devices=(device,)) for device in plan.devices] * plan.threads


def _blocks(bodies: Bodies, terrain: Terrain, plan: Plan) -> Iterator[Block]:
    walkers, joints = bodies.joint_mask.shape
    size = _block_size(walkers, joints, plan)
    if len(terrain.period) > 1:  # Each row of a block then holds a table, which may be long.
        size = max(size * SIZES[0] // terrain.table.shape[1], len(plan.devices))
    return (Block(range(walkers)[start : start + size], size) for start in range(0, walkers, size))


def _block_size(walkers: int, joints: int, plan: Plan) -> int:
    on_cpu = plan.platform == "cpu"
    size = engines.chunk_size(plan.layout(on_cpu), joints, on_cpu)
    while not on_cpu and size // 16 * len(plan.devices) >= walkers:
        size //= 16  # An accelerator's chunk is vast; a small batch gets one of a few smaller ones.
    frames = plan.time_grid.steps + 1 if plan.time_grid.record else 0
    while not on_cpu and size > 1 and size * joints * frames > RECORDED_POINTS:
        size //= 2
    return size * len(plan.devices)
