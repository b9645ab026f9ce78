"""EvoTune (Surina et al. 2025): FunSearch, with DPO on the replies to each prompt.

Each phase starts again from the base model, with new adapters, and learns from the pairs of the
whole run so far.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from random import Random
from typing import TYPE_CHECKING

from elmjax.core import Candidate, UsageError
from elmjax.methods.funsearch import FUNSEARCH
from elmjax.mutate.settings import PromptSettings
from elmjax.runs.learning import Learn, Learning, LearningContext
from elmjax.runs.settings import Settings
from elmjax.train.pairs import preference_pairs
from elmjax.train.settings import DpoSettings

if TYPE_CHECKING:
    from elmjax.train.dpo import PreferenceGroup
    from elmjax.train.learner import Learner

log = logging.getLogger("elmjax")


class EvoTune(Learning):
    def __init__(self, context: LearningContext, dpo: DpoSettings, prompt: PromptSettings) -> None:
        from elmjax.runs.replies import ImproveReplies

        super().__init__(context)
        self._base, self._dpo = context.model.transformer, dpo
        self._replies = ImproveReplies(context, prompt)
        if self._trained_until:
            self._restore(self._new_learner(self._trained_until))

    def __call__(self, done: int) -> None:
        """Of the phases that are due, only the latest."""
        from elmjax.train.dpo import DpoTrainer
        from elmjax.train.learner import Diverged

        if (until := done - done % self._run.every) <= self._trained_until:
            return
        learner = self._new_learner(until)
        try:
            if groups := list(self.preference_groups(until)):
                seed, dpo = self._run.schedule.seed + until, self._dpo
                list(DpoTrainer(learner, groups, beta=dpo.beta, kl=dpo.kl, seed=seed).run())
            else:
                log.warning("No reply so far beats another, so there is nothing to learn yet.")
        except Diverged:  # To stop would leave a run that could never be resumed.
            log.warning("Training diverged after %d evaluations; the base model goes on.", until)
            learner = self._new_learner(until)
        self._adopt(learner, until)

    def preference_groups(self, until: int) -> Iterator["PreferenceGroup"]:
        """For each prompt so far, the pairs whose winner reaches this phase's threshold."""
        import numpy as np

        run = self._run
        recent = run.database.runnable(*run.ids(until - run.every, until))
        scores = [c.outcome.fitness for c in recent if c.outcome.fitness is not None]
        threshold = np.percentile(scores, self._dpo.percentile) if scores else -np.inf
        children = run.database.with_text(*run.ids(0, until))
        asked = (child for child in children if child.operator == "improve" and child.reply)
        for (family, _), members in groupby(
            asked, lambda c: (run.schedule.family(c.id), c.parents)
        ):
            replies = list(members)
            pairs = preference_pairs(replies, self._dpo.pairing, Random(f"pairs {family}"))
            pairs = [pair for pair in pairs if pair[0].sort_key[0] >= threshold]
            if pairs and (group := self._tokenise(pairs)).pairs:
                yield group

    def _new_learner(self, until: int) -> "Learner":
        from elmjax.train.learner import Learner

        return Learner(self._base, self._run.train, self._run.schedule.seed + until)

    def _tokenise(self, pairs: list[tuple[Candidate, Candidate]]) -> "PreferenceGroup":
        from elmjax.train.dpo import PreferenceGroup

        (prompt, *_), replies = zip(*self._replies([c for p in pairs for c in p]), strict=True)
        room = self._run.model.transformer.shape.context - len(prompt)
        both = zip(replies[::2], replies[1::2], strict=True)
        return PreferenceGroup(prompt, [p for p in both if all(0 < len(s) <= room for s in p)])


def _check(settings: Settings) -> None:
    if "improve" not in settings.operators or min(settings.siblings or 1, settings.batch or 1) < 2:
        raise UsageError(
            "evotune learns by comparing the replies to one prompt, so the mutator must "
            "include improve, with 2 siblings or more"
        )
    if not settings.retrain_every:
        raise UsageError("evotune needs retrain_every; funsearch is its search with no training")


EVOTUNE = replace(
    FUNSEARCH,
    learn=Learn(lambda context, given: EvoTune(context, given.dpo, given.prompt), _check, "dpo"),
    settings={"retrain_every": 512, "train": {"lora_rank": 16, "learning_rate": 2e-4}},
)
