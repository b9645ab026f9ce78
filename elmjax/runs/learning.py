"""What the ways of tuning a model inside a run share: its checkpoint, and its export."""

from abc import ABC, abstractmethod
from pathlib import Path

from elmjax.lm.model import Model
from elmjax.runs.settings import Settings
from elmjax.store import folder as files
from elmjax.store.checkpoints import Checkpoints
from elmjax.store.database import Database
from elmjax.train.learner import Learner


class Learning(ABC):
    """It changes `model`. The last weights and the journal are all that an exact resume needs."""

    def __init__(self, model: Model, settings: Settings, database: Database, folder: Path) -> None:
        self._model, self._settings = model, settings
        self._database, self._folder = database, folder
        self._checkpoints = Checkpoints(folder / files.CHECKPOINTS)
        self._taught = self._checkpoints.latest  # The evaluations that the model has learned from.

    @abstractmethod
    def __call__(self, done: int) -> None:
        """Learn what is due before the batch that follows `done` evaluations."""

    def finish(self) -> None:
        if self._taught:
            with files.staged(self._folder / files.MODEL) as stage:
                self._model.export(stage)

    def _restore(self, learner: Learner) -> None:
        learner.weights = self._checkpoints.load({"weights": learner.weights})["weights"]
        self._model.transformer = learner.model()

    def _adopt(self, learner: Learner, until: int) -> None:
        self._checkpoints.save(until, {"weights": learner.weights})
        self._model.transformer, self._taught = learner.model(), until
