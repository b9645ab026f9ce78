"""PPO over tokens (Schulman et al. 2017), with a KL reward (Ziegler et al. 2019).

Episodes are packed into trees, so a token that many of them drew is one node. It carries the sum
of their advantages, and the losses are just what they would be with a row for each episode. The
more a policy has settled, the less an iteration costs.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from elmjax.lm.mesh import fetch, move_to_mesh, shard_batch
from elmjax.lm.prefill import round_up
from elmjax.lm.tree import Tokens, Tree, build_tree
from elmjax.train import losses
from elmjax.train.learner import Arrays, Learner, Network, Optimizer, assemble
from elmjax.train.packing import fill_rows, stack_trees
from elmjax.train.settings import PpoSettings

_advantages = jax.jit(losses.advantages)


class Episode(NamedTuple):
    tokens: Tokens  # The first is given, and the rest are actions.
    reward: float  # For the last action.


class Nodes(NamedTuple):
    """Rows of trees. A node is the action that drew its token. Each is [rows, slots]."""

    tree: Tree
    parents: np.ndarray  # The slot of the state in which it was drawn.


class PpoBatch(NamedTuple):
    """What the episodes through each node teach. Each is [rows, slots]."""

    old: np.ndarray  # Its log-probability when it was drawn.
    gains: np.ndarray  # The sum of their positive advantages,
    regrets: np.ndarray  # and of their negative ones.
    returns: np.ndarray  # Their mean.
    visits: np.ndarray  # How many they are.


class ValueHead(nnx.Module):
    """One number from a token's features. It starts at zero."""

    def __init__(self, width: int) -> None:
        self.direction, self.bias = nnx.Param(jnp.zeros(width)), nnx.Param(jnp.zeros(1))

    def __call__(self, features: jax.Array) -> jax.Array:
        return jax.nn.standardize(features) @ self.direction[...] + self.bias[...]


class Ppo:
    """`value` has a `ValueHead`. The policy's settings say how episodes are packed and batched."""

    def __init__(
        self, policy: Learner, value: Learner, reference: Network, settings: PpoSettings
    ) -> None:
        self._policy, self._value, self._reference = (
            policy,
            value,
            move_to_mesh(reference, policy.mesh),
        )
        self._settings, self._descents = settings, (Optimizer(policy), Optimizer(value))

    @property
    def state(self) -> dict[str, Any]:
        return {"policy": self._descents[0].state, "value": self._descents[1].state}

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        self._descents[0].state, self._descents[1].state = state["policy"], state["value"]

    def assess(self, episodes: Sequence[Episode]) -> tuple[Nodes, PpoBatch, dict[str, float]]:
        """What episodes of the present policy teach, and figures that describe them."""
        settings = self._settings
        nodes, paths, live = self._lay_out(episodes)
        rows = np.arange(len(nodes.parents))
        old, entropy = self._over(nodes, rows, _choices, self._policy.network())
        reference, _ = self._over(nodes, rows, _choices, self._reference)
        (values,) = self._over(nodes, rows, _values, self._value.network())

        divergence, values = live * (old - reference).take(paths), values.take(paths)
        rewards = -settings.kl_cost * divergence
        rewards[np.arange(len(paths)), live.sum(axis=1) - 1] += [e.reward for e in episodes]
        rewards /= settings.reward_scale
        advantage = _advantages(rewards, values, live, settings.discount, settings.trace)
        advantage, values = np.asarray(advantage)[live], values[live]
        returns = advantage + values
        outcomes = rewards[:, ::-1].cumsum(axis=1)[:, ::-1][live]
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)

        def by_node(numbers: np.ndarray | None) -> np.ndarray:
            return np.bincount(paths[live], numbers, old.size).astype("f4").reshape(old.shape)

        visits = by_node(None)
        signed = by_node(advantage.clip(min=0)), by_node(advantage.clip(max=0))
        figures = {
            "kl": divergence.sum() / len(episodes),
            "tokens": live.sum() / len(episodes),
            "entropy": entropy.take(paths)[live].mean(),
            # Of the rewards that really followed: GAE's returns would flatter the value model.
            "explained_variance": 1 - np.var(outcomes - values) / (np.var(outcomes) + 1e-12),
        }
        lesson = PpoBatch(old, *signed, by_node(returns) / visits.clip(min=1), visits)
        return nodes, lesson, {name: float(figure) for name, figure in figures.items()}

    def learn(self, nodes: Nodes, lesson: PpoBatch, rate: float, seed: int) -> dict[str, float]:
        """Take the steps of `epochs` passes over the rows, with both models."""
        settings, policy, value = self._policy.settings, self._policy, self._value
        assert settings.batch and settings.learning_rate and value.settings.learning_rate
        rates = rate, rate * value.settings.learning_rate / settings.learning_rate
        count, rng = len(nodes.parents), np.random.default_rng(seed)
        order = np.concatenate([rng.permutation(count) for _ in range(math.ceil(settings.epochs))])
        order = order[: math.ceil(settings.epochs * count)]
        size = min(settings.batch * (settings.accumulate or 1), count)
        clipped: list[jax.Array] = []

        def passes(learner: Learner, loss: Any, rows: np.ndarray) -> Iterator[tuple[Any, Arrays]]:
            for batch in self._batches((nodes, lesson), rows):
                static = self._settings.clip, learner.layout, loss, settings.remat
                (total, outside), gradient = _gradient(
                    learner.weights, learner.frozen, batch, *static
                )
                clipped.append(outside)
                yield total, gradient

        # Each step has the same divisor, so that a token counts the same in a crowded row.
        tokens = math.ceil(lesson.visits.sum() * size / count)
        parts = self._descents, (policy, value), (_policy_loss, _value_loss), rates
        for start in range(0, len(order), size):
            for descent, learner, loss, own_rate in zip(*parts, strict=True):
                descent.step(passes(learner, loss, order[start : start + size]), tokens, own_rate)
        return {"clip_share": float(sum(map(float, clipped)) / lesson.visits[order].sum())}

    def _lay_out(self, episodes: Sequence[Episode]) -> tuple[Nodes, np.ndarray, np.ndarray]:
        """The rows; [episodes, time] nodes, counted through all rows; and which are actions."""
        slots = self._policy.settings.pack_tokens
        grown = list(map(build_tree, fill_rows((e.tokens for e in episodes), slots, stretch=False)))
        trees = stack_trees([tree for tree, _ in grown], len(grown), slots)
        parents, found = np.zeros_like(trees.tokens), {}
        for row, (_, own) in enumerate(grown):
            for tokens, path in own.items():
                parents[row, path[1:]], found[tokens] = path[:-1], path[1:] + row * len(parents[0])
        lengths = np.array([len(e.tokens) - 1 for e in episodes])
        live = np.arange(round_up(int(lengths.max()), 128)) < lengths[:, None]
        paths = np.zeros(live.shape, int)
        paths[live] = np.concatenate([found[e.tokens] for e in episodes])
        return Nodes(trees, parents), paths, live

    def _batches(self, arrays: Any, rows: np.ndarray) -> Iterator[Any]:
        """A short batch is filled with rows of zeros, which teach nothing."""
        mesh, size = self._policy.mesh, self._policy.settings.batch or 1
        for start in range(0, len(rows), size):
            chosen = rows[start : start + size]
            spare = self._policy.rows - len(chosen)
            yield shard_batch(mesh, jax.tree.map(partial(_take, chosen, spare), arrays))

    def _over(self, nodes: Nodes, rows: np.ndarray, read: Any, network: Network) -> np.ndarray:
        size = self._policy.settings.batch
        parts = [_read(network, batch, read) for batch in self._batches(nodes, rows)]
        return np.concatenate([fetch(part)[:, :size] for part in parts], 1)[:, : len(rows)]


