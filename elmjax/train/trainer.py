"""Optimiser steps over a fixed set of packed rows, whatever their loss.

Which rows a step takes follows from the seed and the step's number, so the descent's state and that
number are all that a checkpoint needs.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, islice
from typing import Any

import numpy as np

from elmjax.train.learner import Arrays, Diverged, Learner, Optimizer, learning_rate_at

# From some rows: each pass's summed loss with its gradient, and how many terms the sums have.
Gradients = Callable[[list[Any]], tuple[Iterable[tuple[Any, Arrays]], int]]


class Trainer:
    """It changes the learner's weights."""

    def __init__(
        self, learner: Learner, packs: Sequence[Any], gradients: Gradients, seed: int
    ) -> None:
        self._packs, self._gradients, self._seed = packs, gradients, seed % 2**63
        self._settings = settings = learner.settings
        self._rows = min((settings.batch or 1) * (settings.accumulate or 1), len(packs))
        self.steps = math.ceil(settings.epochs * len(packs) / self._rows)
        self.optimizer = Optimizer(learner)

    def run(self, done: int = 0) -> Iterator[dict[str, float]]:
        """Take the steps after the first `done`, and yield each one's figures."""
        order = islice(self._shuffled(), done * self._rows, None)
        for step in range(done, self.steps):
            passes, terms = self._gradients(list(islice(order, self._rows)))
            try:
                figures = self.optimizer.step(
                    passes, terms, learning_rate_at(step, self.steps, self._settings)
                )
            except Diverged:
                raise Diverged(
                    f"training diverged at step {step + 1}; "
                    "start anew with a lower train.learning_rate"
                ) from None
            yield figures

    def _shuffled(self) -> Iterator[Any]:
        for epoch in count():
            for index in np.random.default_rng([self._seed, epoch]).permutation(len(self._packs)):
                yield self._packs[index]
