"""What the model operators share: from each request a question, and from its reply a proposal."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from random import Random

from elmjax.core import EditError, Proposal, Request, UsageError
from elmjax.mutate.edits import bad_edit, propose
from elmjax.mutate.language_model import Completion, LanguageModel, Prompt
from elmjax.mutate.settings import SamplingSettings

log = logging.getLogger("elmjax")

TRUNCATED = "the reply was cut short"


def minimal_request(request: Request) -> Request:
    """For a shorter prompt: just the first parent, without notes or a recent_failure."""
    parent = request.parents[0]
    return Request((replace(parent, outcome=replace(parent.outcome, detail="")),), request.seed)


@dataclass(frozen=True)
class LlmMutator:
    """A mutator. `ask` gives a request's question, or the child if no model is needed."""

    name: str
    model: LanguageModel
    settings: SamplingSettings
    make_prompt: Callable[[Request, Random], Prompt | str]
    parents: int = 1
    _warned: set[str] = field(default_factory=set)

    def __call__(self, requests: Sequence[Request]) -> list[Proposal]:
        proposals, overlong = self._propose(requests)
        again, still = self._propose([minimal_request(requests[index]) for index in overlong])
        for place, (index, (_, reason)) in enumerate(overlong.items()):
            if place in still and still[place][0].shows_all and not requests[index].parents[0].id:
                raise UsageError(f"{self.name} cannot edit the starting program: {reason}")
            if not self._warned:
                self._warned.add(reason)
                log.warning("Prompts too long are asked again with one bare parent: %s", reason)
            proposals[index] = again[place]
        return proposals

    def _propose(
        self, requests: Sequence[Request]
    ) -> tuple[list[Proposal], dict[int, tuple[Prompt, str]]]:
        """Also, by their place, the questions that were too long, and why."""
        proposals: dict[int, Proposal] = {}
        asked: dict[int, Prompt] = {}
        seeds, overlong = [], {}
        for index, request in enumerate(requests):
            rng = Random(request.seed)
            try:
                if isinstance(question := self.make_prompt(request, rng), str):
                    proposals[index] = propose(self.name, request.parents[0].program, question)
                else:
                    asked[index] = question
                    seeds.append(rng.getrandbits(64))
            except EditError as error:
                proposals[index] = bad_edit(self.name, str(error))

        answers = self.model.complete(list(asked.values()), seeds, self.settings) if asked else []
        for (index, question), answer in zip(asked.items(), answers, strict=True):
            proposal = self._read(requests[index], question, answer)
            proposals[index] = proposal._replace(usage=answer.usage)
            if answer.too_long:
                overlong[index] = question, answer.too_long
        return [
            proposals[index]._replace(parents=tuple(range(len(request.parents)))[: self.parents])
            for index, request in enumerate(requests)
        ], overlong

    def _read(self, request: Request, question: Prompt, answer: Completion) -> Proposal:
        if reason := answer.too_long or answer.refused:
            return bad_edit(self.name, reason)
        reply = re.sub(r"\r\n?", "\n", answer.text)
        whole = question.prefill + reply
        try:
            if not (question.reads_part or answer.finished):
                raise EditError(f"{TRUNCATED} after {answer.usage.completion} tokens")
            return propose(self.name, request.parents[0].program, question.read(reply), whole)
        except EditError as error:
            return bad_edit(self.name, str(error), whole)
