"""Supervised training, of every weight or of adapters alone."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from elmjax.lm.mesh import shard_batch
from elmjax.lm.prefill import round_up
from elmjax.train.learner import Arrays, Learner, assemble
from elmjax.train.losses import next_token_loss
from elmjax.train.packing import Batch, Example, Pack, pack, stack
from elmjax.train.trainer import Trainer


class SftTrainer(Trainer):
    """Steps down the next-token loss of a set of examples."""

    def __init__(self, learner: Learner, examples: Sequence[Example], seed: int) -> None:
        packs = pack(examples, learner.settings.pack_tokens)
        self._learner, self._predictions = learner, _predictions(packs)
        super().__init__(learner, packs, self._gradients_of, seed)

    def _gradients_of(self, packs: list[Pack]) -> tuple[Iterable[tuple[Any, Arrays]], int]:
        learner = self._learner
        passes = (
            _gradient(
                learner.weights, learner.frozen, batch, learner.layout, learner.settings.remat
            )
            for batch in batches(learner, packs, self._predictions)
        )
        return passes, _tokens(packs)


def mean_loss(learner: Learner, examples: Sequence[Example]) -> float:
    """In nats for each token that carries loss."""
    packs = pack(examples, learner.settings.pack_tokens)
    total = sum(
        float(_score(learner.weights, learner.frozen, batch, learner.layout, False))
        for batch in batches(learner, packs, _predictions(packs))
    )
    return total / _tokens(packs)


def trace_step(learner: Learner, longest: int) -> Any:
    """The trace of a pass over full rows, or rows of the longest example if those are longer."""
    slots = learner.settings.pack_tokens
    packs = pack([Example((0,) * max(slots, longest), 1)], slots)
    batch, remat = next(batches(learner, packs, _predictions(packs))), learner.settings.remat
    return _gradient.trace(learner.weights, learner.frozen, batch, learner.layout, remat)


def batches(learner: Learner, packs: Sequence[Pack], predictions: int) -> Iterator[Batch]:
    rows, slots = learner.settings.batch or 1, learner.settings.pack_tokens
    for start in range(0, len(packs), rows):
        some = packs[start : start + rows]
        yield shard_batch(learner.mesh, stack(some, learner.rows, slots, predictions))


def _loss(weights: Arrays, frozen: Arrays, batch: Batch, layout: Any, remat: bool) -> jax.Array:
    network = assemble(layout, weights, frozen)
    # Only the tokens that carry loss meet the vocabulary, which is the model's largest matrix.
    scored = jnp.take_along_axis(network(batch.tree, remat), batch.sources[..., None], axis=1)
    logits = network.logits(scored)
    return next_token_loss(logits, jnp.asarray(batch.targets), jnp.asarray(batch.weights))


_score = jax.jit(_loss, static_argnums=(3, 4))
_gradient = jax.jit(jax.value_and_grad(_loss), static_argnums=(3, 4))


def _predictions(packs: Sequence[Pack]) -> int:
    return round_up(max(scored.shape[1] for _, scored in packs), 128)


def _tokens(packs: Sequence[Pack]) -> int:
    return sum(int(scored[2].sum()) for _, scored in packs)
