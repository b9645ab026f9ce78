"""Tunes a run's model on its own accepted diffs, every so many evaluations.

Each round starts from the weights of the last, with a new optimiser, and sees the diffs accepted
since.
"""

import logging
from pathlib import Path

from elmjax.lm.model import Model
from elmjax.runs import tasks
from elmjax.runs.diff_examples import commits, tokenise
from elmjax.runs.learning import Learning
from elmjax.runs.settings import Settings
from elmjax.store.database import Database
from elmjax.train.learner import Diverged, Learner
from elmjax.train.sft import SftTrainer

log = logging.getLogger("elmjax")


class Retraining(Learning):
    def __init__(self, model: Model, settings: Settings, database: Database, folder: Path) -> None:
        super().__init__(model, settings, database, folder)
        self._brief = tasks.brief(settings)
        self._learner = Learner(model.transformer, settings.train, settings.seed)
        if self._taught:
            self._restore(self._learner)

    def __call__(self, done: int) -> None:
        while (until := self._taught + self._settings.retrain_every) <= done:
            self._take_round(until)
            self._adopt(self._learner, until)

    def finish(self) -> None:
        """First take the rounds that a longer run would take next."""
        done = len(self._database) - 1
        self(done - done % (self._settings.batch or 1))
        super().finish()

    def _take_round(self, until: int) -> None:
        accepted = commits(self._database, self._brief, self._taught + 1, until + 1)
        examples, before = tokenise(self._model, accepted), self._learner.weights
        try:
            if examples:
                list(
                    SftTrainer.from_learner(
                        self._learner, examples, self._settings.seed + until
                    ).run()
                )
        except Diverged:  # To stop would leave a run that could never be resumed.
            log.warning("Training diverged after %d evaluations; that round is dropped.", until)
            self._learner.weights = before
