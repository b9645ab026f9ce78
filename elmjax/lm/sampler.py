"""Batched, KV-cached decoding of token sequences.

Prompts are gathered into trees, so whatever they have in common runs through the model once. Each
row then reads its own branch of its tree's cache, and keeps a cache only of the tokens it adds.

On a CPU the host takes each token as it is sampled. Accelerators use `decode_loop`.
"""

from collections.abc import Sequence
from itertools import count
from random import Random

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from elmjax.core import UsageError
from elmjax.lm import decode_loop, platform
from elmjax.lm.attention import KV, TokenLayout
from elmjax.lm.chunks import plan_chunks
from elmjax.lm.device_memory import cache_budget
from elmjax.lm.kv_cache import empty_cache, select_rows, slot_bytes
from elmjax.lm.mesh import shard_batch
from elmjax.lm.next_token import Sampling, sample_next_token
from elmjax.lm.prefill import power_of_two, prefill
from elmjax.lm.rows import MIN_ROWS, ActiveRow, Row, allowed_mask, index_shared_caches
from elmjax.lm.transformer import Transformer
from elmjax.lm.tree import Tree, build_tree, padded


def sample(
    model: Transformer,
    rows: Sequence[Row],
    sampling: Sampling,
    vectors: ArrayLike | None = None,
    in_a_loop: bool = False,
) -> list[list[int]]:
    """The new tokens of each row. A row's tokens depend on its seed, not on the other rows.

    With `in_a_loop`, a CPU too uses `decode_loop`. That suits a model so small that dispatching its
    layers takes longer than running them.
    """
    for row in rows:
        if len(row.prompt) + row.max_new_tokens > model.shape.context:
            raise UsageError(
                f"a prompt of {len(row.prompt)} tokens and {row.max_new_tokens} new ones do not "
                f"fit the model's context of {model.shape.context}"
            )
    outputs: list[list[int]] = [[] for _ in rows]
    for chunk in plan_chunks(model, rows, cache_budget(model)):
        trees, active = [], []
        for number, group in enumerate(chunk):
            tree, paths = build_tree(rows[index].prompt for index in group)
            trees.append(tree)
            for index in group:
                row = rows[index]
                node = paths[row.prompt][-1]
                active.append(ActiveRow(row, number, node, Random(row.seed), outputs[index]))
        _sample_chunk(model, trees, active, sampling, vectors, in_a_loop or not platform.is_cpu())
    return outputs


def _sample_chunk(
    model: Transformer,
    trees: list[Tree],
    active: list[ActiveRow],
    sampling: Sampling,
    vectors: ArrayLike | None,
    in_a_loop: bool,
) -> None:
    """Its caches are freed when it returns, before those of the next chunk are made."""
    prefilled, features = prefill(model, trees, vectors)
    reach = padded(trees, prefilled[0].keys.shape[2]).reach
    spare = power_of_two(len(active), MIN_ROWS * model.mesh.shape["data"]) - len(active)
    last = np.stack([features[r.tree][r.node] for r in active + active[-1:] * spare])
    first = shard_batch(model.mesh, last[:, None])
    if not in_a_loop:
        _decode(model, active, first, prefilled, reach, sampling)
    elif batch := _take_token(model, first, dict(enumerate(active)), sampling):
        decode_loop.decode(model, list(batch.values()), prefilled, reach, sampling)


def _decode(
    model: Transformer,
    active: list[ActiveRow],
    features: ArrayLike,
    prefilled: list[KV],
    reach: np.ndarray,
    sampling: Sampling,
) -> None:
    """Sample tokens one by one until every row is done, shrinking the batch as rows finish."""
    mesh, least = model.mesh, MIN_ROWS * model.mesh.shape["data"]
    batch = dict(enumerate(active))  # By their place in the arrays.
    cache: list[KV] = []
    size = slots = 0

    for slot in count():
        if not (batch := _take_token(model, features, batch, sampling)):
            return

        if slot == slots or power_of_two(len(batch), least) < size:
            size = power_of_two(len(batch), least)
            if slot == slots:  # Spare slots cost a small model less than another compilation does.
                slots = 4 * slots or (64 if slot_bytes(model.shape) < 8192 else 16)
                slots = min(slots, power_of_two(max(r.row.max_new_tokens for r in active), 16))
            if cache:
                cache = select_rows(cache, np.resize(list(batch), size), slots, mesh)
            else:
                cache = empty_cache(model.shape, mesh, size, slots)
            batch = dict(enumerate(batch.values()))
            shared, index = index_shared_caches(model, [*batch.values()], size, prefilled, reach)
        tokens, positions = np.zeros((2, size, 1), np.int32)
        tokens[list(batch), 0] = [r.new[-1] for r in batch.values()]
        positions[list(batch), 0] = [len(r.row.prompt) + slot for r in batch.values()]
        inputs, places = shard_batch(mesh, (tokens, positions))
        features, cache = model(inputs, TokenLayout(places, slot, None, index), cache, shared)


def _take_token(
    model: Transformer, features: ArrayLike, batch: dict[int, ActiveRow], sampling: Sampling
) -> dict[int, ActiveRow]:
    """Gives each row a token, from the features at its place. Returns those that want more."""
    logits = model.logits(features)
    limits = {place: r.row.allowed(r.new) for place, r in batch.items()}
    if (mask := allowed_mask(limits, len(logits), logits.shape[-1])) is not None:
        logits = jnp.where(mask[:, None], logits, -jnp.inf)
    uniform = np.zeros(len(logits), np.float32)
    uniform[list(batch)] = [r.rng.random() for r in batch.values()]
    sampled = np.asarray(sample_next_token(logits, uniform, sampling)).tolist()
    return {place: r for place, r in batch.items() if r.take(sampled[place])}
