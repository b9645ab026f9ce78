"""A Llama-style decoder. Scoring, prefill and decoding share its one forward pass.

Each block is jitted on its own. All blocks have one shape, so a new batch shape costs the
compilation of one block rather than of the whole model, and the sampler can afford to shrink its
batch as rows finish.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

# Accelerators would otherwise multiply float32 at a lower precision.
einsum = partial(jnp.einsum, precision=jax.lax.Precision.HIGHEST)
FEW_TOKENS = 64


@dataclass(frozen=True)
class Architecture:
    vocabulary: int
    width: int
    hidden: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    context: int
    rope_frequencies: tuple[float, ...]  # [head_size / 2], radians per position
    norm_epsilon: float
    attention_bias: bool
    mlp_bias: bool
    tied_embeddings: bool


class KV(NamedTuple):
    """One layer's cache."""

    keys: jax.Array  # [batch, kv_heads, slots, head_size]
    values: jax.Array


class Place(NamedTuple):
    """Where the tokens of a forward pass stand.

    A row's text is the first `prefix_length` slots of a prefix, then its own cache. The rows are
    divided evenly, in order, among the prefixes, which are never copied.
    """

    slot: jax.typing.ArrayLike  # [], the first slot of the rows' own cache to write
    prefix_length: jax.typing.ArrayLike  # [batch]


class Linear(nnx.Module):
    """Unlike `nnx.Linear` it keeps its weight as [outputs, inputs], which `_project` needs."""

    def __init__(self, inputs: int, outputs: int, *, bias: bool, rngs: nnx.Rngs) -> None:
        self.weight = nnx.Param(jax.random.normal(rngs.params(), (outputs, inputs)) / inputs**0.5)
        self.bias = nnx.data(nnx.Param(jnp.zeros(outputs)) if bias else None)

    def __call__(self, x: jax.Array) -> jax.Array:
        y = _project(x, self.weight[...])
        return y if self.bias is None else y + self.bias[...]


def _project(x: jax.Array, weight: jax.Array) -> jax.Array:
    """[batch, time, inputs] times [outputs, inputs].

    On a CPU, XLA repacks the right operand of every product. For a few tokens that takes longer
    than the product itself, so the weight goes on the left, and barriers keep it there.
    """
    tokens = jax.lax.collapse(x, 0, 2)
    if len(tokens) > FEW_TOKENS or jax.default_backend() != "cpu":
        return einsum("bti,oi->bto", x, weight)
    barrier = jax.lax.optimization_barrier
    return barrier(einsum("oi,in->on", weight, barrier(tokens.T))).T.reshape(*x.shape[:2], -1)


class Attention(nnx.Module):
    def __init__(self, shape: Architecture, rngs: nnx.Rngs) -> None:
        linear = partial(Linear, bias=shape.attention_bias, rngs=rngs)
        self.shape = shape
        self.query = linear(shape.width, shape.heads * shape.head_size)
        self.key = linear(shape.width, shape.kv_heads * shape.head_size)
        self.value = linear(shape.width, shape.kv_heads * shape.head_size)
        self.output = linear(shape.heads * shape.head_size, shape.width)

    def __call__(
        self, x: jax.Array, place: Place, cache: KV | None, prefix: KV | None
    ) -> tuple[jax.Array, KV]:
        batch, time, _ = x.shape
        slots = jnp.arange(time) + place.slot
        prefix_length = jnp.asarray(place.prefix_length)
        angles = (prefix_length[:, None] + slots)[:, None, :, None] * jnp.array(
            self.shape.rope_frequencies, jnp.float32
        )

        def heads(projection: Linear) -> jax.Array:  # [batch, heads, time, head_size]
            return projection(x).reshape(batch, time, -1, self.shape.head_size).swapaxes(1, 2)

        query = _rotate(heads(self.query), angles) / math.sqrt(self.shape.head_size)
        own = KV(_rotate(heads(self.key), angles), heads(self.value))
        if cache is not None:
            write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=place.slot, axis=2)
            own = jax.tree.map(write, cache, own)
        query = query.reshape(batch, self.shape.kv_heads, -1, time, self.shape.head_size)
        mixed = _attend(query, slots, own, prefix, prefix_length)
        mixed = mixed.reshape(batch, self.shape.heads, time, -1).swapaxes(1, 2)
        return self.output(mixed.reshape(batch, time, -1)), own


