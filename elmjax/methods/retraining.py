"""Tunes a run's model on its own accepted diffs, every so many evaluations.

Each round starts from the weights of the last, with a new optimiser, and sees the diffs accepted
since. So the weights after a round and the journal are all that an exact resume needs.
"""

import logging
from pathlib import Path

from elmjax.lm.model import Model
from elmjax.methods import tasks
from elmjax.methods.examples import commits, tokenise
from elmjax.methods.settings import Settings
from elmjax.store import folder as files
from elmjax.store.checkpoints import Checkpoints
from elmjax.store.database import Database
from elmjax.train.learner import Diverged, Learner
from elmjax.train.supervised import Course

log = logging.getLogger("elmjax")


class Retraining:
    def __init__(self, model: Model, settings: Settings, database: Database, folder: Path) -> None:
        self._model, self._settings, self._brief = model, settings, tasks.brief(settings)
        self._database, self._folder = database, folder
        self._learner = Learner(model.transformer, settings.train, settings.seed)
        self._checkpoints = Checkpoints(folder / files.CHECKPOINTS)
        self._taught = self._checkpoints.latest  # The evaluations that the model has learned from.
        if self._taught:
            saved = self._checkpoints.load({"weights": self._learner.weights})
            self._learner.weights = saved["weights"]
            model.transformer = self._learner.model()

    def __call__(self, done: int) -> None:
        """Take every round that is due before the batch that follows `done` evaluations."""
        while (until := self._taught + self._settings.retrain_every) <= done:
            self._take_round(until)
            self._checkpoints.save(until, {"weights": self._learner.weights})
            self._model.transformer, self._taught = self._learner.model(), until

    def finish(self) -> None:
        """Take the rounds that a longer run would take next, and write the model out."""
        done = len(self._database) - 1
        self(done - done % (self._settings.batch or 1))
        if self._taught:
            with files.staged(self._folder / files.MODEL) as stage:
                self._model.export(stage)

    def _take_round(self, until: int) -> None:
        accepted = commits(self._database, self._brief, self._taught + 1, until + 1)
        examples, before = tokenise(self._model, accepted), self._learner.weights
        try:
            if examples:
                list(Course(self._learner, examples, self._settings.seed + until).run())
        except Diverged:  # To stop would leave a run that could never be resumed.
            log.warning("Training diverged after %d evaluations; that round is dropped.", until)
            self._learner.weights = before
