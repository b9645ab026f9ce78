"""Losses: arrays in, arrays out."""

import jax
import jax.numpy as jnp
import optax


def next_token_loss(logits: jax.Array, targets: jax.Array, weights: jax.Array) -> jax.Array:
    """The sum of weight * -log softmax(logits)[target], in nats.

    `logits` is [..., vocabulary]; the others are [...]. It is a sum so that passes of unequal
    size can be added up before the one division.
    """
    return jnp.sum(weights * optax.softmax_cross_entropy_with_integer_labels(logits, targets))
