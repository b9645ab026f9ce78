"""One decoder for every family. Training, scoring, prefill and decoding share its forward pass.

Each block is jitted on its own. All blocks are of one kind, or of two if only some have a sliding
window. So a new batch shape costs the compilation of a block rather than of the whole model, and
the sampler can afford to shrink its batch as rows finish. On accelerators, where a dispatch may
cost more than a block's work for one token, `decode_loop` compiles all the blocks together.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.sharding import Mesh
from jax.typing import ArrayLike

from elmjax.lm.architecture import Architecture
from elmjax.lm.attention import KV, Attention, TokenLayout
from elmjax.lm.layers import Linear, norm, project

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "silu": jax.nn.silu,
    "relu": jax.nn.relu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
}


class Block(nnx.Module):
    def __init__(self, shape: Architecture, rngs: nnx.Rngs) -> None:
        linear = partial(Linear, bias=shape.mlp_bias, dtype=shape.dtype, rngs=rngs)
        self.activation, self.residual_gain = shape.activation, shape.residual_gain
        self.attention_norm = norm(shape.width, shape, rngs)
        self.attention = Attention(shape, rngs)
        self.mlp_norm = nnx.data(None if shape.parallel else norm(shape.width, shape, rngs))
        self.gate = nnx.data(linear(shape.width, shape.hidden) if shape.gated else None)
        self.up = linear(shape.width, shape.hidden)
        self.down = linear(shape.hidden, shape.width)
        self.attention_output_norm, self.mlp_output_norm = (
            nnx.data(norm(shape.width, shape, rngs) if shape.output_norms else None)
            for _ in range(2)
        )

    @partial(jax.jit, donate_argnames="cache")
    def __call__(
        self, x: jax.Array, layout: TokenLayout, cache: KV | None, shared: KV | None
    ) -> tuple[jax.Array, KV]:
        def residual(output: jax.Array, output_norm: Callable[..., jax.Array] | None) -> jax.Array:
            return self.residual_gain * (output if output_norm is None else output_norm(output))

        normed = self.attention_norm(x)
        attended, cache = self.attention(normed, layout, cache, shared)
        x = x + residual(attended, self.attention_output_norm)
        if self.mlp_norm is not None:
            normed = self.mlp_norm(x)
        activate, hidden = ACTIVATIONS[self.activation], self.up(normed)
        hidden = activate(hidden) if self.gate is None else activate(self.gate(normed)) * hidden
        return x + residual(self.down(hidden), self.mlp_output_norm), cache


class Vocabulary(nnx.Module):
    """The two ends of the model: from tokens to features, and from features to logits."""

    def __init__(self, shape: Architecture, rngs: nnx.Rngs) -> None:
        table = partial(nnx.Embed, features=shape.width, rngs=rngs)
        self.shape = shape
        self.input = table(shape.vocabulary)
        self.positions = nnx.data(None if shape.rope_frequencies else table(shape.context))
        self.norm = norm(shape.width, shape, rngs)
        self.output = nnx.data(None if shape.tied_embeddings else table(shape.vocabulary))
        self.bias = nnx.data(nnx.Param(jnp.zeros(shape.vocabulary)) if shape.logit_bias else None)

    @jax.jit
    def embed(
        self, tokens: jax.Array, positions: jax.Array, vectors: jax.Array | None
    ) -> jax.Array:
        x = self.input.embedding[...][tokens].astype(jnp.float32) * self.shape.embedding_gain
        if vectors is not None:
            x = jnp.where(tokens[..., None] < 0, vectors[~tokens].astype(jnp.float32), x)
        x *= self.shape.input_gain
        return x if self.positions is None else x + self.positions.embedding[...][positions]

    @jax.jit
    def logits(self, x: jax.Array) -> jax.Array:
        table = self.input if self.output is None else self.output
        logits = project(self.norm(x), table.embedding[...], self.shape.dtype)
        logits *= self.shape.logit_gain
        return logits if self.bias is None else logits + self.bias[...]


class Transformer(nnx.Module):
    def __init__(self, shape: Architecture, mesh: Mesh, rngs: nnx.Rngs) -> None:
        self.shape, self.mesh = shape, mesh
        self.vocabulary = Vocabulary(shape, rngs)
        self.blocks = nnx.List([Block(shape.of_layer(i), rngs) for i in range(shape.layers)])

    def __call__(
        self,
        tokens: ArrayLike,
        layout: TokenLayout,
        cache: list[KV] | None = None,
        shared: list[KV] | None = None,
        *,
        vectors: ArrayLike | None = None,
        remat: bool = False,
        gather: Callable[[Any, str], Any] = lambda module, name: module,
    ) -> tuple[jax.Array, list[KV]]:
        """[batch, time] tokens to [batch, time, width] features, and the cache (consumed).

        The token -1 stands for the input embedding `vectors[0]`, -2 for `vectors[1]`, and so on.
        With `remat`, a gradient keeps only each block's input, and runs the block again.
        `gather` is given each part just before its use, and gives the one to use.
        """

        def through(block: Block, *arguments: Any) -> tuple[jax.Array, KV]:
            return gather(block, "blocks")(*arguments)

        x = gather(self.vocabulary, "vocabulary").embed(tokens, layout.positions, vectors)
        run, written = jax.checkpoint(through) if remat else through, []
        for layer, block in enumerate(self.blocks):
            x, kv = run(block, x, layout, cache and cache[layer], shared and shared[layer])
            written.append(kv)
        return x, written

    def logits(self, features: ArrayLike) -> jax.Array:
        """[batch, time, width] features to [batch, time, vocabulary] logits."""
        return self.vocabulary.logits(features)
