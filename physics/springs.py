"""Spring forces, in two layouts. Both give [joints, walkers] forces from the same law."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from physics.constants import Constants
from physics.contact import Motion
from physics.packing import Array

EPSILON = 1e-12  # Added to squared lengths: a link of length 0 has no direction and no force.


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
    inverse = jax.lax.rsqrt(dx * dx + dy * dy + EPSILON)
    tension = stiffness + inverse * (damping * (dx * du + dy * dv) * inverse - stiffness * target)
    # Without the addition, XLA would rewrite this as a second square root, which is slower.
    return tension, 1 / (inverse + 1e-30)


class Sparse(NamedTuple):
    """All the walkers' links end to end: one gather and one scatter, whatever the wiring."""

    first: jax.Array  # [walkers * links], indices into the flattened [joints, walkers]
    second: jax.Array

    @classmethod
    def of(cls, ends: Array, joints: int) -> "Sparse":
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
        unchecked: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
        state = jnp.stack(motion[:4], axis=-1).reshape(-1, 4)
        gap = state.at[self.second].get(**unchecked) - state.at[self.first].get(**unchecked)
        tension, length = spring_law(gap.T, target, constants)
        force = gap[:, :2] * tension[:, None]
        total = jnp.zeros_like(state[:, :2]).at[self.first].add(force, **unchecked)
        total = total.at[self.second].subtract(force, **unchecked)
        return *jnp.unstack(total.reshape(*motion.x.shape, 2), axis=-1), length


class Dense(NamedTuple):
    """Every pair of joints, with walkers on the last axis. No scatter, which is slow on a TPU."""

    ends: jax.Array  # [walkers, links, 2, joints], one-hot
    linked: jax.Array  # [joints, joints, walkers]

    @classmethod
    def of(cls, ends: Array, joints: int) -> "Dense":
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
        tension = jnp.where(self.linked, spring_law(gap, target, constants)[0], 0)
        # Measured anew, from the other end: storing the law's lengths costs more than this.
        dx, dy = (array[None] - array[:, None] for array in motion[:2])
        length = jnp.sqrt(dx * dx + dy * dy + EPSILON)
        return (tension * gap[0]).sum(axis=0), (tension * gap[1]).sum(axis=0), length


def _by_pair(ends: jax.Array, values: jax.Array) -> jax.Array:
    first, second = ends[:, :, 0] * values[..., None], ends[:, :, 1]
    pairs = jnp.einsum("wli,wlj->ijw", first, second, precision=jax.lax.Precision.HIGHEST)
    return pairs + pairs.swapaxes(0, 1)


Layout = Sparse | Dense
