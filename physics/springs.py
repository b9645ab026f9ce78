"""Spring forces, in three layouts. All give [joints, walkers] forces from the same law."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp

from physics.constants import MAX_LINKS_PER_JOINT, Constants
from physics.contact import Motion
from physics.packing import Array

EPSILON = 1e-12  # Added to squared lengths: a link of length 0 has no direction and no force.
UNCHECKED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def spring_rates(constants: Constants) -> tuple[float, float]:
    """Stiffness and damping. Two unit masses on a spring swing as one mass of 1/2."""
    omega = 2 * jnp.pi * constants.spring_frequency
    return omega**2 / 2, constants.damping_ratio * omega


def spring_law(
    gap: Sequence[jax.Array] | jax.Array, target: jax.Array, constants: Constants
) -> tuple[jax.Array, jax.Array]:
    """Hooke's law, with damping along the link. Gives the tension over the length, and the length.

    `gap` is the (x, y, u, v) of one end minus that of the other.
    """
    (dx, dy, du, dv), (stiffness, damping) = gap, spring_rates(constants)
    square = dx * dx + dy * dy + EPSILON
    length = jnp.sqrt(square)
    stretch = damping * (dx * du + dy * dv) - stiffness * target * length
    return stiffness + stretch / square, length


@dataclass(frozen=True)
class Sparse:
    """For a CPU: all the walkers' links end to end, with a gather and a scatter for each end."""

    gathers: ClassVar = True  # May the step gather from the terrain's table too?
    branches: ClassVar = True  # Is it cheap for the step to test whether work can be skipped?

    first: jax.Array  # [walkers * links], indices into the flattened [joints, walkers]
    second: jax.Array

    @classmethod
    def of(cls, ends: Array, joints: int) -> Self:
        walkers = len(ends)
        flat = jnp.asarray(ends) * walkers + jnp.arange(walkers, dtype=jnp.int32)[:, None, None]
        return cls(*flat.reshape(-1, 2).T)

    def arrange(self, values: jax.Array) -> jax.Array:
        """From [walkers, links] to this layout."""
        return values.ravel()

    def total(self, values: jax.Array, walkers: int) -> jax.Array:
        """From this layout to [walkers], summed over links."""
        return values.reshape(walkers, -1).sum(axis=1)

    def forces(
        self, target: jax.Array, motion: Motion, constants: Constants
    ) -> tuple[jax.Array, ...]:
        """The x and y forces on the joints, and the lengths of the links in this layout."""
        state = jnp.stack(motion[:4], axis=-1).reshape(-1, 4)
        gap = state.at[self.second].get(**UNCHECKED) - state.at[self.first].get(**UNCHECKED)
        tension, length = spring_law(gap.T, target, constants)
        total = self._add_up(gap[:, :2] * tension[:, None], len(state))
        return *jnp.unstack(total.reshape(*motion.x.shape, 2), axis=-1), length

    def _add_up(self, force: jax.Array, joints: int) -> jax.Array:
        total = jnp.zeros((joints, 2), force.dtype).at[self.first].add(force, **UNCHECKED)
        return total.at[self.second].subtract(force, **UNCHECKED)


@dataclass(frozen=True)
class Ordered(Sparse):
    """For a GPU, whose scatter adds in any order: each joint gathers the forces of its links."""

    branches: ClassVar = False  # The host would have to wait for the GPU in each step.

    # [MAX_LINKS_PER_JOINT, joints * walkers], indices into the forces on all the first ends, then
    # those on all the second ends, and then one force of 0.
    incident: jax.Array

    @classmethod
    def of(cls, ends: Array, joints: int) -> Self:
        links, every_joint = Sparse.of(ends, joints), jnp.arange(joints * len(ends))
        is_link = jnp.tile(links.first != links.second, 2)
        joint = jnp.where(is_link, jnp.concatenate([links.first, links.second]), -1)
        order = jnp.argsort(joint, stable=True)
        begin, end = (jnp.searchsorted(joint[order], every_joint, s) for s in ("left", "right"))
        place = begin + jnp.arange(MAX_LINKS_PER_JOINT)[:, None]
        return cls(links.first, links.second, jnp.where(place < end, order[place], len(is_link)))

    def _add_up(self, force: jax.Array, joints: int) -> jax.Array:
        by_end = jnp.concatenate([force, -force, jnp.zeros((1, 2), force.dtype)])
        first, *others = (by_end.at[index].get(**UNCHECKED) for index in self.incident)
        return sum(others, first)


@dataclass(frozen=True)
class Dense:
    """For a TPU: every pair of joints, with walkers on the last axis, and no gather or scatter."""

    gathers: ClassVar = False
    branches: ClassVar = True

    ends: jax.Array  # [walkers, links, 2, joints], one-hot
    linked: jax.Array  # [joints, joints, walkers]

    @classmethod
    def of(cls, ends: Array, joints: int) -> Self:
        one_hot = jax.nn.one_hot(ends, joints, dtype=jnp.float32)
        return cls(one_hot, _by_pair(one_hot, jnp.ones(ends.shape[:2], jnp.float32)) > 0)

    def arrange(self, values: jax.Array) -> jax.Array:
        return _by_pair(self.ends, values)

    def total(self, values: jax.Array, walkers: int) -> jax.Array:
        return values.sum(axis=(0, 1)) / 2  # Each link is there twice.

    def forces(
        self, target: jax.Array, motion: Motion, constants: Constants
    ) -> tuple[jax.Array, ...]:
        gap = [array[:, None] - array[None] for array in motion[:4]]
        tension, length = spring_law(gap, target, constants)
        tension = jnp.where(self.linked, tension, 0)
        return (tension * gap[0]).sum(axis=0), (tension * gap[1]).sum(axis=0), length


def _by_pair(ends: jax.Array, values: jax.Array) -> jax.Array:
    first, second = ends[:, :, 0] * values[..., None], ends[:, :, 1]
    pairs = jnp.einsum("wli,wlj->ijw", first, second, precision=jax.lax.Precision.HIGHEST)
    return pairs + pairs.swapaxes(0, 1)


Layout = Sparse | Dense


def layout_for(platform: str) -> type[Layout]:
    return Sparse if platform == "cpu" else Dense if platform == "tpu" else Ordered
