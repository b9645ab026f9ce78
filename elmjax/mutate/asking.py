"""What the model operators share: from each request a question, and from its reply a proposal."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

from elmjax.core import EditError, Proposal, Request, UsageError
from elmjax.mutate.answers import Answer, Question, Writer
from elmjax.mutate.edits import bad_edit, propose
from elmjax.mutate.settings import SamplingSettings

CUT_SHORT = "the reply was cut short"


@dataclass(frozen=True)
class Asker:
    """A mutator. `ask` gives a request's question, or the child if no model is needed."""

    name: str
    writer: Writer
    settings: SamplingSettings
    ask: Callable[[Request, Random], Question | str]
    parents: int = 1

    def __call__(self, requests: Sequence[Request]) -> list[Proposal]:
        proposals: dict[int, Proposal] = {}
        asked: dict[int, Question] = {}
        seeds = []
        for index, request in enumerate(requests):
            rng = Random(request.seed)
            try:
                if isinstance(question := self.ask(request, rng), str):
                    proposals[index] = propose(self.name, request.parents[0].program, question)
                else:
                    asked[index] = question
                    seeds.append(rng.getrandbits(64))
            except EditError as error:
                proposals[index] = bad_edit(self.name, str(error))

        answers = self.writer.answer(list(asked.values()), seeds, self.settings)
        for (index, question), answer in zip(asked.items(), answers, strict=True):
            proposal = self._read(requests[index], question, answer)
            proposals[index] = proposal._replace(spent=answer.spent)
        return [proposals[index]._replace(parents=self.parents) for index in range(len(requests))]

    def _read(self, request: Request, question: Question, answer: Answer) -> Proposal:
        if answer.too_long:
            if question.shows_all and not any(p.id for p in request.parents[: self.parents]):
                raise UsageError(f"{self.name} cannot edit the starting program: {answer.too_long}")
            return bad_edit(self.name, answer.too_long)
        reply = re.sub(r"\r\n?", "\n", answer.text)
        whole = question.opening + reply
        try:
            if not (question.reads_part or answer.finished):
                raise EditError(f"{CUT_SHORT} after {answer.spent.completion} tokens")
            return propose(self.name, request.parents[0].program, question.read(reply), whole)
        except EditError as error:
            return bad_edit(self.name, str(error), whole)
