"""The `steer` operator: a model edits a parent so that the child lands where the search wants it.

The model learns this by hindsight, as in CodeIt (Butt et al. 2024) and DCG-MAP-Elites (Faldor et
al. 2023): any child is a right answer for the descriptors that it turned out to have.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from random import Random

from elmjax.core import EditError, Proposal, Request, Task, UsageError
from elmjax.mutate.body import Editables
from elmjax.mutate.diff import diff_prompt, quotable_continuations
from elmjax.mutate.edits import bad_edit
from elmjax.mutate.language_model import LanguageModel, Prompt
from elmjax.mutate.llm_mutator import LlmMutator
from elmjax.mutate.settings import SteerSettings
from elmjax.mutate.steer_prompts import SteerFormat
from elmjax.notation import HasNotation

STEER = "steer"
SPREAD = 1 / 12  # Of a descriptor's range: how far a request that has no aim is sent.


class Steer:
    def __init__(self, model: LanguageModel, task: Task, settings: SteerSettings) -> None:
        self._model, self._settings, self._format = model, settings, SteerFormat.of(model.notes)
        self._by_diffs = LlmMutator(STEER, model, settings, self._diff_prompt)
        self._editables = None
        if self._format.edits == "notation":
            if not isinstance(task, HasNotation):
                raise UsageError(
                    "this model steers walkers, so the task must be sodarace, by name or as a "
                    "Sodarace; for any other, train one with `elmjax train steer`"
                )
            self._editables = Editables(task)

    def __call__(self, requests: Sequence[Request]) -> list[Proposal]:
        if not (editables := self._editables):
            return self._by_diffs(requests)
        editables.read_parents(requests)
        proposals, prompts = dict[int, Proposal](), dict[int, Prompt]()
        for index, request in enumerate(requests):
            try:
                prompts[index] = self._prompt(editables[request.parents[0].program].text, request)
            except EditError as error:
                proposals[index] = bad_edit(STEER, str(error))
        seeds = [requests[index].seed for index in prompts]
        replies = self._model.complete([*prompts.values()], seeds, self._settings) if seeds else []
        for index, reply in zip(prompts, replies, strict=True):
            if problem := reply.error or reply.truncation:
                made = bad_edit(STEER, problem)
            else:
                made = editables.propose(STEER, requests[index], reply.text)
            whole = prompts[index].prefill + reply.text
            made = made._replace(reply=whole, usage=reply.usage)
            proposals[index] = made.with_prompt(reply.model, prompts[index].text)
        return [proposals[index] for index in range(len(requests))]

    def _diff_prompt(self, request: Request, rng: Random) -> Prompt:
        parent = request.parents[0].program
        asked, allowed = self._prompt(parent, request), partial(quotable_continuations, parent)
        prompt = diff_prompt(str(asked.content), parent)
        return prompt._replace(prefill=asked.prefill, allowed_next=allowed)

    def _prompt(self, shown: str, request: Request) -> Prompt:
        """The aim is kept as the first line of the child's reply."""
        aim = self._format.aim(outcome := request.parents[0].outcome, self._wanted(request))
        return Prompt(self._format.prompt(shown, outcome, aim), prefill=f"{aim}\n")

    def _wanted(self, request: Request) -> Mapping[str, float]:
        if request.aim is not None:
            known = [request.aim[name] for name in self._format.bounds if name in request.aim]
            if not (known and all(map(math.isfinite, known))):
                raise UsageError(
                    f"the model steers by {', '.join(self._format.bounds)}, so an aim needs finite "
                    f"values for some of those, and this one is {dict(request.aim)}"
                )
            return request.aim
        rng, start = Random(f"aim {request.seed}"), request.parents[0].outcome.descriptors
        return {
            name: start.get(name, low) + rng.gauss(0, SPREAD) * (high - low)
            for name, (low, high) in self._format.bounds.items()
        }
