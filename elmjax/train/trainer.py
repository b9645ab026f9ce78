"""Optimiser steps over a fixed set of packed rows, whatever their loss.

Which rows a step takes follows from the seed and the step's number, so the optimiser's state and
that number are all that a checkpoint needs.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import count, islice
from typing import Generic

import numpy as np

from elmjax.lm.model import Model
from elmjax.train.learner import Diverged, Learner, Optimizer, Row, learning_rate_at


class Trainer(ABC, Generic[Row]):
    """What `SftTrainer` and `DpoTrainer` share.

    A user gives them a `Model` and texts. The package's own trainings give them a `Learner` and
    tokens, and read the trained weights from that learner.
    """

    def __init__(
        self, base: Model | Learner, learner: Learner, packs: list[Row], seed: int
    ) -> None:
        self._base, self._learner = base, learner
        self._packs, self._seed = packs, int(seed) % 2**63
        self._rows = min(learner.step_rows, len(packs))
        self.steps = math.ceil(learner.settings.epochs * len(packs) / self._rows)
        """The number of optimiser steps in the whole training."""
        self.optimizer = Optimizer(learner)
        self.history: list[dict[str, float]] = []
        """The `loss`, `gradient_norm` and `learning_rate` of each step taken so far."""

    @abstractmethod
    def _step(self, packs: list[Row], rate: float) -> dict[str, float]:
        """Take one step of the optimiser on these rows."""

    @property
    def model(self) -> Model:
        """A new `Model` with the weights as they are now, and any LoRA adapters merged in."""
        assert isinstance(self._base, Model)
        return self._base.with_transformer(self._learner.model())

    def train(self) -> Model:
        """Take the steps that are left. After an interruption, call it again to go on.

        Returns:
            The trained model. The model that the trainer was given is unchanged.

        Raises:
            UsageError: A loss or a gradient is not finite. That step is not taken.
        """
        for _ in self.run(len(self.history)):
            pass
        return self.model

    def run(self, done: int = 0) -> Iterator[dict[str, float]]:
        """Take the steps after the first `done`, and yield the metrics of each."""
        order = islice(self._shuffled(), done * self._rows, None)
        for step in range(done, self.steps):
            rate = learning_rate_at(step, self.steps, self._learner.settings)
            try:
                self.history.append(self._step(list(islice(order, self._rows)), rate))
            except Diverged:
                raise Diverged(
                    f"training diverged at step {step + 1}; "
                    "start anew with a lower train.learning_rate"
                ) from None
            yield self.history[-1]

    def _shuffled(self) -> Iterator[Row]:
        for epoch in count():
            for index in np.random.default_rng([self._seed, epoch]).permutation(len(self._packs)):
                yield self._packs[index]
