"""The training of EvoTune (Surina et al. 2025). Without it, the search is FunSearch.

Each phase starts again from the base model, with new adapters, and learns from the pairs of the
whole run so far.
"""

import logging
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from random import Random

import numpy as np

from elmjax.core import Candidate, Request
from elmjax.lm.model import Model
from elmjax.lm.tree import Tokens
from elmjax.mutate.language_model import TRUNCATED, Prompt
from elmjax.mutate.llm_mutator import minimal_request
from elmjax.mutate.local import LocalModel
from elmjax.runs import operators
from elmjax.runs.learning import Learning
from elmjax.runs.populations import family_of
from elmjax.runs.settings import Settings
from elmjax.search.failures import failures_before, recent_failure
from elmjax.store.database import Database
from elmjax.train.dpo import DpoTrainer, PreferenceGroup
from elmjax.train.learner import Diverged, Learner
from elmjax.train.pairs import preference_pairs

log = logging.getLogger("elmjax")


class EvoTune(Learning):
    def __init__(self, model: Model, settings: Settings, database: Database, folder: Path) -> None:
        super().__init__(model, settings, database, folder)
        self._base = model.transformer
        self._asker = operators.prompting("improve", settings, LocalModel(model))
        self._failures = lru_cache(1)(self._failures_afresh)
        if self._taught:
            self._restore(self._new_learner(self._taught))

    def __call__(self, done: int) -> None:
        """Of the phases that are due, only the latest."""
        if (until := done - done % self._settings.retrain_every) <= self._taught:
            return
        learner, seed = self._new_learner(until), self._settings.seed + until
        try:
            if contests := list(self.contests(until)):
                list(DpoTrainer.from_learner(learner, contests, self._settings.dpo, seed).run())
            else:
                log.warning("No reply so far beats another, so there is nothing to learn yet.")
        except Diverged:  # To stop would leave a run that could never be resumed.
            log.warning("Training diverged after %d evaluations; the base model goes on.", until)
            learner = self._new_learner(until)
        self._adopt(learner, until)

    def contests(self, until: int) -> Iterator[PreferenceGroup]:
        """Of the children up to this id, with the pairs whose winner reaches the threshold."""
        settings, database = self._settings, self._database
        recent = database.runnable(until - settings.retrain_every + 1, until + 1)
        scores = [c.outcome.fitness for c in recent if c.outcome.fitness is not None]
        threshold = np.percentile(scores, settings.dpo.percentile) if scores else -np.inf
        asked = (
            c for c in database.candidates(1, until + 1) if c.operator == "improve" and c.reply
        )
        for family, members in groupby(asked, lambda child: family_of(settings, child.id)):
            replies = list(members)
            pairs = preference_pairs(replies, settings.dpo.pairing, Random(f"pairs {family}"))
            if pairs := [pair for pair in pairs if pair[0].merit[0] >= threshold]:
                question = self._question(replies[0])
                if (contest := self._tokenise(question, pairs)).pairs:
                    yield contest

    def _new_learner(self, until: int) -> Learner:
        return Learner(self._base, self._settings.train, self._settings.seed + until)

    def _question(self, child: Candidate) -> Prompt:
        """The one that the child answered. It follows from the journal."""
        parents = tuple(next(self._database.candidates(id, id + 1)) for id in child.parents)
        failures = self._failures(child.id - (child.id - 1) % (self._settings.batch or 1))
        request = Request(parents, 0, recent_failure(failures, parents[0]))
        question = self._asker.make_prompt(
            request if parents[1:] else minimal_request(request), Random(0)
        )
        assert isinstance(question, Prompt)
        return question

    def _failures_afresh(self, start: int) -> list[Candidate]:
        return failures_before(self._database, start, self._settings.batch or 1)

    def _tokenise(
        self, question: Prompt, pairs: list[tuple[Candidate, Candidate]]
    ) -> PreferenceGroup:
        model = self._model
        prompt = model.encode(question.content)

        def tokens(child: Candidate) -> Tokens:
            text = child.reply.removeprefix(question.prefill)
            ended = not (question.is_complete(text) or child.outcome.detail.startswith(TRUNCATED))
            return model.tokenizer.encode_completion(text) + model.end_tokens[:ended]

        room = model.transformer.shape.context - len(prompt)
        both = [(tokens(winner), tokens(loser)) for winner, loser in pairs]
        return PreferenceGroup(
            prompt, [p for p in both if all(0 < len(side) <= room for side in p)]
        )
