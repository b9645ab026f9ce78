"""Decoding on accelerators: one compiled call runs all the layers, for many tokens in turn.

The device knows each row's end tokens and its limit of length. Stop texts and masks need the host,
which reads a call's tokens afterwards, and drops those that follow a stop or lacked their mask.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from elmjax.lm.attention import KV, SharedCacheIndex, TokenLayout
from elmjax.lm.kv_cache import cache_sharding, empty_cache, select_rows
from elmjax.lm.mesh import shard_batch, split
from elmjax.lm.next_token import Sampling, TokenSampler
from elmjax.lm.prefill import power_of_two
from elmjax.lm.rows import MIN_ROWS, ActiveRow, allowed_mask, index_shared_caches
from elmjax.lm.transformer import Transformer

# Tokens in a call. The first calls are short, so that little is dropped after an early stop text.
MIN_STEPS, MAX_STEPS = 8, 32
# Each shape compiles the whole model, so the rows' cache starts large and changes fourfold.
FIRST_SLOTS = 256
END_TOKENS = 8  # Of a row, on the device. The host finds any others.
NO_TOKEN = -1


class LoopInputs(NamedTuple):
    tokens: ArrayLike  # [rows], the last of each, which is not yet in the cache
    positions: ArrayLike  # [rows], of those
    remaining: ArrayLike  # [rows], the most tokens that each may add; 0 for padding
    end_tokens: ArrayLike  # [rows, END_TOKENS]
    uniform: ArrayLike  # [rows, MAX_STEPS]
    banned: ArrayLike  # [rows, vocabulary / 8], a bit for each token that may not come


@partial(jax.jit, donate_argnames="cache")
def decode_tokens(
    model: Transformer,
    inputs: LoopInputs,
    slot: ArrayLike,
    steps: ArrayLike,
    cache: list[KV],
    shared: list[KV],
    index: SharedCacheIndex,
    sampler: TokenSampler,
) -> tuple[jax.Array, list[KV]]:
    """[MAX_STEPS, rows] tokens, and the cache (consumed), which is written from `slot` on.

    It ends after `steps` steps, or when all rows are done. The steps left over hold `NO_TOKEN`.
    """
    first, positions, remaining, end_tokens, uniform, banned = map(jnp.asarray, inputs)
    banned = jnp.unpackbits(banned, axis=1, count=model.shape.vocabulary).astype(bool)
    sharding = cache_sharding(model.mesh, cache[0].keys.shape)

    def goes_on(state: _LoopState) -> jax.Array:
        return (state.step < steps) & state.running.any()

    def advance(state: _LoopState) -> _LoopState:
        step = state.step
        layout = TokenLayout(positions[:, None] + step, slot + step, None, index)
        features, written = model(state.tokens[:, None], layout, state.cache, shared)
        logits = jnp.where(banned[:, None], -jnp.inf, model.logits(features))
        tokens = sampler(logits, uniform[:, step]).astype(jnp.int32)
        ended = (tokens[:, None] == end_tokens).any(axis=1) | (step + 1 >= remaining)
        sampled = jax.lax.dynamic_update_index_in_dim(state.sampled, tokens, step, 0)
        written = jax.lax.with_sharding_constraint(written, sharding)
        return _LoopState(step + 1, tokens, state.running & ~ended, sampled, written)

    sampled = jnp.full((MAX_STEPS, len(first)), NO_TOKEN, jnp.int32)
    start = _LoopState(jnp.int32(0), first, remaining > 0, sampled, cache)
    end = jax.lax.while_loop(goes_on, advance, start)
    return end.sampled, jax.lax.with_sharding_constraint(end.cache, sharding)


class _LoopState(NamedTuple):
    step: jax.Array  # []
    tokens: jax.Array  # [rows], the last of each
    running: jax.Array  # [rows]
    sampled: jax.Array  # [MAX_STEPS, rows]
    cache: list[KV]


def decode(
    model: Transformer,
    active: list[ActiveRow],
    prefilled: list[KV],
    reach: np.ndarray,
    sampling: Sampling,
) -> None:
    """Sample tokens until every row is done. Each has its first token already."""
    mesh, least, vocabulary = (
        model.mesh,
        MIN_ROWS * model.mesh.shape["data"],
        model.shape.vocabulary,
    )
    sampler = TokenSampler.of(sampling, vocabulary)
    most_slots = power_of_two(max((r.row.max_new_tokens for r in active), default=0), 16)
    batch = dict(enumerate(active))  # By their place in the arrays.
    limits = _ask_limits(batch)
    cache: list[KV] = []
    size = power_of_two(len(batch), least)
    slot = slots = 0

    while batch:
        fewer = min(size, _power_of_four(len(batch), least))
        if slot == slots or fewer < size:
            size = fewer
            if slot == slots:
                slots = min(4 * slots or FIRST_SLOTS, most_slots)
            shared: list[KV] = []  # The old copy is freed before the new one is made.
            if cache:
                cache = select_rows(cache, np.resize(list(batch), size), slots, mesh)
            else:
                cache = empty_cache(model.shape, mesh, size, slots)
            batch = dict(enumerate(batch.values()))
            shared, index = index_shared_caches(model, [*batch.values()], size, prefilled, reach)
            bits = size, -(-vocabulary // 8)
            none_banned = jnp.zeros(bits, jnp.uint8, device=split(mesh, bits, 0, "data"))

        # A row that has needed one mask will need more, and each depends on the token before.
        constrained = any(r.constrained for r in batch.values())
        steps = 1 if constrained else min(max(slot, MIN_STEPS), MAX_STEPS, slots - slot)
        mask = allowed_mask(dict(zip(batch, limits, strict=True)), size, vocabulary)
        banned = none_banned if mask is None else ~np.packbits(mask, axis=1)
        inputs = shard_batch(mesh, _inputs(batch, size, steps, banned))
        sampled, cache = decode_tokens(model, inputs, slot, steps, cache, shared, index, sampler)

        for tokens in jax.device_get(sampled).tolist():
            if tokens[0] == NO_TOKEN:
                break
            batch = {place: r for place, r in batch.items() if r.take(tokens[place])}
            slot, limits = slot + 1, _ask_limits(batch)
            if any(limit is not None for limit in limits):
                break  # The next call writes over the slots of the tokens that are dropped.


def _ask_limits(batch: dict[int, ActiveRow]) -> list[np.ndarray | None]:
    """What each row allows next. Those that limit it are marked as constrained."""
    limits = [r.row.allowed(r.new) for r in batch.values()]
    for r, limit in zip(batch.values(), limits, strict=True):
        r.constrained |= limit is not None
    return limits


def _inputs(batch: dict[int, ActiveRow], size: int, steps: int, banned: ArrayLike) -> LoopInputs:
    tokens, positions, remaining = np.zeros((3, size), np.int32)
    end_tokens = np.full((size, END_TOKENS), NO_TOKEN, np.int32)
    uniform = np.zeros((size, MAX_STEPS), np.float32)
    for place, r in batch.items():
        tokens[place], positions[place] = r.new[-1], len(r.row.prompt) + len(r.new) - 1
        remaining[place] = r.row.max_new_tokens - len(r.new)
        ends = r.row.end_tokens[:END_TOKENS]
        end_tokens[place, : len(ends)], uniform[place, :steps] = ends, r.uniforms(steps)
    return LoopInputs(tokens, positions, remaining, end_tokens, uniform, banned)


def _power_of_four(size: int, least: int) -> int:
    """Up to `least` times one."""
    while least < size:
        least *= 4
    return least
