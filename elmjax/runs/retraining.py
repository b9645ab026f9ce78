"""Fine-tunes a run's model on its own accepted diffs, every so many evaluations.

Each round starts from the weights of the last, with a new optimiser, and sees the diffs accepted
since.
"""

import logging

from elmjax.core import UsageError
from elmjax.runs.diff_examples import commits, tokenise
from elmjax.runs.learning import Learn, Learning, LearningContext
from elmjax.runs.settings import Settings

log = logging.getLogger("elmjax")


class Retraining(Learning):
    def __init__(self, context: LearningContext) -> None:
        from elmjax.train.learner import Learner

        super().__init__(context)
        self._learner = Learner(context.model.transformer, context.train, context.schedule.seed)
        if self._trained_until:
            self._restore(self._learner)

    def __call__(self, done: int) -> None:
        while (until := self._trained_until + self._run.every) <= done:
            self._train(until)
            self._adopt(self._learner, until)

    def finish(self) -> None:
        """First take the rounds that a longer run would take next."""
        self(self._last_call(self._run.database.evaluations))
        super().finish()

    def _last_call(self, total: int) -> int:
        return total - total % self._run.schedule.batch

    def _train(self, until: int) -> None:
        from elmjax.train.learner import Diverged
        from elmjax.train.sft import SftTrainer

        run, before = self._run, self._learner.weights
        accepted = commits(run.database, run.task_prompt, *run.ids(self._trained_until, until))
        try:
            if examples := tokenise(run.model, accepted):
                seed = run.schedule.seed + until
                list(SftTrainer(self._learner, examples, seed=seed).run())
        except Diverged:  # To stop would leave a run that could never be resumed.
            log.warning("Training diverged after %d evaluations; that round is dropped.", until)
            self._learner.weights = before


def _check(settings: Settings) -> None:
    if settings.retrain_every and "diff" not in settings.operators:
        raise UsageError(
            "retrain_every teaches the model diffs, so the mutator must include diff; "
            "or choose --method evotune"
        )


SFT_ON_DIFFS = Learn(lambda context, _: Retraining(context), _check, "sft")
