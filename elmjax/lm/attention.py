"""Attention over a row's own tokens, which may form a tree, and over caches that rows share."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike

from elmjax.lm import native
from elmjax.lm.architecture import Architecture
from elmjax.lm.layers import Linear, norm, product

BAND = 128
HIDDEN = -1e30  # Finite, so that a seat which sees nothing makes no NaN.


class KV(NamedTuple):
    """One layer's cache."""

    keys: jax.Array  # [batch, kv_heads, slots, head_size]
    values: jax.Array


class SharedCacheIndex(NamedTuple):
    """Which rows read which shared cache. The caches are never copied; the queries go to them."""

    rows: ArrayLike  # [caches, seats], the row in each seat
    seats: ArrayLike  # [batch], each row's seat, counted through all the caches
    visible: ArrayLike  # [caches, seats, slots]


class TokenLayout(NamedTuple):
    """Where the tokens of a forward pass stand."""

    positions: ArrayLike  # [batch, time], in their text
    slot: ArrayLike = 0  # [], the first slot of the rows' own cache to write
    reach: ArrayLike | None = None  # [batch, slots], as in `tree.Tree`; None for plain text
    seating: SharedCacheIndex | None = None


class Attention(nnx.Module):
    def __init__(self, shape: Architecture, rngs: nnx.Rngs) -> None:
        def heads(count: int) -> Linear:
            return Linear(shape.width, count * shape.head_size, shape.qkv_bias, shape.dtype, rngs)

        self.shape = shape
        self.query = heads(shape.heads)
        self.key, self.value = heads(shape.kv_heads), heads(shape.kv_heads)
        inner = shape.heads * shape.head_size
        self.output = Linear(inner, shape.width, shape.output_bias, shape.dtype, rngs)
        self.query_norm = nnx.data(norm(shape.head_size, shape, rngs) if shape.head_norm else None)
        self.key_norm = nnx.data(norm(shape.head_size, shape, rngs) if shape.head_norm else None)

    def __call__(
        self, x: jax.Array, place: TokenLayout, cache: KV | None, shared: KV | None
    ) -> tuple[jax.Array, KV]:
        shape, (batch, time, _) = self.shape, x.shape
        query, key, value = (
            projection(x).reshape(batch, time, -1, shape.head_size).swapaxes(1, 2)
            for projection in (self.query, self.key, self.value)
        )
        if self.query_norm is not None and self.key_norm is not None:
            query, key = self.query_norm(query), self.key_norm(key)
        query = _rotate(query, place.positions, shape) / math.sqrt(shape.head_size)
        key = _rotate(key, place.positions, shape)
        own = KV(key.astype(shape.dtype), value.astype(shape.dtype))
        if cache is not None:
            write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=place.slot, axis=2)
            own = jax.tree.map(write, cache, own)

        query = query.reshape(batch, shape.kv_heads, -1, time, shape.head_size)
        now = jnp.arange(time)[None, :, None] + place.slot
        visible = jnp.arange(own.keys.shape[2]) <= now
        if place.reach is not None:
            visible &= now < jnp.asarray(place.reach)[:, None, :]
        sparse = cache is not None or (place.reach is not None and time % 8 == 0)
        if sparse and native.attends(shape):
            read = _Reading(*native.attend(query, *own, visible))
        elif cache is None:
            read = _read_in_bands(query, own, visible)
        else:
            read = _read(query, own, visible)
        if shared is not None and place.seating is not None:
            read = _join(read, _read_shared(query, shared, place.seating, shape))
        mixed = (read.mixed / read.total).reshape(batch, shape.heads, time, -1).swapaxes(1, 2)
        return self.output(mixed.reshape(batch, time, -1)), own


def _rotate(x: jax.Array, positions: ArrayLike, shape: Architecture) -> jax.Array:
    """Rotary position embedding of [batch, heads, time, head_size]."""
    if not (pairs := len(shape.rope_frequencies)):
        return x
    angles = jnp.asarray(positions)[:, None, :, None] * jnp.float32(shape.rope_frequencies)
    cos, sin = jnp.cos(angles) * shape.rope_gain, jnp.sin(angles) * shape.rope_gain
    turned, rest = x[..., : 2 * pairs], x[..., 2 * pairs :]
    # Neighbours come out apart, but in queries and keys alike, which leaves their product as it is.
    a, b = (
        (turned[..., ::2], turned[..., 1::2]) if shape.rope_neighbours else jnp.split(turned, 2, -1)
    )
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin, rest], axis=-1)


class _Reading(NamedTuple):
    """A softmax over some of the slots, not yet divided, so that it can be joined to another."""

    mixed: jax.Array  # [batch, kv_heads, group, time, head_size]
    total: jax.Array  # [batch, kv_heads, group, time, 1], of exp(score - peak)
    peak: jax.Array


def _read(query: jax.Array, cache: KV, visible: ArrayLike) -> _Reading:
    """Axes: b rows; k key heads, of g query heads each; t new tokens; s slots; d features."""
    scores = product("bkgtd,bksd->bkgts", query, cache.keys, cache.keys.dtype)
    scores = jnp.where(jnp.asarray(visible)[:, None, None], scores, HIDDEN)
    peak = jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True))
    weights = jnp.exp(scores - peak)
    mixed = product("bkgts,bksd->bkgtd", weights, cache.values, cache.values.dtype)
    return _Reading(mixed, weights.sum(axis=-1, keepdims=True), peak)


def _read_in_bands(query: jax.Array, cache: KV, visible: jax.Array) -> _Reading:
    """For tokens with no past: a band of them skips the slots after it, which saves a third."""
    time = query.shape[3]
    band = max(BAND, -(-time // 4))
    bands = []
    for start in range(0, time, band):
        now, past = slice(start, start + band), slice(start + band)
        seen = KV(cache.keys[:, :, past], cache.values[:, :, past])
        bands.append(_read(query[:, :, :, now], seen, visible[:, now, past]))
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=3), *bands)


def _read_shared(
    query: jax.Array, shared: KV, seating: SharedCacheIndex, shape: Architecture
) -> _Reading:
    """Each row brings one token. A cache's seats stand in for time."""
    if native.attends(shape):
        cache, seat = jnp.divmod(jnp.asarray(seating.seats), jnp.shape(seating.rows)[1])
        visible = jnp.asarray(seating.visible)[cache, seat, None]
        return _Reading(*native.attend(query, *shared, visible, cache))
    seated = jnp.moveaxis(query[:, :, :, 0][seating.rows], 1, 3)
    return jax.tree.map(
        lambda part: jax.lax.collapse(jnp.moveaxis(part, 3, 1), 0, 2)[seating.seats][:, :, :, None],
        _read(seated, shared, seating.visible),
    )


def _join(a: _Reading, b: _Reading) -> _Reading:
    peak = jnp.maximum(a.peak, b.peak)
    of_a, of_b = jnp.exp(a.peak - peak), jnp.exp(b.peak - peak)
    return _Reading(a.mixed * of_a + b.mixed * of_b, a.total * of_a + b.total * of_b, peak)
