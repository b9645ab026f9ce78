"""GRPO inside a run: the model's replies to one parent are compared by what they gained.

Each round goes on from the weights of the last, is held near the model that the run began with,
and learns the latest few rounds' replies again.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

from elmjax.core import Candidate, UsageError
from elmjax.runs.learning import Learn, Learning, LearningContext
from elmjax.runs.settings import Settings

if TYPE_CHECKING:
    from elmjax.runs.replies import Exchange
    from elmjax.train.grpo import Group

log = logging.getLogger("elmjax")

OPERATORS = "improve", "steer"  # Those whose prompts can be made again.


class Grpo(Learning):
    def __init__(self, context: LearningContext, settings: Settings) -> None:
        from elmjax.runs.replies import ImproveReplies, steer_replies
        from elmjax.train.learner import Learner

        super().__init__(context)
        self._settings, self._map = settings.grpo, settings.map
        self._replies: dict[str, Callable[[Sequence[Candidate]], list[Exchange]]] = {
            "improve": ImproveReplies(context, settings.prompt),
            "steer": partial(steer_replies, context),
        }
        self._learner = Learner(context.model.transformer, context.train, context.schedule.seed)
        self._reference = self._learner.network()
        if self._trained_until:
            self._restore(self._learner)

    def __call__(self, done: int) -> None:
        """Of the rounds that are due, only the latest."""
        from elmjax.train.grpo import GrpoTrainer
        from elmjax.train.learner import Diverged

        if (until := done - done % self._run.every) <= self._trained_until:
            return
        grpo, before, seed = self._settings, self._learner.weights, self._run.schedule.seed + until
        try:
            if groups := list(self.groups(until)):
                make = partial(GrpoTrainer, kl_cost=grpo.kl_cost, clip_range=grpo.clip_range)
                list(make(self._learner, groups, reference=self._reference, seed=seed).run())
        except Diverged:  # To stop would leave a run that could never be resumed.
            log.warning("Training diverged after %d evaluations; that round is dropped.", until)
            self._learner.weights = before
        self._adopt(self._learner, until)

    def groups(self, until: int) -> Iterator["Group"]:
        """The siblings of the latest rounds, but for those that all did the same."""
        from elmjax.train.grpo import Group
        from elmjax.train.packing import Example

        run, context = self._run, self._run.model.transformer.shape.context
        start, stop = run.ids(max(until - (1 + self._settings.replay) * run.every, 0), until)
        children = run.database.with_text(start, stop)
        asked = [child for child in children if child.operator in OPERATORS and child.reply]
        rewards = self._rewards(asked, stop)

        def family(child: Candidate) -> tuple[object, ...]:
            shown = child.parents[:1] if child.operator == "steer" else child.parents
            return child.operator, run.schedule.family(child.id), shown

        for _, members in groupby(asked, family):
            siblings = list(members)
            if len({rewards[child.id] for child in siblings}) > 1:
                exchanges = self._replies[siblings[0].operator](siblings)
                fitting = [
                    (Example(prompt + reply, len(prompt)), rewards[child.id])
                    for child, (prompt, reply) in zip(siblings, exchanges, strict=True)
                    if 0 < len(reply) <= context - len(prompt)
                ]
                if len(fitting) > 1:
                    yield Group([example for example, _ in fitting], [r for _, r in fitting])

    def _rewards(self, children: Sequence[Candidate], stop: int) -> dict[int, float]:
        """They rise steeply with a child's rank: by its gain, once tuned, and then its fitness."""
        import numpy as np

        from elmjax.runs.hindsight import gains_of

        gains = gains_of(self._run.database, self._map, stop)
        keys = [(gains.get(child.id, 0), child.sort_key[0]) for child in children]
        _, place, ties = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
        share_below = (ties.cumsum() - ties)[place] / max(len(keys), 1)
        rewards = np.exp(self._settings.greed * (share_below - 1))
        return dict(zip((child.id for child in children), rewards.tolist(), strict=True))


def _check(settings: Settings) -> None:
    if not settings.retrain_every:
        raise UsageError("retrain_loss says how retrain_every trains the model; set that too")
    asks = any(name in settings.operators for name in OPERATORS)
    if not asks or min(settings.siblings or 1, settings.batch or 1) < 2:
        raise UsageError(
            "grpo learns by comparing the replies for one parent, so the mutator must include "
            f"{' or '.join(OPERATORS)}, with 2 siblings or more"
        )


GRPO = Learn(Grpo, _check, "grpo")
