"""Runs trees of prompts through the model, and keeps their caches side by side."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import ArrayLike

from elmjax.lm.architecture import Architecture
from elmjax.lm.attention import KV, Place
from elmjax.lm.mesh import by_rows, split
from elmjax.lm.transformer import Transformer
from elmjax.lm.tree import Tree, padded

PIECE = 512  # Larger trees go through in pieces, to bound the attention scores.


def round_up(size: int, least: int) -> int:
    """To `least` times 1, 2, 3, 4, 6, 8, 12 and so on: every distinct shape is compiled."""
    units = max(-(-size // least), 1)
    step = 1 << max((units - 1).bit_length() - 2, 0)
    return least * step * -(-units // step)


def prefill(
    model: Transformer, trees: Sequence[Tree], vectors: ArrayLike | None
) -> tuple[list[KV], list[np.ndarray]]:
    """The caches of all the trees, [trees or more, ...], and each tree's [nodes, width] features.

    Each device takes one tree at a time, so that a large tree pads no small one.
    """
    at_once = model.mesh.shape["data"]
    largest = max(len(tree.tokens) for tree in trees)
    caches = empty_cache(model.shape, model.mesh, round_up(len(trees), at_once), _slots(largest))
    features: list[np.ndarray] = []
    for first in range(0, len(trees), at_once):
        group = list(trees[first : first + at_once])
        size = max(len(tree.tokens) for tree in group)
        batch = padded(group + group[-1:] * (at_once - len(group)), _slots(size))
        cache = empty_cache(model.shape, model.mesh, *batch.tokens.shape) if size > PIECE else None
        pieces = []
        for start in range(0, size, PIECE):
            piece = slice(start, min(start + PIECE, size + -size % 64))
            reach = batch.reach if cache else batch.reach[:, piece]
            place = Place(batch.positions[:, piece], start, reach)
            tokens, place = by_rows(model.mesh, (batch.tokens[:, piece], place))
            made, cache = model(tokens, place, cache, vectors=vectors)
            pieces.append(made)
        caches = _insert(caches, cache, first)
        features += list(np.concatenate(pieces, axis=1))
    return caches, features


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def empty_cache(shape: Architecture, mesh: Mesh, batch: int, slots: int) -> list[KV]:
    zeros = jnp.zeros((batch, shape.kv_heads, slots, shape.head_size), shape.dtype)
    zeros = jax.lax.with_sharding_constraint(zeros, split(mesh, zeros.shape, 0, "data"))
    return [KV(zeros, zeros) for _ in range(shape.layers)]


def _slots(nodes: int) -> int:
    return round_up(nodes, 128)


@partial(jax.jit, donate_argnums=0)
def _insert(caches: list[KV], cache: list[KV], row: int) -> list[KV]:
    write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=row, axis=0)
    return jax.tree.map(write, caches, cache)
