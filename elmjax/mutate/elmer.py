"""The `elmer` operator: mutate a description at an asked strength, and then compile it.

A child keeps its description as its reply, and its own children start from that.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple, Protocol

from elmjax.core import Candidate, EditError, Outcome, Proposal, Request, Status, TokenUsage
from elmjax.mutate.edits import bad_edit, propose
from elmjax.mutate.elmer_prompts import STRENGTHS, DescribedTask, InstructionPrompts, TrainedPrompts
from elmjax.mutate.fences import after_reasoning, fenced_blocks
from elmjax.mutate.language_model import Conversation, LanguageModel, Prompt
from elmjax.mutate.llm_mutator import TRUNCATED
from elmjax.mutate.settings import ElmerSettings

log = logging.getLogger("elmjax")

NAME = "elmer"


class ElmerTask(DescribedTask, Protocol):
    @property
    def dates(self) -> Mapping[str, str]:
        """`validated_from` is the first date of the data on which fitness is measured."""


class Generation(NamedTuple):
    text: str
    error: str  # Why it is of no use; empty if it is.
    usage: TokenUsage


@dataclass(frozen=True)
class Elmer:
    """A mutator. With `mutates_description` false, the model mutates the code itself."""

    model: LanguageModel
    prompts: TrainedPrompts | InstructionPrompts
    settings: ElmerSettings
    describe: Callable[[str], str]  # By rule.
    mutates_description: bool = True

    def __call__(self, requests: Sequence[Request]) -> list[Proposal]:
        weights = self.settings.strengths
        strengths = [
            Random(f"strength {r.seed}").choices(STRENGTHS, weights)[0] if any(weights) else ""
            for r in requests
        ]
        return self.propose(requests, strengths)

    def propose(self, requests: Sequence[Request], strengths: Sequence[str]) -> list[Proposal]:
        parents = [request.parents[0] for request in requests]
        texts = self._genotypes(parents)
        prompts = [
            self.prompts.mutate(text.text, parent.outcome.detail, strength)
            for text, parent, strength in zip(texts, parents, strengths, strict=True)
        ]
        children = self._write(prompts, [request.seed for request in requests], self.settings)
        new = {
            c.text: None
            for c, t in zip(children, texts, strict=True)
            if not c.error and c.text != t.text
        }
        compiled = (
            dict(zip(new, self.compile(list(new)), strict=True)) if self.mutates_description else {}
        )

        proposals = []
        for parent, text, child, strength in zip(parents, texts, children, strengths, strict=True):
            name = f"{NAME}-{strength}" if strength else NAME
            code = compiled.get(child.text, child._replace(usage=TokenUsage()))
            if error := child.error or code.error:
                proposal = bad_edit(name, error, child.text)
            elif child.text == text.text:
                failure = Outcome(Status.UNCHANGED, detail="the edit changes nothing")
                proposal = Proposal(name, parent.program, child.text, failure=failure)
            else:
                proposal = propose(name, parent.program, code.text, child.text)
            if child.text in compiled:  # It was compiled once, so it is billed once.
                compiled[child.text] = code._replace(usage=TokenUsage())
            spent = TokenUsage(*map(sum, zip(text.usage, child.usage, code.usage, strict=True)))
            proposals.append(proposal._replace(usage=spent))
        return proposals

    def compile(self, descriptions: Sequence[str]) -> list[Generation]:
        return self._greedily(list(map(self.prompts.compile, descriptions)))

    def translate(self, programs: Sequence[str]) -> list[Generation]:
        return self._greedily(list(map(self.prompts.translate, programs)))

    def _genotypes(self, parents: Sequence[Candidate]) -> list[Generation]:
        """The seed, and the child of another operator, have no description of their own."""

        def own(parent: Candidate) -> str:
            if not self.mutates_description:
                return parent.program
            return parent.reply if parent.operator.startswith(NAME) else ""

        bare = [*{parent.program: None for parent in parents if not own(parent)}]
        bare = bare if self.settings.translate else []
        told = {p: w for p, w in zip(bare, self.translate(bare), strict=True) if not w.error}
        texts = []
        for parent in parents:
            if not own(parent) and (translation := told.get(parent.program)):
                told[parent.program] = translation._replace(usage=TokenUsage())
                texts.append(translation)
            else:
                texts.append(
                    Generation(own(parent) or self.describe(parent.program), "", TokenUsage())
                )
        return texts

    def _greedily(self, prompts: Sequence[str | Conversation]) -> list[Generation]:
        return self._write(prompts, [0] * len(prompts), replace(self.settings, temperature=0))

    def _write(
        self, prompts: Sequence[str | Conversation], seeds: Sequence[int], settings: ElmerSettings
    ) -> list[Generation]:
        questions = [
            Prompt(p, lambda reply: "\n\n" in reply, str, stops=("\n\n",))
            if isinstance(p, str)
            else Prompt(p, lambda reply: False, str)
            for p in prompts
        ]
        written = []
        for prompt, answer in zip(
            prompts, self.model.complete(questions, seeds, settings), strict=True
        ):
            text = answer.text.replace("\r\n", "\n")
            text, error = _read(text.partition("\n\n")[0] if isinstance(prompt, str) else text)
            if not answer.finished:
                error = f"{TRUNCATED} after {answer.usage.completion} tokens"
            written.append(
                Generation(text, answer.too_long or answer.refused or error, answer.usage)
            )
        return written


def make_elmer(task: ElmerTask, model: LanguageModel, settings: ElmerSettings) -> Elmer:
    """The `elmer` operator for a task.

    A model from `elmjax train elmer` records how it was trained, which decides the prompts and
    what is mutated unless the settings do. A warning is logged if it saw the validation period.
    """
    notes = model.notes.get("elmer", {})
    trained = bool(notes) if settings.style == "auto" else settings.style == "trained"
    if (until := notes.get("trained_until", "")) and until >= task.dates["validated_from"]:
        leak = "The model learned from bars up to %s, and this validation period begins on %s."
        log.warning(leak, until, task.dates["validated_from"])
    prompts = TrainedPrompts() if trained else InstructionPrompts(task, model.chats)
    output = settings.output or notes.get("output", "description")
    return Elmer(model, prompts, settings, task.describe, output == "description")


def _read(reply: str) -> tuple[str, str]:
    """The answer without reasoning or a fence, and what is wrong with it."""
    try:
        lines = after_reasoning(reply).split("\n")
    except EditError as error:
        return reply, str(error)
    blocks = fenced_blocks(lines)
    text = "".join(
        f"{line.strip()}\n" for line in (blocks[0].lines if blocks else lines) if line.strip()
    )
    return text, "" if text else "the reply is empty"