def trace_step(policy: Learner, value: Learner, settings: PpoSettings, longest: int) -> list[Any]:
    """The traces of both models' passes, over full rows or rows of the longest episode."""
    own, mesh = policy.settings, policy.mesh
    trees = stack_trees([build_tree([(0,) * longest])[0]], policy.rows, own.pack_tokens)
    lesson = PpoBatch(*np.zeros((5, *trees.tokens.shape), "f4"))
    batch = shard_batch(mesh, (Nodes(trees, trees.positions), lesson))
    return [
        _gradient.trace(m.weights, m.frozen, batch, settings.clip, m.layout, loss, own.remat)
        for m, loss in ((policy, _policy_loss), (value, _value_loss))
    ]


def _take(rows: np.ndarray, spare: int, array: np.ndarray) -> np.ndarray:
    return np.pad(array[rows], [(0, spare), (0, 0)])


def _states(network: Network, nodes: Nodes, remat: bool) -> jax.Array:
    # A node always sees itself, even in a row of zeros.
    reach: Any = jnp.maximum(nodes.tree.reach, jnp.arange(1, nodes.parents.shape[1] + 1))
    tree = nodes.tree._replace(reach=reach)
    return jnp.take_along_axis(network(tree, remat), nodes.parents[..., None], axis=1)


def _choices(network: Network, nodes: Nodes, remat: bool = False) -> list[jax.Array]:
    """Each node's log-probability, and the entropy of the draw."""
    chances = jax.nn.log_softmax(network.logits(_states(network, nodes, remat)))
    drawn = jnp.take_along_axis(chances, nodes.tree.tokens.clip(min=0)[..., None], axis=-1)
    return [drawn[..., 0], -jnp.sum(jnp.exp(chances) * chances, axis=-1)]


def _values(network: Network, nodes: Nodes, remat: bool = False) -> list[jax.Array]:
    return [network.head(_states(network, nodes, remat))]


@partial(jax.jit, static_argnames="read")
def _read(network: Network, nodes: Nodes, read: Any) -> jax.Array:
    return jnp.stack(read(network, nodes))


def _policy_loss(network: Network, batch: Any, clip: float, remat: bool) -> tuple[jax.Array, Any]:
    """With it, how many tokens have moved past the clip."""
    nodes, lesson = batch
    log_ratio = jnp.where(lesson.visits > 0, _choices(network, nodes, remat)[0] - lesson.old, 0)
    loss = losses.clipped_loss(log_ratio, jnp.stack([lesson.gains, lesson.regrets]), clip)
    return loss, jnp.sum(lesson.visits * (abs(jnp.expm1(log_ratio)) > clip))


def _value_loss(network: Network, batch: Any, clip: float, remat: bool) -> tuple[jax.Array, Any]:
    nodes, lesson = batch
    return losses.value_loss(_values(network, nodes, remat)[0], lesson.returns, lesson.visits), 0


@partial(jax.jit, static_argnums=(4, 5, 6))
@partial(jax.value_and_grad, has_aux=True)
def _gradient(
    weights: Arrays, frozen: Arrays, batch: Any, clip: float, layout: Any, loss: Any, remat: bool
) -> Any:
    return loss(assemble(layout, weights, frozen), batch, clip, remat)
