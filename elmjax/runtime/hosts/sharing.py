"""A task, an operator and a model, each with its work shared out among the hosts."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from elmjax.core import Artifact, Mutator, Outcome, Proposal, Request, Task
from elmjax.mutate.language_model import Completion, LanguageModel, Prompt
from elmjax.mutate.settings import SamplingSettings
from elmjax.runtime import signals
from elmjax.runtime.hosts.exchange import Item, Result, are_several, from_writer, share
from elmjax.trials import Race, Raced, Scores, Trials

log = logging.getLogger("elmjax.hosts")

GOLDEN = 0.6180339887498949  # Its multiples spread evenly between 0 and 1.


@dataclass(frozen=True)
class SharedTask:
    task: Task

    def build(self, programs: Sequence[str]) -> list[Artifact | Outcome]:
        return share(_timed("build", self.task.build), programs)

    def score(self, artifacts: Sequence[Artifact]) -> list[Outcome]:
        return share(_timed("score", self.task.score), artifacts)


class SharedModel:
    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self.chats, self.writes_diffs, self.notes = model.chats, model.writes_diffs, model.notes
        self.repairs, self.name_for = model.repairs, model.name_for

    def complete(
        self, prompts: Sequence[Prompt], seeds: Sequence[int], settings: SamplingSettings
    ) -> list[Completion]:
        def complete_own(own: Sequence[int]) -> list[Completion]:
            return self._model.complete(
                [prompts[i] for i in own], [seeds[i] for i in own], settings
            )

        return share(complete_own, range(len(prompts)))


class WriterModel(SharedModel):
    """Only the writing host asks it, so that every reply from a server is in the folder."""

    def complete(
        self, prompts: Sequence[Prompt], seeds: Sequence[int], settings: SamplingSettings
    ) -> list[Completion]:
        return on_writer(self._model.complete, prompts, seeds, settings)


def on_writer(work: Callable[..., Result], *arguments: object) -> Result:
    """As `from_writer`, for long work that a signal is not to wait for."""
    if not are_several():
        return work(*arguments)

    def abandonable() -> Any:
        with signals.abandoned_on_signal():
            return work(*arguments)

    return from_writer(abandonable)


def shared_mutator(mutate: Mutator) -> Mutator:
    """A parent's children mostly go to one host, batch after batch, which has it in its caches."""
    timed = _timed("mutate", mutate)

    def shared(requests: Sequence[Request]) -> list[Proposal]:
        if not are_several():
            return share(timed, requests)
        spread = [r.parents[0].id * GOLDEN % 1 if r.parents else 0 for r in requests]
        order = sorted(range(len(requests)), key=spread.__getitem__)
        proposals = dict(zip(order, share(timed, [requests[i] for i in order]), strict=True))
        return [proposals[i] for i in range(len(requests))]

    return shared


def shared_race(race: Race) -> Race:
    """Among several hosts, the trials race when their result is asked for."""

    def wait(trials: Sequence[Trials]) -> Raced:
        parts = share(_timed("score", lambda own: [race(own)()] if own else []), trials)
        keys = [key for part in parts for key in part.keys]
        return Raced(Scores.joined([part.scores for part in parts]), keys)

    return lambda trials: partial(wait, trials) if are_several() else race(trials)


def _timed(
    phase: str, work: Callable[[Sequence[Item]], Sequence[Result]]
) -> Callable[[Sequence[Item]], Sequence[Result]]:
    """Logs how long this host's own part took, before any wait for the others.

    The records show which host is the slow one. Each has the attributes `phase` and `seconds`.
    """

    def timed(items: Sequence[Item]) -> Sequence[Result]:
        started, results = time.perf_counter(), work(items)
        timing = {"phase": phase, "seconds": time.perf_counter() - started}
        log.debug("%(phase)s took %(seconds).3f s on this host", timing, extra=timing)
        return results

    return timed
