"""From logits to a token: temperature, top-k and top-p."""

import math
from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp

from elmjax.core import UsageError


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0  # 0 always takes the likeliest token.
    top_k: int = 0  # 0 keeps every token.
    top_p: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise UsageError(f"temperature must be 0 or more, not {self.temperature}")
        if self.top_k < 0:
            raise UsageError(f"top_k must be 0 (no limit) or more, not {self.top_k}")
        if not 0 < self.top_p <= 1:
            raise UsageError(f"top_p must be above 0 and at most 1, not {self.top_p}")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TokenSampler:
    """`Sampling` as an argument of compiled code. Another temperature needs no compilation."""

    temperature: float
    top_p: float | None
    top_k: int = field(metadata={"static": True})

    @classmethod
    def of(cls, sampling: Sampling, vocabulary: int) -> "TokenSampler":
        return cls(
            float(sampling.temperature or 1),
            sampling.top_p if sampling.top_p < 1 else None,
            min(sampling.top_k, vocabulary) if sampling.temperature else 1,
        )

    def __call__(self, logits: jax.Array, uniform: jax.typing.ArrayLike) -> jax.Array:
        return _sample(logits, uniform, self.temperature, self.top_p, top_k=self.top_k)


def sample_next_token(
    logits: jax.Array, uniform: jax.typing.ArrayLike, sampling: Sampling
) -> jax.Array:
    """[rows, 1, vocabulary] logits and [rows] numbers in [0, 1) to [rows] tokens.

    Temperature applies first, then top-k, then top-p, as in transformers.
    """
    return TokenSampler.of(sampling, logits.shape[-1])(logits, uniform)


@partial(jax.jit, static_argnames="top_k")
def _sample(
    logits: jax.Array, uniform: jax.Array, temperature: float, top_p: float | None, *, top_k: int
) -> jax.Array:
    tokens, logits = None, logits[:, 0]
    if top_k:
        logits, tokens = jax.lax.top_k(logits, top_k)
    probability = jax.nn.softmax((logits - logits.max(axis=-1, keepdims=True)) / temperature)
    if top_p is not None:
        probability = jnp.where(probability >= _nucleus_floor(probability, top_p), probability, 0)
    cumulative = jnp.cumsum(probability, axis=-1)
    passed = cumulative > uniform[:, None] * cumulative[:, -1:]
    # Rounding in the sum must not select a token that was ruled out.
    passed &= probability > 0
    choice = jnp.where(passed.any(axis=-1), passed.argmax(axis=-1), probability.argmax(axis=-1))
    return choice if tokens is None else jnp.take_along_axis(tokens, choice[:, None], -1)[:, 0]


def _nucleus_floor(probability: jax.Array, top_p: float) -> jax.Array:
    """The largest p such that the tokens at least as likely as p hold `top_p` between them.

    Found bit by bit, since positive floats order as their bits do; sorting is far slower.
    """

    def try_bit(done: jax.Array, floor: jax.Array) -> jax.Array:
        raised = floor | (1 << (29 - done)).astype(jnp.int32)
        held = jnp.where(probability >= raised.view(jnp.float32), probability, 0)
        return jnp.where(held.sum(axis=-1, keepdims=True) >= top_p, raised, floor)

    start = jnp.zeros((len(probability), 1), jnp.int32)
    return jax.lax.fori_loop(0, 30, try_bit, start).view(jnp.float32)
