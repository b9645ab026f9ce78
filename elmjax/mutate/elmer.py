"""The `elmer` operator (Siper et al. 2026): mutate a description, and then compile it to code.

The prompt names a strength, which says how far the program's behaviour should move. A child stores
its description as its reply, and its own children start from that description.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import NamedTuple, Protocol

from elmjax.core import Candidate, EditError, Proposal, Request, TokenUsage
from elmjax.mutate.edits import UNCHANGED, bad_edit, propose
from elmjax.mutate.elmer_prompts import STRENGTHS, DescribedTask, InstructionPrompts, TrainedPrompts
from elmjax.mutate.fences import after_reasoning, fenced_blocks
from elmjax.mutate.language_model import Conversation, LanguageModel, Prompt
from elmjax.mutate.settings import ElmerSettings

log = logging.getLogger("elmjax")

NAME = "elmer"


class ElmerTask(DescribedTask, Protocol):
    dates: Mapping[str, str]  # `validated_from` is the first on which fitness is measured.


class Generation(NamedTuple):
    """A description or a program that the model wrote."""

    text: str
    error: str = ""  # Why the text cannot be used; empty if it can.
    usage: TokenUsage = TokenUsage()
    model: str = ""
    prompt: str = ""


@dataclass(frozen=True)
class Elmer:
    """ELMER as a mutator. One model mutates, compiles and translates."""

    model: LanguageModel
    prompts: TrainedPrompts | InstructionPrompts
    settings: ElmerSettings
    describe: Callable[[str], str]  # The task's own translation of a program into words.
    mutates_description: bool = True  # If false, the model mutates the code itself.

    def __call__(self, requests: Sequence[Request]) -> list[Proposal]:
        weights = self.settings.strengths
        strengths = [
            Random(f"strength {r.seed}").choices(STRENGTHS, weights)[0] if any(weights) else ""
            for r in requests
        ]
        return self.propose(requests, strengths)

    def propose(self, requests: Sequence[Request], strengths: Sequence[str]) -> list[Proposal]:
        """One child for each request, at the given strength. An empty strength names none."""
        parents = [request.parents[0] for request in requests]
        texts = self._genotypes(parents)
        prompts = [
            self.prompts.mutate(text.text, parent.outcome.detail, strength)
            for text, parent, strength in zip(texts, parents, strengths, strict=True)
        ]
        children = self._generate(prompts, [request.seed for request in requests], self.settings)
        pairs = zip(children, texts, strict=True)
        changed = dict.fromkeys(c.text for c, old in pairs if not c.error and c.text != old.text)
        descriptions = list(changed) if self.mutates_description else []
        compiled = dict(zip(descriptions, self.compile(descriptions), strict=True))

        proposals = []
        for parent, text, child, strength in zip(parents, texts, children, strengths, strict=True):
            name = f"{NAME}-{strength}" if strength else NAME
            code = _bill_once(compiled, child.text) or child._replace(usage=TokenUsage())
            if error := child.error or code.error:
                proposal = bad_edit(name, error, child.text)
            elif child.text == text.text:
                proposal = Proposal(name, parent.program, child.text, failure=UNCHANGED)
            else:
                proposal = propose(name, parent.program, code.text, child.text)
            usage = TokenUsage(*map(sum, zip(text.usage, child.usage, code.usage, strict=True)))
            proposals.append(proposal._replace(usage=usage).with_prompt(child.model, child.prompt))
        return proposals

    def compile(self, descriptions: Sequence[str]) -> list[Generation]:
        """The program for each description, by greedy decoding."""
        return self._generate_greedily(list(map(self.prompts.compile, descriptions)))

    def translate(self, programs: Sequence[str]) -> list[Generation]:
        """The description of each program, by greedy decoding."""
        return self._generate_greedily(list(map(self.prompts.translate, programs)))

    def _genotypes(self, parents: Sequence[Candidate]) -> list[Generation]:
        """The text to mutate for each parent.

        Only this operator's children have a stored description. Any other parent is described
        by the task, or by the model if `settings.translate` is on.
        """
        if not self.mutates_description:
            return [Generation(parent.program) for parent in parents]
        stored = [p.reply if p.operator.startswith(NAME) else "" for p in parents]
        undescribed = {p.program: None for p, text in zip(parents, stored, strict=True) if not text}
        programs = list(undescribed) if self.settings.translate else []
        translations = dict(zip(programs, self.translate(programs), strict=True))
        genotypes = []
        for parent, text in zip(parents, stored, strict=True):
            translation = None if text else _bill_once(translations, parent.program)
            if translation and not translation.error:
                genotypes.append(translation)
            else:
                genotypes.append(Generation(text or self.describe(parent.program)))
        return genotypes

    def _generate_greedily(self, contents: Sequence[str | Conversation]) -> list[Generation]:
        return self._generate(contents, [0] * len(contents), replace(self.settings, temperature=0))

    def _generate(
        self, contents: Sequence[str | Conversation], seeds: Sequence[int], settings: ElmerSettings
    ) -> list[Generation]:
        """A base model's reply ends at its first blank line."""
        until_blank = partial(Prompt, is_complete=lambda reply: "\n\n" in reply, stop=("\n\n",))
        prompts = [until_blank(c) if isinstance(c, str) else Prompt(c) for c in contents]
        completions, generations = self.model.complete(prompts, seeds, settings), []
        for prompt, completion in zip(prompts, completions, strict=True):
            text = completion.text.replace("\r\n", "\n")
            text, error = _parse(text.partition("\n\n")[0] if prompt.stop else text)
            error = completion.error or completion.truncation or error
            asked = completion.usage, completion.model, prompt.text
            generations.append(Generation(text, error, *asked))
        return generations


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


def _bill_once(generations: dict[str, Generation], key: str) -> Generation | None:
    """Look up a generation that several children share. Only the first gets its token usage."""
    if generation := generations.get(key):
        generations[key] = generation._replace(usage=TokenUsage())
    return generation


def _parse(reply: str) -> tuple[str, str]:
    """Returns the reply without reasoning or a fence, and an error message if it is unusable."""
    try:
        lines = after_reasoning(reply).split("\n")
    except EditError as error:
        return reply, str(error)
    if blocks := fenced_blocks(lines):
        lines = blocks[0].lines
    text = "".join(f"{line.strip()}\n" for line in lines if line.strip())
    return text, "" if text else "the reply is empty"
