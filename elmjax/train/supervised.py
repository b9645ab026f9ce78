"""Supervised training, of every weight or of adapters alone.

Which rows a step takes follows from the seed and the step's number, so the descent's state and that
number are all that a checkpoint needs.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from elmjax.lm.mesh import by_rows
from elmjax.lm.prefill import round_up
from elmjax.train.learner import Arrays, Descent, Diverged, Learner, assemble, rate_at
from elmjax.train.losses import next_token_loss
from elmjax.train.packing import Batch, Example, Pack, pack, stack


class Course:
    """One schedule of optimiser steps over a set of examples. It changes the learner's weights."""

    def __init__(self, learner: Learner, examples: Sequence[Example], seed: int) -> None:
        self._learner, self._seed, settings = learner, seed % 2**63, learner.settings
        self._packs = pack(examples, settings.pack_tokens)
        self._predictions = _predictions(self._packs)
        self._rows = min((settings.batch or 1) * (settings.accumulate or 1), len(self._packs))
        self.steps = math.ceil(settings.epochs * len(self._packs) / self._rows)
        self.descent = Descent(learner)

    def run(self, done: int = 0) -> Iterator[dict[str, float]]:
        """Take the steps after the first `done`, and yield each one's figures."""
        order = islice(self._shuffled(), done * self._rows, None)
        for step in range(done, self.steps):
            yield self._step(list(islice(order, self._rows)), step)

    def _shuffled(self) -> Iterator[Pack]:
        for epoch in count():
            for index in np.random.default_rng([self._seed, epoch]).permutation(len(self._packs)):
                yield self._packs[index]

    def _step(self, packs: list[Pack], step: int) -> dict[str, float]:
        learner, settings = self._learner, self._learner.settings
        passes = (
            _gradient(learner.weights, learner.frozen, batch, learner.layout, settings.remat)
            for batch in batches(learner, packs, self._predictions)
        )
        try:
            return self.descent.step(passes, _tokens(packs), rate_at(step, self.steps, settings))
        except Diverged:
            raise Diverged(
                f"training diverged at step {step + 1}; start anew with a lower train.learning_rate"
            ) from None


def mean_loss(learner: Learner, examples: Sequence[Example]) -> float:
    """In nats for each token that carries loss."""
    packs = pack(examples, learner.settings.pack_tokens)
    total = sum(
        float(_score(learner.weights, learner.frozen, batch, learner.layout, False))
        for batch in batches(learner, packs, _predictions(packs))
    )
    return total / _tokens(packs)


def batches(learner: Learner, packs: Sequence[Pack], predictions: int) -> Iterator[Batch]:
    rows, slots = learner.settings.batch or 1, learner.settings.pack_tokens
    even = rows + -rows % learner.mesh.shape["data"]
    for start in range(0, len(packs), rows):
        yield by_rows(learner.mesh, stack(packs[start : start + rows], even, slots, predictions))


def _loss(weights: Arrays, frozen: Arrays, batch: Batch, layout: Any, remat: bool) -> jax.Array:
    network = assemble(layout, weights, frozen)
    # Only the tokens that carry loss meet the vocabulary, which is the model's largest matrix.
    scored = jnp.take_along_axis(network(batch.tree, remat), batch.sources[..., None], axis=1)
    logits = network.transformer.vocabulary.logits(scored)
    return next_token_loss(logits, jnp.asarray(batch.targets), jnp.asarray(batch.weights))


_score = jax.jit(_loss, static_argnums=(3, 4))
_gradient = jax.jit(jax.value_and_grad(_loss), static_argnums=(3, 4))


def _predictions(packs: Sequence[Pack]) -> int:
    return round_up(max(scored.shape[1] for _, scored in packs), 128)


def _tokens(packs: Sequence[Pack]) -> int:
    return sum(int(scored[2].sum()) for _, scored in packs)