def _rotate(x: jax.Array, angles: jax.Array) -> jax.Array:
    """Rotary position embedding, pairing each feature with the one half a head away."""
    first, second = jnp.split(x, 2, axis=-1)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def _attend(
    query: jax.Array, slots: jax.Array, own: KV, prefix: KV | None, prefix_length: jax.Array
) -> jax.Array:
    """One softmax over the shared prefix and the row's own past.

    Axes: b rows, which are p prefixes of r rows; k key heads, of g query heads each; t new
    tokens; s slots; d features.
    """
    scores = einsum("bkgtd,bksd->bkgts", query, own.keys)
    scores = jnp.where(jnp.arange(own.keys.shape[2]) <= slots[:, None], scores, -jnp.inf)
    if prefix is None:
        return einsum("bkgts,bksd->bkgtd", jax.nn.softmax(scores), own.values)

    prefixes, _, length, _ = prefix.keys.shape

    def by_prefix(array: jax.Array) -> jax.Array:
        return array.reshape(prefixes, -1, *array.shape[1:])

    shared = einsum("prkgtd,pksd->prkgts", by_prefix(query), prefix.keys)
    visible = jnp.arange(length) < prefix_length[:, None, None, None, None]
    shared = jnp.where(visible, jax.lax.collapse(shared, 0, 2), -jnp.inf)
    weights = jax.nn.softmax(jnp.concatenate([shared, scores], axis=-1))
    from_prefix = einsum("prkgts,pksd->prkgtd", by_prefix(weights[..., :length]), prefix.values)
    from_own = einsum("bkgts,bksd->bkgtd", weights[..., length:], own.values)
    return jax.lax.collapse(from_prefix, 0, 2) + from_own


class Block(nnx.Module):
    def __init__(self, shape: Architecture, rngs: nnx.Rngs) -> None:
        linear = partial(Linear, bias=shape.mlp_bias, rngs=rngs)
        self.attention_norm = nnx.RMSNorm(shape.width, epsilon=shape.norm_epsilon, rngs=rngs)
        self.attention = Attention(shape, rngs)
        self.mlp_norm = nnx.RMSNorm(shape.width, epsilon=shape.norm_epsilon, rngs=rngs)
        self.gate = linear(shape.width, shape.hidden)
        self.up = linear(shape.width, shape.hidden)
        self.down = linear(shape.hidden, shape.width)

    @partial(jax.jit, donate_argnames="cache")
    def __call__(
        self, x: jax.Array, place: Place, cache: KV | None, prefix: KV | None
    ) -> tuple[jax.Array, KV]:
        attended, cache = self.attention(self.attention_norm(x), place, cache, prefix)
        x = x + attended
        normed = self.mlp_norm(x)
        return x + self.down(jax.nn.silu(self.gate(normed)) * self.up(normed)), cache


class Vocabulary(nnx.Module):
    """The two ends of the model: from tokens to features, and from features to logits."""

    def __init__(self, shape: Architecture, rngs: nnx.Rngs) -> None:
        table = partial(nnx.Embed, shape.vocabulary, shape.width, rngs=rngs)
        self.input = table()
        self.norm = nnx.RMSNorm(shape.width, epsilon=shape.norm_epsilon, rngs=rngs)
        self.output = nnx.data(None if shape.tied_embeddings else table())

    @jax.jit
    def embed(self, tokens: jax.Array) -> jax.Array:
        return self.input(tokens)

    @jax.jit
    def logits(self, x: jax.Array) -> jax.Array:
        table = self.input if self.output is None else self.output
        return _project(self.norm(x), table.embedding[...])


class Transformer(nnx.Module):
    def __init__(self, shape: Architecture, rngs: nnx.Rngs) -> None:
        self.shape = shape
        self.vocabulary = Vocabulary(shape, rngs)
        self.blocks = nnx.List([Block(shape, rngs) for _ in range(shape.layers)])

    def __call__(
        self,
        tokens: jax.typing.ArrayLike,
        place: Place | None = None,
        cache: list[KV] | None = None,
        prefix: list[KV] | None = None,
    ) -> tuple[jax.Array, list[KV]]:
        """[batch, time] tokens to [batch, time, width] features, and the cache (consumed)."""
        x = self.vocabulary.embed(tokens)
        place = place or Place(0, jnp.zeros(len(x), jnp.int32))
        written = []
        for layer, block in enumerate(self.blocks):
            x, kv = block(x, place, cache and cache[layer], prefix and prefix[layer])
            written.append(kv)
        return x, written

    def empty_cache(self, batch: int, slots: int) -> list[KV]:
        size = batch, self.shape.kv_heads, slots, self.shape.head_size
        return [KV(jnp.zeros(size, jnp.float32), jnp.zeros(size, jnp.float32)) for _ in self.blocks]
