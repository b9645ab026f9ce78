"""PPO over tokens (Schulman et al. 2017), with a KL reward (Ziegler et al. 2019).

Episodes are packed into trees, so a token that many of them sampled is one node. It carries the sum
of their advantages, and the losses are just what they would be with a row for each episode. The
more a policy has settled, the less an iteration costs.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from random import Random
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from elmjax.config import merge_into
from elmjax.core import UsageError
from elmjax.lm.mesh import fetch, move_to_mesh, shard_batch
from elmjax.lm.model import Model, ModelInput
from elmjax.lm.next_token import Sampling
from elmjax.lm.prefill import round_up
from elmjax.lm.transformer import Transformer
from elmjax.lm.tree import Tokens, Tree, build_tree
from elmjax.train import inputs, losses
from elmjax.train.learner import (
    Arrays,
    Diverged,
    Layout,
    Learner,
    LossAndGradient,
    Network,
    Optimizer,
    assemble,
)
from elmjax.train.packing import fill_rows, stack_trees
from elmjax.train.settings import PpoSettings

Rows = TypeVar("Rows")
_gae = jax.jit(losses.generalized_advantage_estimation)


@dataclass(frozen=True)
class Episode:
    """A prompt and the completion that the policy sampled. `PpoTrainer.sample` makes them.

    Attributes:
        tokens: The prompt's tokens, and then the sampled ones, which are the actions.
        prompt_length: How many of the tokens are the prompt's.
        prompt: The prompt as it was given.
        completion: The text of the completion.
    """

    tokens: Tokens = field(repr=False)
    _: KW_ONLY
    prompt_length: int = field(default=1, repr=False)
    prompt: ModelInput = ""
    completion: str = ""


class Nodes(NamedTuple):
    """Rows of trees. A node is the action that sampled its token. Each array is [rows, slots]."""

    tree: Tree
    parents: np.ndarray  # The slot of the state in which it was sampled.


class PpoBatch(NamedTuple):
    """The nodes, and the targets that their episodes give them. Each array is [rows, slots]."""

    nodes: Nodes
    old_log_probs: np.ndarray  # When it was sampled.
    # The policy's loss is linear in advantages of one sign, so those can be summed beforehand.
    positive_advantages: np.ndarray
    negative_advantages: np.ndarray
    returns: np.ndarray  # Their mean.
    visits: np.ndarray  # The number of episodes in which the node is an action.


# From a network, a batch, the clip range and `remat`: the summed loss, and the clipped actions.
Loss = Callable[[Network, PpoBatch, float, bool], tuple[jax.Array, jax.Array]]
Readout = Callable[[Network, Nodes], list[jax.Array]]


class ValueHead(nnx.Module):
    """One number from a token's features. It starts at zero."""

    def __init__(self, width: int) -> None:
        self.direction, self.bias = nnx.Param(jnp.zeros(width)), nnx.Param(jnp.zeros(1))

    def __call__(self, features: jax.Array) -> jax.Array:
        return jax.nn.standardize(features) @ self.direction[...] + self.bias[...]


