"""Runs trees of prompts through the model, and keeps their caches side by side."""

from collections.abc import Sequence
from functools import partial

import jax
import numpy as np
from jax.sharding import Mesh
from jax.typing import ArrayLike

from elmjax.lm.attention import KV, TokenLayout
from elmjax.lm.kv_cache import empty_cache
from elmjax.lm.mesh import shard_batch
from elmjax.lm.transformer import Transformer
from elmjax.lm.tree import Tree, padded

PREFILL_CHUNK = 512  # Larger trees go through in pieces, to bound the attention scores.


def round_up(size: int, least: int) -> int:
    """To `least` times 1, 2, 3, 4, 6, 8, 12 and so on: every distinct shape is compiled."""
    units = max(-(-size // least), 1)
    step = 1 << max((units - 1).bit_length() - 2, 0)
    return least * step * -(-units // step)


def power_of_two(size: int, least: int) -> int:
    """Up to `least` times one, for a dimension whose shapes multiply with those of others."""
    return least << (max(size - 1, 0) // least).bit_length()


def prefill_shape(mesh: Mesh, trees: int, nodes: int) -> tuple[int, int]:
    """The rows and the slots of the cache of so many trees, if the largest has so many nodes."""
    return power_of_two(trees, mesh.shape["data"]), power_of_two(nodes, 256)


def prefill(
    model: Transformer, trees: Sequence[Tree], vectors: ArrayLike | None
) -> tuple[list[KV], list[np.ndarray]]:
    """The caches of all the trees, [trees or more, ...], and each tree's [nodes, width] features.

    Each device takes one tree at a time, so that a large tree pads no small one.
    """
    at_once = model.mesh.shape["data"]
    largest = max(len(tree.tokens) for tree in trees)
    caches = empty_cache(model.shape, model.mesh, *prefill_shape(model.mesh, len(trees), largest))
    features: list[np.ndarray] = []
    for first in range(0, len(trees), at_once):
        group = list(trees[first : first + at_once])
        size = max(len(tree.tokens) for tree in group)
        batch = padded(group + group[-1:] * (at_once - len(group)), power_of_two(size, 256))
        cache = empty_cache(model.shape, model.mesh, *batch.tokens.shape)
        pieces = []
        for start in range(0, size, PREFILL_CHUNK):
            piece = slice(start, min(start + PREFILL_CHUNK, size + -size % 64))
            layout = TokenLayout(batch.positions[:, piece], start, batch.reach)
            tokens, layout = shard_batch(model.mesh, (batch.tokens[:, piece], layout))
            made, cache = model(tokens, layout, cache, vectors=vectors)
            pieces.append(made)
        caches = jax.tree.map(partial(_insert, row=first), caches, cache)
        features += list(np.concatenate(pieces, axis=1))
    return caches, features


@partial(jax.jit, donate_argnums=0)
def _insert(caches: jax.Array, cache: jax.Array, row: int) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(caches, cache, row, axis=0)
