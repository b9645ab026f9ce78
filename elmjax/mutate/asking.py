"""What the model operators share: from each request a question, and from its reply a proposal."""

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from random import Random
from typing import NamedTuple

import numpy as np

from elmjax.core import EditError, Proposal, Request, UsageError
from elmjax.lm.draw import Sampling
from elmjax.lm.model import Model
from elmjax.lm.sampler import Row, sample
from elmjax.lm.text import Conversation
from elmjax.mutate.edits import bad_edit, propose
from elmjax.mutate.settings import SamplingSettings


class Question(NamedTuple):
    prompt: str | Conversation
    is_complete: Callable[[str], bool]  # Asked of the reply after each token.
    read: Callable[[str], str]  # From the reply to the child. May raise EditError.
    opening: str = ""  # Recorded before the reply: the part of the answer that was supplied.
    follows: str = ""  # What stood after the prompt; it decides the tokens at the prompt's end.
    unlike: str = ""  # The reply may not begin as this does.
    shows_all: bool = True  # The prompt holds the whole parent.
    reads_part: bool = False  # `read` can make something of a reply that was cut short.
    # Given the reply so far: the texts, one of which must come next; none if anything may.
    endings: Callable[[str], Collection[str]] | None = None


class Asker:
    """A mutator. `ask` gives a request's question, or the child if no model is needed."""

    def __init__(
        self,
        name: str,
        model: Model,
        settings: SamplingSettings,
        ask: Callable[[Request, Random], Question | str],
        parents: int = 1,
    ) -> None:
        self._name, self._model, self._ask, self._parents = name, model, ask, parents
        self._sampling = Sampling(settings.temperature, settings.top_k, settings.top_p)
        self._max_new_tokens = settings.max_new_tokens

    def __call__(self, requests: Sequence[Request]) -> list[Proposal]:
        proposals: dict[int, Proposal] = {}
        asked: list[tuple[int, Question, Row, str]] = []
        for index, request in enumerate(requests):
            rng = Random(request.seed)
            try:
                if isinstance(question := self._ask(request, rng), str):
                    proposals[index] = propose(self._name, request.parents[0].program, question)
                else:
                    asked.append((index, question, *self._row(request, question, rng)))
            except EditError as error:
                proposals[index] = bad_edit(self._name, str(error))

        outputs = sample(self._model.transformer, [row for _, _, row, _ in asked], self._sampling)
        for (index, question, row, lead), new in zip(asked, outputs, strict=True):
            parent, reply = requests[index].parents[0].program, self._text(row.prompt, lead, new)
            whole = question.opening + reply
            try:
                if not (question.reads_part or row.is_done(new)):
                    raise EditError(f"the reply was cut short after {len(new)} tokens")
                proposals[index] = propose(self._name, parent, question.read(reply), whole)
            except EditError as error:
                proposals[index] = bad_edit(self._name, str(error), whole)
        return [proposals[index]._replace(parents=self._parents) for index in range(len(requests))]

    def _row(self, request: Request, question: Question, rng: Random) -> tuple[Row, str]:
        """The row to sample, and its `lead`: what a token across the prompt's end has before it."""
        model, codec, lead, first_tokens = self._model, self._model.codec, "", None
        if isinstance(text := question.prompt, str) and (question.follows or question.unlike):
            tokens, count, lead = codec.cut(text + question.follows, len(text))
            prompt, first_tokens = tokens[:count], codec.first_tokens(lead, question.unlike)
        else:
            prompt = model.encode(text)
        context = model.transformer.shape.context
        if (room := min(context - len(prompt), self._max_new_tokens)) < 1:
            problem = f"a prompt of {len(prompt)} tokens fills the model's context of {context}"
            if question.shows_all and not any(p.id for p in request.parents[: self._parents]):
                raise UsageError(f"{self._name} cannot edit the starting program: {problem}")
            raise EditError(problem)

        text_of = lru_cache(1)(lambda *new: self._text(prompt, lead, list(new)))

        def is_done(new: list[int]) -> bool:
            return new[-1] in model.end_tokens or question.is_complete(text_of(*new))

        def allowed(new: list[int]) -> np.ndarray | None:
            if not new and first_tokens is not None:
                return first_tokens
            endings = question.endings and question.endings(text_of(*new))
            return codec.tokens_towards(endings) if endings else None

        return Row(prompt, rng.getrandbits(64), room, is_done, allowed), lead

    def _text(self, prompt: Sequence[int], lead: str, new: list[int]) -> str:
        said = new[:-1] if new and new[-1] in self._model.end_tokens else new
        text = self._model.codec.continuation(prompt, said).removeprefix(lead)
        return text.replace("\r\n", "\n").replace("\r", "\n")
