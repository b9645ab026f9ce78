"""What the model operators share: a request becomes a prompt, and its completion a proposal."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from random import Random

from elmjax.core import EditError, Proposal, Request, UsageError
from elmjax.mutate.edits import bad_edit, propose
from elmjax.mutate.language_model import Completion, LanguageModel, Prompt, user_message
from elmjax.mutate.settings import SamplingSettings
from elmjax.programs.files import files_of
from elmjax.sandbox.syntax import syntax_error

log = logging.getLogger("elmjax")

REPAIR = "That could not be used: {}. Mend this, and reply again as you were asked to."
Attempt = tuple[Prompt, Completion]


def minimal_request(request: Request) -> Request:
    """The request with the shortest prompt: one parent, without its notes or a recent failure."""
    parent = request.parents[0]
    bare = replace(parent, outcome=replace(parent.outcome, detail=""))
    return request._replace(parents=(bare,), recent_failure=None)


@dataclass(frozen=True)
class LlmMutator:
    """A mutator that gets each child from one completion of a language model.

    A prompt that does not fit the model's context is tried again with `minimal_request`. If even
    the starting program does not fit, the call raises `UsageError`. In a chat, a model that allows
    `repairs` is told why an edit made no program, and answers again.
    """

    name: str  # It is stored with each child.
    model: LanguageModel
    settings: SamplingSettings
    make_prompt: Callable[[Request, Random], Prompt | str]  # A text is the child itself.
    parents: int = 1  # How many of a request's parents the prompt uses.
    suffix: str = ".py"  # That of the programs.
    _warned: set[str] = field(default_factory=set)

    def __call__(self, requests: Sequence[Request]) -> list[Proposal]:
        proposals, too_long = self._propose(requests)
        retried, still_too_long = self._propose([minimal_request(requests[i]) for i in too_long])
        for retry, (index, (_, reason)) in enumerate(too_long.items()):
            is_start = not requests[index].parents[0].id
            if is_start and retry in still_too_long and still_too_long[retry][0].shows_whole_parent:
                raise UsageError(f"{self.name} cannot edit the starting program: {reason}")
            if not self._warned:
                self._warned.add(reason)
                log.warning("Prompts too long are asked again with one bare parent: %s", reason)
            proposals[index] = retried[retry]
        return proposals

    def _propose(
        self, requests: Sequence[Request]
    ) -> tuple[list[Proposal], dict[int, tuple[Prompt, str]]]:
        """Returns the proposals and, by request index, each prompt that was too long and why."""
        proposals: dict[int, Proposal] = {}
        prompts: dict[int, Prompt] = {}
        seeds, too_long = [], {}
        for index, request in enumerate(requests):
            rng = Random(request.seed)
            try:
                if isinstance(prompt := self.make_prompt(request, rng), str):
                    proposals[index] = propose(self.name, request.parents[0].program, prompt)
                else:
                    prompts[index] = prompt._replace(model=request.model)
                    seeds.append(rng.getrandbits(64))
            except EditError as error:
                proposals[index] = bad_edit(self.name, str(error))

        batch = list(prompts.values())
        completions = self.model.complete(batch, seeds, self.settings) if batch else []
        attempts = {}
        for (index, prompt), completion in zip(prompts.items(), completions, strict=True):
            proposals[index] = self._parse(requests[index], prompt, completion)
            attempts[index] = prompt, completion
            if completion.too_long:
                too_long[index] = prompt, completion.too_long
        for number in range(self.model.repairs):
            attempts = self._repair(requests, proposals, attempts, number)
        return [
            proposals[index]._replace(parents=tuple(range(len(request.parents)))[: self.parents])
            for index, request in enumerate(requests)
        ], too_long

    def _repair(
        self,
        requests: Sequence[Request],
        proposals: dict[int, Proposal],
        attempts: dict[int, Attempt],
        number: int,
    ) -> dict[int, Attempt]:
        """Ask again for each that failed, and replace its proposal. Returns the new attempts."""
        prompts = {}
        for index, (prompt, completion) in attempts.items():
            if isinstance(prompt.content, str) or not completion.finished:
                continue
            if fault := _fault(proposals[index], requests[index].parents[0].program, self.suffix):
                said = {"role": "assistant", "content": completion.text.strip() or "(nothing)"}
                chat = [*prompt.content, said, *user_message(REPAIR.format(fault))]
                prompts[index] = prompt._replace(content=chat, model=completion.model)
        seeds = [Random(f"repair {number} {requests[i].seed}").getrandbits(64) for i in prompts]
        replies = self.model.complete([*prompts.values()], seeds, self.settings) if seeds else []
        again = dict(zip(prompts, zip(prompts.values(), replies, strict=True), strict=True))
        for index, (prompt, completion) in again.items():
            if not completion.error:
                made = self._parse(requests[index], prompt, completion)
                proposals[index] = made._replace(usage=made.usage.plus(proposals[index].usage))
        return again

    def _parse(self, request: Request, prompt: Prompt, completion: Completion) -> Proposal:
        proposal = self._child_of(request, prompt, completion)._replace(usage=completion.usage)
        return proposal.with_prompt(completion.model, prompt.text)

    def _child_of(self, request: Request, prompt: Prompt, completion: Completion) -> Proposal:
        if completion.error:
            return bad_edit(self.name, completion.error)
        text = re.sub(r"\r\n?", "\n", completion.text)
        reply = prompt.prefill + text
        if completion.truncation and not prompt.accepts_truncated:
            return bad_edit(self.name, completion.truncation, reply)
        try:
            return propose(self.name, request.parents[0].program, prompt.parse(text), reply)
        except EditError as error:
            return bad_edit(self.name, str(error), reply)


def _fault(proposal: Proposal, parent: str, suffix: str) -> str:
    """Why it is no new program, as far as that shows without running it."""
    if proposal.failure:
        return proposal.failure.detail
    before = files_of(parent, suffix)
    for name, text in files_of(proposal.program, suffix).items():
        if (
            name.endswith(".py")
            and (error := syntax_error(text))
            and not syntax_error(before[name])
        ):
            return f"there is a syntax error in {error}" + f", of {name}" * (name != suffix)
    return ""
