"""What the ways of training a model inside a run share: its checkpoint, and its export.

The trainers load inside the functions, so that a mistake in the settings is reported at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from elmjax.core import Task, TaskPrompt
from elmjax.runs.settings import Settings
from elmjax.runtime import job, room
from elmjax.search.schedule import Schedule
from elmjax.store import folder as files
from elmjax.store.checkpoints import Checkpoints
from elmjax.store.database import Database
from elmjax.store.disk import Write
from elmjax.train.settings import TrainSettings

if TYPE_CHECKING:
    from elmjax.lm.model import Model
    from elmjax.train.learner import Learner


@dataclass(frozen=True)
class LearningContext:
    model: "Model"  # Its weights are replaced as it learns.
    every: int  # Evaluations between trainings.
    train: TrainSettings
    task_prompt: TaskPrompt
    schedule: Schedule
    database: Database
    folder: Path
    task: Task

    def ids(self, after: int, until: int) -> tuple[int, int]:
        """The range of the children that came between these counts of evaluations."""
        return after + self.schedule.seeds, until + self.schedule.seeds


class Learning(ABC):
    """The last weights and the journal are all that an exact resume needs."""

    def __init__(self, context: LearningContext) -> None:
        self._run = context
        self._checkpoints = Checkpoints(context.folder / files.CHECKPOINTS, job.current_mirror())
        self._trained_until = self._checkpoints.latest  # A count of evaluations.

    @abstractmethod
    def __call__(self, done: int) -> None:
        """Learn what is due before the batch that follows `done` evaluations."""

    def writes(self, total: int | None) -> list[Write]:
        """The checkpoints and the model that are left, up to so many evaluations if it is known."""
        from elmjax.runtime.sizes import bytes_of, weights_bytes

        run, model, rounds = self._run, self._run.model.transformer, None
        if total is not None:
            rounds = max(self._last_call(total) - self._trained_until, 0) // run.every
        if rounds == 0 and not self._trained_until:
            return []
        saves = room.saves(run.folder, weights_bytes(model, run.train), rounds)
        return [*saves, Write(run.folder / files.MODEL, bytes_of(model))]

    def _last_call(self, total: int) -> int:
        """The evaluations that are done when it last learns, which is before the last batch."""
        return total - 1 - (total - 1) % self._run.schedule.batch

    def finish(self) -> None:
        if self._trained_until:
            with files.staged(self._run.folder / files.MODEL) as stage:
                self._run.model.export(stage)

    def _restore(self, learner: "Learner") -> None:
        learner.weights = self._checkpoints.load({"weights": learner.weights})["weights"]
        self._run.model.transformer = learner.model()

    def _adopt(self, learner: "Learner", until: int) -> None:
        self._checkpoints.save(until, {"weights": learner.weights})
        self._run.model.transformer, self._trained_until = learner.model(), until


class Learn(NamedTuple):
    """A method's way of training its model."""

    make: Callable[[LearningContext, Settings], Learning]
    check: Callable[[Settings], None]  # Refuses resolved settings under which it could not learn.
    loss: Literal["sft", "dpo", "grpo"]  # The kind of step that a dry run traces.
