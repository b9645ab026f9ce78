"""The `elmer` operator: mutate a description at an asked strength, and then compile it.

A child keeps its description as its reply, and its own children start from that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

from elmjax.core import Candidate, EditError, Outcome, Proposal, Request, Status, TokenUsage
from elmjax.mutate.edits import bad_edit, propose
from elmjax.mutate.elmer_prompts import STRENGTHS, Instructed, Terse
from elmjax.mutate.fences import after_reasoning, fenced_blocks
from elmjax.mutate.language_model import Conversation, LanguageModel, Prompt
from elmjax.mutate.llm_mutator import CUT_SHORT
from elmjax.mutate.settings import ElmerSettings

NAME = "elmer"


class Written(NamedTuple):
    text: str
    problem: str  # Why it is of no use; empty if it is.
    usage: TokenUsage


@dataclass(frozen=True)
class Elmer:
    """A mutator. With `in_words` false, the model mutates the code itself."""

    writer: LanguageModel
    prompts: Terse | Instructed
    settings: ElmerSettings
    describe: Callable[[str], str]  # By rule.
    in_words: bool = True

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
            if not c.problem and c.text != t.text
        }
        compiled = dict(zip(new, self.compile(list(new)), strict=True)) if self.in_words else {}

        proposals = []
        for parent, text, child, strength in zip(parents, texts, children, strengths, strict=True):
            name = f"{NAME}-{strength}" if strength else NAME
            code = compiled.get(child.text, child._replace(spent=TokenUsage()))
            if problem := child.problem or code.problem:
                proposal = bad_edit(name, problem, child.text)
            elif child.text == text.text:
                failure = Outcome(Status.UNCHANGED, detail="the edit changes nothing")
                proposal = Proposal(name, parent.program, child.text, failure=failure)
            else:
                proposal = propose(name, parent.program, code.text, child.text)
            if child.text in compiled:  # It was compiled once, so it is billed once.
                compiled[child.text] = code._replace(spent=TokenUsage())
            spent = TokenUsage(*map(sum, zip(text.usage, child.usage, code.usage, strict=True)))
            proposals.append(proposal._replace(spent=spent))
        return proposals

    def compile(self, descriptions: Sequence[str]) -> list[Written]:
        return self._greedily(list(map(self.prompts.compile, descriptions)))

    def translate(self, programs: Sequence[str]) -> list[Written]:
        return self._greedily(list(map(self.prompts.translate, programs)))

    def _genotypes(self, parents: Sequence[Candidate]) -> list[Written]:
        """The seed, and the child of another operator, have no description of their own."""

        def own(parent: Candidate) -> str:
            if not self.in_words:
                return parent.program
            return parent.reply if parent.operator.startswith(NAME) else ""

        bare = [*{parent.program: None for parent in parents if not own(parent)}]
        bare = bare if self.settings.translate else []
        told = {p: w for p, w in zip(bare, self.translate(bare), strict=True) if not w.problem}
        texts = []
        for parent in parents:
            if not own(parent) and (translation := told.get(parent.program)):
                told[parent.program] = translation._replace(spent=TokenUsage())
                texts.append(translation)
            else:
                texts.append(
                    Written(own(parent) or self.describe(parent.program), "", TokenUsage())
                )
        return texts

    def _greedily(self, prompts: Sequence[str | Conversation]) -> list[Written]:
        return self._write(prompts, [0] * len(prompts), replace(self.settings, temperature=0))

    def _write(
        self, prompts: Sequence[str | Conversation], seeds: Sequence[int], settings: ElmerSettings
    ) -> list[Written]:
        questions = [
            Prompt(p, lambda reply: "\n\n" in reply, str, stops=("\n\n",))
            if isinstance(p, str)
            else Prompt(p, lambda reply: False, str)
            for p in prompts
        ]
        written = []
        for prompt, answer in zip(
            prompts, self.writer.answer(questions, seeds, settings), strict=True
        ):
            text = answer.text.replace("\r\n", "\n")
            text, problem = _read(text.partition("\n\n")[0] if isinstance(prompt, str) else text)
            if not answer.finished:
                problem = f"{CUT_SHORT} after {answer.usage.completion} tokens"
            written.append(
                Written(text, answer.too_long or answer.refused or problem, answer.usage)
            )
        return written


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
