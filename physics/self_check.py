"""A short race of a few walkers, by which a kernel shows that it agrees with plain JAX."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from physics import dynamics, native
from physics.constants import STEPS_PER_SECOND, Constants
from physics.dynamics import Result, TimeGrid
from physics.packing import Bodies
from physics.springs import Ordered
from physics.terrains import stack_terrains

# Short, so that two roundings of one race have no time to part.
TIME_GRID = TimeGrid(STEPS_PER_SECOND // 2, 1 / STEPS_PER_SECOND, record=False)
TERRAINS = ("flat", "bumpy:wavelength=6,height=1", "left-wall:distance=3,height=1", "tunnel")
# Joints, and links for each: walkers that share a warp, fill one and need two.
SHAPES = ((8, 1), (16, 2), (32, 3), (16, 4), (64, 5))
# The largest difference, and what it may grow by for each unit of the value.
TOLERANCES = {
    "fits": (0, 0),
    "final": (0.01, 0),
    "displacement": (0.01, 0),
    "energy": (0.01, 0.01),
    "airborne": (0.05, 0),
}


def disagreement(race: Callable[..., Result], device: Any) -> str | None:
    """What `race`, which is like `cuda.race`, gets wrong on this device, if anything."""
    buckets = [_rings(*shape) for shape in SHAPES]
    terrains, constants = stack_terrains(TERRAINS), Constants()
    with jax.default_device(device):
        shared = native.shared_operands(constants, TIME_GRID)
        found = _join([race(bodies, terrains, shared, TIME_GRID) for bodies in buckets])
        expected = jax.jit(dynamics.race, static_argnums=(3, 4))(
            _join(buckets), _join([terrains] * len(buckets)), constants, TIME_GRID, Ordered
        )
    for name, (absolute, relative) in TOLERANCES.items():
        ours, theirs = (np.asarray(getattr(each, name), float) for each in (found, expected))
        if not np.allclose(ours, theirs, relative, absolute):
            return f"its `{name}` differs from plain JAX's by up to {abs(ours - theirs).max():.3g}"
    return None


def _rings(joints: int, links_per_joint: int) -> Bodies:
    """A ring for each terrain, whose joints are linked to the next few. The last is padding."""
    rng, rows, count = np.random.default_rng(joints), len(TERRAINS), joints - 1
    angle = 2 * np.pi * (np.arange(joints) + rng.uniform(0, 0.5, (rows, joints))) / count
    position = np.stack([np.cos(angle), np.sin(angle)], axis=-1) * joints / 4
    first = np.tile(np.arange(joints), links_per_joint)
    second = (first + np.arange(links_per_joint).repeat(joints) + 1) % count
    ends = np.where(first < count, [first, second], 0).T
    amplitude, phase = (rng.uniform(0, top, (rows, len(ends))) for top in (0.5, 2 * np.pi))
    return Bodies(
        position.astype(np.float32),
        np.tile(np.arange(joints) < count, (rows, 1)),
        np.tile(ends.astype(np.int32), (rows, 1, 1)),
        amplitude.astype(np.float32),
        phase.astype(np.float32),
        np.zeros(position.shape, np.float32),
    )


def _join(trees: list[Any]) -> Any:
    """One tree with the rows of all, padded with zeros to the largest."""

    def join(*arrays: np.ndarray) -> np.ndarray:
        largest = np.max([array.shape for array in arrays], axis=0)
        return np.concatenate([np.pad(a, [(0, n) for n in largest - a.shape]) for a in arrays])

    return jax.tree.map(join, *jax.device_get(trees))
