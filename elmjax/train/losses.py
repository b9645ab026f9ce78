"""Losses on arrays. As in optax, none is reduced: the caller takes the sum or the mean."""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from elmjax.core import UsageError

MAX_EXPONENT = 15.0


def cross_entropy_loss(
    logits: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None
) -> jax.Array:
    """The loss of supervised training: `weights * -log softmax(logits)[labels]`.

    Args:
        logits: [..., vocabulary], the model's prediction of each label.
        labels: [...], integer token ids. They are not shifted here, so to score the next token,
            pass `logits[:, :-1]` and `tokens[:, 1:]`.
        weights: [...], such as a mask that is 0 on prompts and padding. By default all are 1.

    Returns:
        [...], the loss of each token in nats.

    Raises:
        UsageError: The shapes do not agree, or a label is no token id. Under `jax.jit` the labels'
            range cannot be checked.
    """
    logits, labels = jnp.asarray(logits), jnp.asarray(labels)
    if logits.shape[:-1] != labels.shape or not jnp.issubdtype(labels.dtype, jnp.integer):
        raise UsageError(
            f"labels must be integers of shape {list(logits.shape[:-1])}, one for each row of "
            f"logits, not {labels.dtype} of shape {list(labels.shape)}"
        )
    if not isinstance(labels, jax.core.Tracer):
        ids = np.asarray(labels)
        if (ids < 0).any() or (ids >= logits.shape[-1]).any():
            raise UsageError(
                f"labels must lie between 0 and {logits.shape[-1] - 1}; "
                "to leave a token out, give it a weight of 0"
            )
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return losses if weights is None else _same_shape(labels=labels, weights=weights)[1] * losses


def dpo_loss(
    chosen_log_ratios: ArrayLike,
    rejected_log_ratios: ArrayLike,
    *,
    beta: ArrayLike = 0.1,
    offset: ArrayLike = 0.0,
    kl: Literal["reverse", "forward"] = "reverse",
) -> jax.Array:
    """The loss of direct preference optimisation: `-log sigmoid(beta * margin - offset)`.

    In ordinary DPO (Rafailov et al. 2023) the margin is `chosen - rejected`. Under the forward KL
    (Wang et al. 2023) it is `exp(-rejected) - exp(-chosen)`. Past an exponent of 15 the exponential
    continues as its tangent, so that a very unlikely completion still gives a finite loss and a
    gradient.

    Args:
        chosen_log_ratios: [pairs], log(policy / reference), summed over the chosen completion.
        rejected_log_ratios: [pairs], the same for the rejected completion.
        beta: A higher value holds the policy nearer to the reference.
        offset: A number or [pairs], the margin that a pair must reach, as in DPO with an offset
            (Amini et al. 2024).
        kl: The divergence from the reference that is penalised.

    Returns:
        [pairs], the loss of each pair in nats.

    Raises:
        UsageError: The shapes do not agree, or `kl` is unknown.
    """
    chosen, rejected = _same_shape(
        chosen_log_ratios=chosen_log_ratios, rejected_log_ratios=rejected_log_ratios
    )
    if jnp.ndim(offset := jnp.asarray(offset)):
        _same_shape(chosen_log_ratios=chosen, offset=offset)
    if kl not in ("reverse", "forward"):
        raise UsageError(f"kl must be 'reverse' or 'forward', not {kl!r}")
    margin = chosen - rejected if kl == "reverse" else _safe_exp(-rejected) - _safe_exp(-chosen)
    return -jax.nn.log_sigmoid(beta * margin - offset)


def generalized_advantage_estimation(
    rewards: ArrayLike,
    values: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    discount: ArrayLike = 1.0,
    gae_lambda: ArrayLike = 0.99,
) -> jax.Array:
    """The advantages of the actions of whole episodes, by GAE (Schulman et al. 2016).

    Every episode is taken to have ended, so the value after its last action is zero.

    Args:
        rewards: [..., time], the reward for each action.
        values: [..., time], the estimated value of the state before each action.
        mask: [..., time], true on an episode's actions and false on the padding after them.
        discount: The factor by which a reward counts less for each step that it lies ahead.
        gae_lambda: At 0 an advantage is one TD error, and at 1 it is the return less the value.

    Returns:
        [..., time], the advantages, which are 0 on padding. Add `values` to get the returns that a
        value model should learn.

    Raises:
        UsageError: The shapes do not agree.
    """
    mask = jnp.ones_like(jnp.asarray(rewards), bool) if mask is None else mask
    rewards, values, mask = _same_shape(rewards=rewards, values=values, mask=mask)
    if not rewards.ndim or not rewards.shape[-1]:
        raise UsageError("rewards must have a time axis of at least one step")
    values = jnp.where(mask, values, 0.0)
    next_values = jnp.roll(values, -1, axis=-1).at[..., -1].set(0)
    td_errors = jnp.moveaxis(jnp.where(mask, rewards + discount * next_values - values, 0), -1, 0)

    def step_back(later: jax.Array, td_error: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (td_error + discount * gae_lambda * later,) * 2

    _, advantages = jax.lax.scan(step_back, jnp.zeros_like(td_errors[0]), td_errors, reverse=True)
    return jnp.moveaxis(advantages, 0, -1)


def ppo_policy_loss(
    log_ratios: ArrayLike, advantages: ArrayLike, *, clip_range: ArrayLike = 0.2
) -> jax.Array:
    """PPO's clipped surrogate loss (Schulman et al. 2017): `-min(r * A, clip(r) * A)`.

    Args:
        log_ratios: [...], log r: each action's log-probability now, less that when it was sampled.
        advantages: [...], A.
        clip_range: An action is pushed no further once r is this far from 1.

    Returns:
        [...], the loss of each action.

    Raises:
        UsageError: The shapes do not agree.
    """
    log_ratios, advantages = _same_shape(log_ratios=log_ratios, advantages=advantages)
    ratios = jnp.exp(log_ratios)
    clipped = ratios.clip(1 - clip_range, 1 + clip_range)
    return -jnp.minimum(ratios * advantages, clipped * advantages)


def ppo_value_loss(values: ArrayLike, returns: ArrayLike) -> jax.Array:
    """The loss of PPO's value model, without clipping: `(values - returns) ** 2 / 2`.

    Args:
        values: [...], the predicted value of each state.
        returns: [...], the targets.

    Returns:
        [...], the loss of each state.

    Raises:
        UsageError: The shapes do not agree.
    """
    values, returns = _same_shape(values=values, returns=returns)
    return 0.5 * (values - returns) ** 2


def kl_estimate(log_ratios: jax.Array) -> jax.Array:
    """Of KL(policy || reference), from a sampled token's log(policy / reference)."""
    return _safe_exp(-log_ratios) + log_ratios - 1


def _safe_exp(exponent: jax.Array) -> jax.Array:
    capped = jnp.minimum(exponent, MAX_EXPONENT)
    return jnp.exp(capped) * (1 + exponent - capped)


def _same_shape(**given: ArrayLike) -> list[jax.Array]:
    """The arguments as arrays. Broadcasting [n] against [n, 1] would silently go wrong."""
    arrays = {name: jnp.asarray(array) for name, array in given.items()}
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} is {list(array.shape)}" for name, array in arrays.items())
        raise UsageError(f"these must have the same shape: {shapes}")
    return list(arrays.values())
