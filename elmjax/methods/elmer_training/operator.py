"""From the settings to the operators of a traced task."""

import logging
from collections.abc import Sequence
from random import Random
from typing import Any

from elmjax.core import Mutator, Proposal, Request, Traced
from elmjax.mutate.edits import propose
from elmjax.mutate.elmer import Elmer
from elmjax.mutate.elmer_prompts import Instructed, Terse
from elmjax.mutate.language_model import LanguageModel
from elmjax.mutate.settings import ElmerSettings

log = logging.getLogger("elmjax")


def make_elmer(task: Any, writer: LanguageModel, settings: ElmerSettings) -> Elmer:
    """A model that was trained here says how in its notes."""
    notes = writer.notes.get("elmer", {})
    trained = bool(notes) if settings.style == "auto" else settings.style == "trained"
    if (until := notes.get("trained_until", "")) and until >= task.dates["validated_from"]:
        doubt = "The model learned from bars up to %s, and this validation period begins on %s."
        log.warning(doubt, until, task.dates["validated_from"])
    prompts = Terse() if trained else Instructed(task, writer.chats)
    output = settings.output or notes.get("output", "description")
    return Elmer(writer, prompts, settings, task.describe, in_words=output == "description")


def native_edits(task: Traced) -> Mutator:
    """The task's own edits, as its `ast` operator."""

    def child(request: Request) -> Proposal:
        parent, donor = request.parents[0].program, request.parents[-1].program
        kind, program = task.edit(parent, donor, Random(request.seed))
        crossed = kind == "crossover" and len(request.parents) > 1
        return propose("ast", parent, program)._replace(parents=(0, -1)[: 1 + crossed])

    def mutate(requests: Sequence[Request]) -> list[Proposal]:
        return list(map(child, requests))

    return mutate
