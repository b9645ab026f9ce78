"""What PPO's policy and value model compute from a batch, and their losses on it."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.tree_util import Partial

from elmjax.lm.tree import build_tree
from elmjax.train import losses
from elmjax.train.episodes import Nodes, PpoBatch
from elmjax.train.learner import Learner, Network, Sums
from elmjax.train.packing import stack_trees


class ValueHead(nnx.Module):
    """One number from a token's features. It starts at zero."""

    def __init__(self, width: int) -> None:
        self.direction, self.bias = nnx.Param(jnp.zeros(width)), nnx.Param(jnp.zeros(1))

    def __call__(self, features: jax.Array) -> jax.Array:
        return jax.nn.standardize(features) @ self.direction[...] + self.bias[...]


def log_probs_and_entropy(network: Network, nodes: Nodes) -> tuple[jax.Array, jax.Array]:
    """Each node's log-probability, and the entropy of its distribution."""
    log_probs = jax.nn.log_softmax(network.logits(_states(network, nodes)))
    taken = jnp.take_along_axis(log_probs, nodes.tree.tokens.clip(min=0)[..., None], axis=-1)
    return taken[..., 0], -jnp.sum(jnp.exp(log_probs) * log_probs, axis=-1)


def values(network: Network, nodes: Nodes) -> jax.Array:
    assert network.head is not None
    return network.head(_states(network, nodes))


def policy_loss(clip: float, network: Network, batch: PpoBatch) -> Sums:
    log_probs, _ = log_probs_and_entropy(network, batch.nodes)
    log_ratios = jnp.where(batch.visits > 0, log_probs - batch.old_log_probs, 0)
    signed = jnp.stack([batch.positive_advantages, batch.negative_advantages])
    loss = jax.vmap(partial(losses.ppo_policy_loss, log_ratios, clip_range=clip))(signed)
    return loss.sum(), {"clipped": jnp.sum(batch.visits * (abs(jnp.expm1(log_ratios)) > clip))}


def value_loss(network: Network, batch: PpoBatch) -> Sums:
    errors = losses.ppo_value_loss(values(network, batch.nodes), batch.returns)
    return jnp.sum(batch.visits * errors), {}


def trace_step(
    policy: Learner, value: Learner, clip: float, longest: int
) -> list[jax.stages.Traced]:
    """The traces of both models' passes, over full rows or rows of the longest episode."""
    tree, _ = build_tree([(0,) * longest])
    trees = stack_trees([tree], policy.pass_rows, policy.settings.pack_tokens)
    batch = PpoBatch(Nodes(trees, trees.positions), *np.zeros((5, *trees.tokens.shape), "f4"))
    of_policy = policy.trace(Partial(policy_loss, clip), batch)
    return [of_policy, value.trace(Partial(value_loss), batch)]


def _states(network: Network, nodes: Nodes) -> jax.Array:
    # A node always sees itself, even in a row of zeros.
    reach: Any = jnp.maximum(nodes.tree.reach, jnp.arange(1, nodes.parents.shape[1] + 1))
    return network(nodes.tree._replace(reach=reach), nodes.parents)
