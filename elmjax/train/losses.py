"""Losses: arrays in, arrays out."""

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

MAX_EXPONENT = 15.0


def next_token_loss(logits: jax.Array, targets: jax.Array, weights: jax.Array) -> jax.Array:
    """The sum of weight * -log softmax(logits)[target], in nats.

    `logits` is [..., vocabulary]; the others are [...]. It is a sum so that passes of unequal
    size can be added up before the one division.
    """
    return jnp.sum(weights * optax.softmax_cross_entropy_with_integer_labels(logits, targets))


def advantages(
    rewards: jax.Array, values: jax.Array, live: jax.Array, discount: float, trace: float
) -> jax.Array:
    """Generalised advantage estimation (Schulman et al. 2016); `trace` is its lambda.

    All are [episodes, time]. `values` are of the state before each action. An episode ends where
    `live` does, and nothing is owed after that.
    """
    values = jnp.where(live, values, 0)
    following = jnp.pad(values[:, 1:], [(0, 0), (0, 1)])
    surprises = jnp.where(live, rewards + discount * following - values, 0)

    def earlier(later: jax.Array, surprise: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (surprise + discount * trace * later,) * 2

    return jax.lax.scan(earlier, jnp.zeros(len(values)), surprises.T, reverse=True)[1].T


def clipped_loss(log_ratio: jax.Array, advantage: jax.Array, clip: float) -> jax.Array:
    """The sum of -min(r * advantage, clip(r) * advantage), r = policy / old (Schulman et al. 2017).

    It is linear in advantages of one sign, so those of one action may be added up beforehand.
    """
    ratio = jnp.exp(log_ratio)
    return -jnp.sum(jnp.minimum(ratio * advantage, ratio.clip(1 - clip, 1 + clip) * advantage))


def value_loss(values: jax.Array, returns: jax.Array, weights: jax.Array) -> jax.Array:
    """The sum of weight * (value - return)^2 / 2."""
    return jnp.sum(weights * optax.l2_loss(values, returns))


def dpo_loss(winner: jax.Array, loser: jax.Array, beta: float, offset: ArrayLike = 0) -> jax.Array:
    """For each pair, -log sigmoid(beta * (winner - loser) - offset) (Rafailov et al. 2023).

    Both are log(policy / reference), summed over the reply. An offset makes it oDPO (Amini et al.
    2024).
    """
    return -jax.nn.log_sigmoid(beta * (winner - loser) - offset)


def forward_dpo_loss(
    winner: jax.Array, loser: jax.Array, beta: float, offset: ArrayLike = 0
) -> jax.Array:
    """The same under the forward KL: -log sigmoid(beta * (exp(-loser) - exp(-winner))).

    From Wang et al. 2023. Past `MAX_EXPONENT` the exponential goes on as its tangent, so a winner
    that has become very unlikely gives a finite loss, and still a gradient.
    """

    def guarded(exponent: jax.Array) -> jax.Array:
        held = jnp.minimum(exponent, MAX_EXPONENT)
        return jnp.exp(held) * (1 + exponent - held)

    return -jax.nn.log_sigmoid(beta * (guarded(-loser) - guarded(-winner)) - offset)
