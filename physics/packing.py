"""Sorts walkers into buckets by size and pads them to their bucket's shape."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from physics.constants import MAX_LINKS_PER_JOINT
from physics.walkers import WalkerArrays, read_walker

Array = jax.Array | np.ndarray


class Bodies(NamedTuple):
    """Walkers padded to one shape. A padding link joins joint 0 to itself."""

    position: Array  # [walkers, joints, 2]
    joint_mask: Array  # [walkers, joints], False on padding
    ends: Array  # [walkers, links, 2], indices into joints
    amplitude: Array  # [walkers, links], a length
    phase: Array  # [walkers, links], in radians
    perturbation: Array  # [walkers, joints, 2], moves the start but not the rest lengths


class Parameters(NamedTuple):
    """What a gradient can be taken for. Walkers, joints and links are in their given order."""

    position: jax.Array  # [walkers, joints, 2], padded with zeros
    amplitude: jax.Array  # [walkers, links]
    phase: jax.Array  # [walkers, links]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Batch:
    """Packed walkers. A pytree, so it passes through `jax.jit`."""

    buckets: tuple[Bodies, ...]
    slot: Array  # [walkers], each walker's row once the buckets are laid end to end

    def __len__(self) -> int:
        return len(self.slot)

    def members(self, xp: ModuleType) -> list[Array]:
        """For each bucket, the indices of its walkers."""
        ends = np.cumsum([len(bodies.position) for bodies in self.buckets], dtype=int)
        return xp.split(xp.argsort(self.slot), ends)[:-1]

    @property
    def parameters(self) -> Parameters:
        def gather(name: str) -> jax.Array:
            parts = [getattr(bodies, name) for bodies in self.buckets] or [np.zeros((0, 0))]
            width = max(part.shape[1] for part in parts)
            padding = [(0, 0)] * (parts[0].ndim - 2)
            padded = [jnp.pad(p, [(0, 0), (0, width - p.shape[1]), *padding]) for p in parts]
            return jnp.concatenate(padded)[self.slot]

        return Parameters(*map(gather, Parameters._fields))

    def with_parameters(self, parameters: Parameters) -> "Batch":
        """The same walkers, with other positions, amplitudes and phases."""
        for name, given, own in zip(
            Parameters._fields,
            parameters,
            jax.eval_shape(lambda b: b.parameters, self),
            strict=True,
        ):
            if jnp.shape(given) != own.shape:
                raise ValueError(
                    f"{name} must have the padded shape {own.shape}, not {jnp.shape(given)}"
                )
        buckets = []
        for bodies, members in zip(self.buckets, self.members(jnp), strict=True):
            new: dict[str, Any] = {
                name: (1.0 * jnp.asarray(array))[members, : getattr(bodies, name).shape[1]]
                for name, array in parameters._asdict().items()
            }
            buckets.append(bodies._replace(**new))
        return Batch(tuple(buckets), self.slot)


def pack(walkers: Iterable[Mapping[str, Any]]) -> Batch:
    """Pack walkers of any sizes for `simulate`. Raises ValueError naming a bad walker."""
    if isinstance(walkers, Mapping):
        raise ValueError("pack takes a list of walkers; put a single walker in a list")
    checked = []
    for index, data in enumerate(walkers):
        try:
            checked.append(read_walker(data))
        except ValueError as error:
            raise ValueError(f"walker {index}: {error}") from None

    members = defaultdict(list)
    for index, walker in enumerate(checked):
        members[bucket_shape(len(walker.joints), len(walker.ends))].append(index)
    shapes = sorted(members)
    buckets = tuple(_pad([checked[i] for i in members[shape]], *shape) for shape in shapes)
    order = [index for shape in shapes for index in members[shape]]
    return Batch(buckets, np.argsort(order).astype(np.int32))


def bucket_shape(joints: int, links: int) -> tuple[int, int]:
    """The padded (joints, links). It depends on the walker alone, never on its batch."""
    padded = max(8, 1 << (joints - 1).bit_length())
    per_joint = next(n for n in (1, 2, 3, MAX_LINKS_PER_JOINT // 2) if links <= n * padded)
    return padded, per_joint * padded


def _pad(walkers: list[WalkerArrays], joints: int, links: int) -> Bodies:
    positions, ends, amplitudes, phases = zip(*walkers, strict=True)
    joint_counts, link_counts = np.array([(len(w.joints), len(w.ends)) for w in walkers]).T
    joint_mask = np.arange(joints) < joint_counts[:, None]
    link_mask = np.arange(links) < link_counts[:, None]

    def spread(values: np.ndarray, mask: np.ndarray, dtype: type) -> np.ndarray:
        padded: np.ndarray = np.zeros(mask.shape + values.shape[1:], dtype)
        padded[mask] = values
        return padded

    # Centre in float64, so that where a walker was drawn costs no float32 precision.
    drawn = np.concatenate(positions)
    centres = np.add.reduceat(drawn, joint_counts.cumsum() - joint_counts) / joint_counts[:, None]
    position = spread(drawn - centres.repeat(joint_counts, axis=0), joint_mask, np.float32)
    return Bodies(
        position=position,
        joint_mask=joint_mask,
        ends=spread(np.concatenate(ends), link_mask, np.int32),
        amplitude=spread(np.concatenate(amplitudes), link_mask, np.float32),
        phase=spread(np.concatenate(phases) % (2 * np.pi), link_mask, np.float32),
        perturbation=np.zeros_like(position),
    )