class PpoTrainer:
    """Proximal policy optimisation: makes a model sample completions that earn a high reward.

    You own the loop: sample episodes, score them however you like, and take a step. The value
    model starts as a second copy of the model.

    Example:
        >>> trainer = PpoTrainer(model, learning_rate=1e-3)
        >>> for _ in range(20):
        ...     episodes = trainer.sample(["A number:"] * 64, max_new_tokens=4)
        ...     trainer.step(episodes, [episode.completion.count("7") for episode in episodes])
        >>> tuned = trainer.model

    Args:
        model: The model to start from. It is not changed.
        reference: The model that the policy is held near. By default it is `model`.
        kl_cost: The reward that is taken off for each nat of divergence from the reference.
        clip_range: A token is pushed no further once its probability has changed by this share.
        discount: The factor by which a reward counts less for each token that it lies ahead.
        gae_lambda: As in `generalized_advantage_estimation`.
        reward_scale: The rough size of your rewards. The value model predicts in this unit.
        value_learning_rate: By default it is eight times the policy's.
        seed: Decides the samples, the order of learning, and the start of any LoRA adapters.
        **settings: Those of the group `train`, as for `SftTrainer`. Here `epochs` counts the passes
            over one step's episodes, and `clip` is still the largest norm of a gradient. The
            learning rate is constant, the optimiser is AdamW and there is no weight decay, unless
            you set the last two.

    Attributes:
        history: The metrics that each call of `step` has returned.

    Raises:
        UsageError: A setting is unknown or out of range, or the reference has another tokenizer.
    """

    def __init__(
        self,
        model: Model,
        *,
        reference: Model | None = None,
        kl_cost: float = 0.05,
        clip_range: float = 0.2,
        discount: float = 1.0,
        gae_lambda: float = 0.99,
        reward_scale: float = 1.0,
        value_learning_rate: float | None = None,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        if "warmup" in settings:
            raise UsageError("PpoTrainer keeps its learning rate constant, so it takes no warmup")
        given = {"kl_cost": kl_cost, "discount": discount, "reward_scale": reward_scale}
        given |= {"clip": clip_range, "gae_lambda": gae_lambda}
        try:
            ppo = merge_into(PpoSettings(), given, {"value_learning_rate": value_learning_rate})
        except UsageError as error:  # The setting is ppo.clip, but here `clip` is the gradient's.
            raise UsageError(str(error).replace("set clip ", "set clip_range ")) from None
        defaults = {"optimizer": "adamw", "weight_decay": 0.0}
        policy = inputs.make_learner(model, seed, defaults | settings)
        if reference is not None:
            inputs.check_reference(reference, model)
        _ = model.tokenizer  # It is loaded now, so that every copy of the model shares it.
        self._base, self._rng = model, Random(f"ppo {seed}")
        self.history: list[dict[str, float]] = []
        anchor = Network((reference or model).transformer)
        self._prepare(policy, model.transformer, anchor, ppo, int(seed))

    @classmethod
    def from_learner(
        cls,
        policy: Learner,
        start: Transformer,
        reference: Network,
        settings: PpoSettings,
        seed: int,
        **modules: nnx.Module,
    ) -> Self:
        """For the package's own trainings, which call `make_batch` and `update` themselves.

        The value model starts from `start` and the `modules` that are trained with it.
        """
        trainer = cls.__new__(cls)
        trainer._prepare(policy, start, reference, settings, seed, **modules)
        return trainer

    def _prepare(
        self,
        policy: Learner,
        start: Transformer,
        reference: Network,
        settings: PpoSettings,
        seed: int,
        **modules: nnx.Module,
    ) -> None:
        rate = settings.value_learning_rate or 8 * (policy.settings.learning_rate or 0)
        value_settings, head = (
            replace(policy.settings, learning_rate=rate),
            ValueHead(start.shape.width),
        )
        self._policy, self._value = (
            policy,
            Learner(start, value_settings, seed, head=head, **modules),
        )
        self._reference, self._settings = move_to_mesh(reference, policy.mesh), settings
        self._optimizers = Optimizer(self._policy), Optimizer(self._value)

    @property
    def model(self) -> Model:
        """A new `Model` with the policy's weights as they are now, and any adapters merged in."""
        return self._base.with_transformer(self._policy.model())

    def sample(
        self,
        prompts: Sequence[ModelInput],
        max_new_tokens: int = 64,
        *,
        stop: str | Sequence[str] = (),
    ) -> list[Episode]:
        """Sample a completion of each prompt from the policy. Each call gives new samples.

        The temperature is 1 and no token is ruled out, since PPO needs the policy's own samples.

        Args:
            prompts: As for `Model.generate`. Repeat a prompt to get several samples of it.
            max_new_tokens: The most tokens in a completion.
            stop: A completion ends before the first of these strings.

        Returns:
            An episode for each prompt.

        Raises:
            UsageError: A prompt and `max_new_tokens` together do not fit the model's context.
        """
        if max_new_tokens < 1:
            raise UsageError(f"max_new_tokens must be 1 or more, not {max_new_tokens}")
        policy = copy.copy(self._base)  # Unlike `self.model`, it costs no checksum.
        policy.transformer = self._policy.model()
        samples = policy.sample(prompts, max_new_tokens, Sampling(), self._rng, stop)
        return [
            Episode(start + new, prompt_length=len(start), prompt=prompt, completion=text)
            for prompt, (start, new, text) in zip(prompts, samples, strict=True)
        ]

    def step(self, episodes: Sequence[Episode], rewards: Sequence[float]) -> dict[str, float]:
        """Take one iteration of PPO, which trains both the policy and the value model.

        Args:
            episodes: What `sample` has returned since the last step.
            rewards: [episodes], the reward for each whole completion. Higher is better.

        Returns:
            The means over the episodes of the `reward`, of the `kl` from the reference in nats and
            of the number of `tokens`; the mean `entropy` of a token in nats; the value model's
            `explained_variance`; and `clip_share`, the share of tokens that passed the clip range.

        Raises:
            UsageError: There is not one finite reward for each episode, or training has diverged.
                The weights are then as they were before the call.
        """
        episodes = inputs.read_records("episodes", episodes, self._checked)
        try:
            scores = np.asarray(rewards, float)
        except (TypeError, ValueError):
            scores = np.array(np.nan)
        if scores.shape != (len(episodes),) or not np.isfinite(scores).all():
            raise UsageError(
                f"rewards must be {len(episodes)} finite numbers, one for each episode, "
                f"not {rewards!r:.80}"
            )
        batch, metrics = self.make_batch(episodes, scores.tolist())
        before, rate = self.state, self._policy.settings.learning_rate or 0
        try:
            metrics |= self.update(batch, rate, self._rng.getrandbits(63))
        except Diverged as error:
            self.state = before
            raise Diverged(f"PPO diverged: {error}; lower the learning rate") from None
        self.history.append({"reward": float(scores.mean()), **metrics})
        return self.history[-1]

    def _checked(self, episode: Episode) -> Episode:
        if not isinstance(episode, Episode):
            raise UsageError(f"expected an Episode from sample(), not {episode!r:.80}")
        inputs.check_tokens(self._base, episode.tokens)
        if not 0 < episode.prompt_length < len(episode.tokens):
            raise UsageError("an episode needs at least one token of prompt and one of completion")
        return replace(episode, tokens=tuple(episode.tokens))

    @property
    def state(self) -> dict[str, Any]:
        """Both models' weights and optimiser states, for a checkpoint."""
        return {"policy": self._optimizers[0].state, "value": self._optimizers[1].state}

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        self._optimizers[0].state, self._optimizers[1].state = state["policy"], state["value"]

    def make_batch(
        self, episodes: Sequence[Episode], scores: Sequence[float]
    ) -> tuple[PpoBatch, dict[str, float]]:
        """The first half of `step`: the targets for episodes of the present policy, and metrics."""
        settings = self._settings
        nodes, paths, mask = self._pack(episodes)
        log_probs, entropy = self._forward(nodes, _log_probs_and_entropy, self._policy.network())
        reference, _ = self._forward(nodes, _log_probs_and_entropy, self._reference)
        (values,) = self._forward(nodes, _values, self._value.network())

        kl, values = mask * (log_probs - reference).take(paths), values.take(paths)
        rewards = -settings.kl_cost * kl
        rewards[np.arange(len(paths)), mask.sum(axis=1) - 1] += scores
        rewards /= settings.reward_scale
        padded = _gae(
            rewards, values, mask, discount=settings.discount, gae_lambda=settings.gae_lambda
        )
        advantages, values = np.asarray(padded)[mask], values[mask]
        returns = advantages + values
        rewards_to_go = rewards[:, ::-1].cumsum(axis=1)[:, ::-1][mask]
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

        def sum_by_node(numbers: np.ndarray | None) -> np.ndarray:
            sums = np.bincount(paths[mask], numbers, log_probs.size)
            return sums.astype("f4").reshape(log_probs.shape)

        visits = sum_by_node(None)
        signed = sum_by_node(advantages.clip(min=0)), sum_by_node(advantages.clip(max=0))
        # Against the rewards that really followed: GAE's returns would flatter the value model.
        unexplained = np.var(rewards_to_go - values) / (np.var(rewards_to_go) + 1e-12)
        metrics = {
            "kl": kl.sum() / len(episodes),
            "tokens": mask.sum() / len(episodes),
            "entropy": entropy.take(paths)[mask].mean(),
            "explained_variance": 1 - unexplained,
        }
        mean_returns = sum_by_node(returns) / visits.clip(min=1)
        batch = PpoBatch(nodes, log_probs, *signed, mean_returns, visits)
        return batch, {name: float(metric) for name, metric in metrics.items()}

    def update(self, batch: PpoBatch, rate: float, seed: int) -> dict[str, float]:
        """The second half of `step`: `epochs` passes over the rows, with both models."""
        settings, policy, value = self._policy.settings, self._policy, self._value
        assert settings.batch and settings.learning_rate and value.settings.learning_rate
        rates = rate, rate * value.settings.learning_rate / settings.learning_rate
        count, rng = len(batch.visits), np.random.default_rng(seed)
        order = np.concatenate([rng.permutation(count) for _ in range(math.ceil(settings.epochs))])
        order = order[: math.ceil(settings.epochs * count)]
        size = min(settings.batch * (settings.accumulate or 1), count)
        clipped: list[jax.Array] = []

        def passes(learner: Learner, loss: Loss, rows: np.ndarray) -> Iterator[LossAndGradient]:
            for part in self._minibatches(batch, rows):
                options = self._settings.clip, learner.layout, loss, settings.remat
                (total, outside), gradient = _gradient(
                    learner.weights, learner.frozen, part, *options
                )
                clipped.append(outside)
                yield total, gradient

        # Each step has the same divisor, so that a token counts the same in a crowded row.
        tokens = math.ceil(batch.visits.sum() * size / count)
        parts = self._optimizers, (policy, value), (_policy_loss, _value_loss), rates
        for start in range(0, len(order), size):
            for optimizer, learner, loss, own_rate in zip(*parts, strict=True):
                optimizer.step(passes(learner, loss, order[start : start + size]), tokens, own_rate)
        return {"clip_share": float(sum(map(float, clipped)) / batch.visits[order].sum())}

    def _pack(self, episodes: Sequence[Episode]) -> tuple[Nodes, np.ndarray, np.ndarray]:
        """The rows; the [episodes, time] nodes of the actions, counted through all rows; a mask."""
        slots = self._policy.settings.pack_tokens
        rows = fill_rows((e.tokens for e in episodes), slots, stretch=False)
        built = list(map(build_tree, rows))
        trees = stack_trees([tree for tree, _ in built], len(built), slots)
        parents, found = np.zeros_like(trees.tokens), {}
        for row, (_, own) in enumerate(built):
            for tokens, path in own.items():
                parents[row, path[1:]], found[tokens] = path[:-1], path + row * len(parents[0])
        actions = [found[e.tokens][e.prompt_length :] for e in episodes]
        lengths = np.array(list(map(len, actions)))
        mask = np.arange(round_up(int(lengths.max()), 128)) < lengths[:, None]
        paths = np.zeros(mask.shape, int)
        paths[mask] = np.concatenate(actions)
        return Nodes(trees, parents), paths, mask

    def _minibatches(self, arrays: Rows, rows: np.ndarray) -> Iterator[Rows]:
        """A short one is padded with rows of zeros, which carry no loss."""
        mesh, size = self._policy.mesh, self._policy.settings.batch or 1
        for start in range(0, len(rows), size):
            chosen = rows[start : start + size]
            spare = self._policy.rows - len(chosen)
            yield shard_batch(mesh, jax.tree.map(partial(_take, chosen, spare), arrays))

    def _forward(self, nodes: Nodes, readout: Readout, network: Network) -> np.ndarray:
        size, rows = self._policy.settings.batch, np.arange(len(nodes.parents))
        parts = [_read_out(network, part, readout) for part in self._minibatches(nodes, rows)]
        return np.concatenate([fetch(part)[:, :size] for part in parts], 1)[:, : len(rows)]


def trace_step(
    policy: Learner, value: Learner, settings: PpoSettings, longest: int
) -> list[jax.stages.Traced]:
    """The traces of both models' passes, over full rows or rows of the longest episode."""
    own, mesh = policy.settings, policy.mesh
    trees = stack_trees([build_tree([(0,) * longest])[0]], policy.rows, own.pack_tokens)
    targets = np.zeros((5, *trees.tokens.shape), "f4")
    batch = shard_batch(mesh, PpoBatch(Nodes(trees, trees.positions), *targets))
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


def _log_probs_and_entropy(network: Network, nodes: Nodes, remat: bool = False) -> list[jax.Array]:
    """Each node's log-probability, and the entropy of the distribution that it came from."""
    log_probs = jax.nn.log_softmax(network.logits(_states(network, nodes, remat)))
    taken = jnp.take_along_axis(log_probs, nodes.tree.tokens.clip(min=0)[..., None], axis=-1)
    return [taken[..., 0], -jnp.sum(jnp.exp(log_probs) * log_probs, axis=-1)]


def _values(network: Network, nodes: Nodes, remat: bool = False) -> list[jax.Array]:
    assert network.head is not None
    return [network.head(_states(network, nodes, remat))]


@partial(jax.jit, static_argnames="readout")
def _read_out(network: Network, nodes: Nodes, readout: Readout) -> jax.Array:
    return jnp.stack(readout(network, nodes))


def _policy_loss(
    network: Network, batch: PpoBatch, clip: float, remat: bool
) -> tuple[jax.Array, jax.Array]:
    log_probs, _ = _log_probs_and_entropy(network, batch.nodes, remat)
    log_ratios = jnp.where(batch.visits > 0, log_probs - batch.old_log_probs, 0)
    signed = jnp.stack([batch.positive_advantages, batch.negative_advantages])
    loss = jax.vmap(partial(losses.ppo_policy_loss, log_ratios, clip_range=clip))(signed)
    return loss.sum(), jnp.sum(batch.visits * (abs(jnp.expm1(log_ratios)) > clip))


def _value_loss(
    network: Network, batch: PpoBatch, clip: float, remat: bool
) -> tuple[jax.Array, jax.Array]:
    (values,) = _values(network, batch.nodes, remat)
    return jnp.sum(batch.visits * losses.ppo_value_loss(values, batch.returns)), jnp.zeros(())


@partial(jax.jit, static_argnums=(4, 5, 6))
@partial(jax.value_and_grad, has_aux=True)
def _gradient(
    weights: Arrays,
    frozen: Arrays,
    batch: PpoBatch,
    clip: float,
    layout: Layout,
    loss: Loss,
    remat: bool,
) -> tuple[jax.Array, jax.Array]:
    return loss(assemble(layout, weights, frozen), batch, clip, remat)
