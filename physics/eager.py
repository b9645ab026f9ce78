"""Races outside any jit: in blocks of a fixed size, so that a bucket compiles once and memory
stays bounded.

Accelerators share each block. CPU devices take blocks of their own, and never wait for each other;
and since XLA steps a chunk on one core, a device races one for each of its cores.
"""

import math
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

NATIVE_BLOCK_JOINTS, RECORDED_BLOCK_JOINTS = 16_384, 512


class Block(NamedTuple):
    rows: range  # Of its bucket.
    size: int  # With padding.


def run_eagerly(
    buckets: Sequence[tuple[Bodies, Terrain]], constants: Constants, plan: Plan
) -> list[Result]:
    workers, free = _workers(plan), SimpleQueue[Plan]()
    for worker in workers:
        free.put(worker)
    x64 = jax.config.read("jax_enable_x64")  # Another thread would not see the caller's context.
    is_native, time_grid = workers[0].engine == "native", plan.time_grid
    with jax.default_device(plan.devices[0]):
        shared = jax.device_get(native.shared_operands(constants, time_grid)) if is_native else ()

    def run(bucket: tuple[Bodies, Terrain], block: Block) -> Result:
        rows, worker = slice(block.rows.start, block.rows.stop), free.get()
        try:
            padded = map_walkers(lambda array: pad(array[rows], block.size, np), *bucket)
            with jax.default_device(worker.devices[0]), jax.enable_x64(x64):
                if is_native:
                    result = native.race(*padded, shared, time_grid, worker.threads)
                else:
                    result = engines.race_block(*padded, constants, worker, plan.platform == "cpu")
            return jax.tree.map(lambda array: np.asarray(array)[: len(block.rows)], result)
        finally:
            free.put(worker)

    pool = ThreadPoolExecutor(len(workers))
    try:
        begun = [
            [pool.submit(run, bucket, block) for block in _blocks(bucket[0], bucket[1], workers)]
            for bucket in jax.device_get(list(buckets))
        ]
        ended = [[block.result() for block in blocks] for blocks in begun]
    finally:
        pool.shutdown(cancel_futures=True)
    return [jax.tree.map(lambda *arrays: np.concatenate(arrays), *blocks) for blocks in ended]


def _workers(plan: Plan) -> list[Plan]:
    """A plan for each block that can run at the same time."""
    plan = plan._replace(engine=engines.choose(plan.engine, plan.platform))
    if plan.platform != "cpu":
        return [plan]
    workers = [plan._replace(devices=(device,)) for device in plan.devices]
    return workers if plan.engine == "native" else workers * plan.threads


def _blocks(bodies: Bodies, terrain: Terrain, workers: list[Plan]) -> Iterator[Block]:
    (walkers, joints), plan = bodies.joint_mask.shape, workers[0]
    size = _block_size(walkers, joints, plan)
    if len(terrain.period) > 1:  # Each row of a block then holds a table, which may be long.
        size = max(size * SIZES[0] // terrain.table.shape[1], len(plan.devices))
    rows = min(size, math.ceil(walkers / len(workers))) if plan.engine == "native" else size
    return (Block(range(walkers)[start : start + rows], size) for start in range(0, walkers, rows))


def _block_size(walkers: int, joints: int, plan: Plan) -> int:
    if plan.engine == "native":  # It skips padding, so a large block costs little.
        return (RECORDED_BLOCK_JOINTS if plan.time_grid.record else NATIVE_BLOCK_JOINTS) // joints
    size = engines.chunk_size(plan.layout, joints, plan.platform == "cpu")
    while plan.platform != "cpu" and size // 16 * len(plan.devices) >= walkers:
        size //= 16  # An accelerator's chunk is vast; a small batch gets one of a few smaller ones.
    return size * len(plan.devices)
