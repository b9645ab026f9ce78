"""The prompts that a run's children answered, and their replies, again as tokens."""

from collections.abc import Sequence
from random import Random

from elmjax.core import Candidate, Request
from elmjax.lm.tree import Tokens
from elmjax.mutate.language_model import TRUNCATED, Prompt, user_message
from elmjax.mutate.llm_mutator import minimal_request
from elmjax.mutate.local import LocalModel
from elmjax.mutate.prompt_mutators import prompt_mutator
from elmjax.mutate.settings import PromptSettings
from elmjax.mutate.steer_prompts import SteerFormat
from elmjax.notation import HasNotation
from elmjax.runs.learning import LearningContext
from elmjax.search.failures import failures_before, recent_failure

Exchange = tuple[Tokens, Tokens]  # A prompt, and the reply to it.


class ImproveReplies:
    def __init__(self, run: LearningContext, settings: PromptSettings) -> None:
        self._run = run
        self._improve = prompt_mutator("improve", LocalModel(run.model), settings, run.task_prompt)
        self._failures: dict[int, list[Candidate]] = {}  # Of the last generation that was needed.

    def __call__(self, siblings: Sequence[Candidate]) -> list[Exchange]:
        """They have the same parents."""
        model, prompt = self._run.model, self.prompt_of(siblings[0])

        def tokens(child: Candidate) -> Tokens:
            text = child.reply.removeprefix(prompt.prefill)
            ended = not (prompt.is_complete(text) or child.outcome.detail.startswith(TRUNCATED))
            return model.tokenizer.encode_completion(text) + model.end_tokens[:ended]

        shared = model.encode(prompt.content)
        return [(shared, tokens(child)) for child in siblings]

    def prompt_of(self, child: Candidate) -> Prompt:
        """The recorded text, with the rules for ending a reply, which follow from the parents."""
        database = self._run.database
        parents = tuple(next(database.candidates(id, id + 1)) for id in child.parents)
        if not child.prompt:  # An older folder recorded none.
            return self._made_again(parents, self._failure_shown(child, parents[0]))
        prompt = self._made_again(parents, None)
        is_text = isinstance(prompt.content, str)
        return prompt._replace(content=child.prompt if is_text else user_message(child.prompt))

    def _failure_shown(self, child: Candidate, parent: Candidate) -> Candidate | None:
        database, schedule = self._run.database, self._run.schedule
        if (generation := schedule.generation(child.id)) not in self._failures:
            self._failures = {generation: failures_before(database, schedule, child.id)}
        return recent_failure(self._failures[generation], parent)

    def _made_again(self, parents: tuple[Candidate, ...], failure: Candidate | None) -> Prompt:
        request = Request(parents, 0, failure)
        request = request if parents[1:] else minimal_request(request)
        prompt = self._improve.make_prompt(request, Random(0))
        assert isinstance(prompt, Prompt)
        return prompt


def steer_replies(run: LearningContext, siblings: Sequence[Candidate]) -> list[Exchange]:
    """They have the same first parent. The first line of each reply is its aim."""
    model, known = run.model, SteerFormat.of(run.model.notes)
    parent = next(run.database.candidates(id := siblings[0].parents[0], id + 1))
    shown = parent.program
    if known.edits == "notation":
        assert isinstance(run.task, HasNotation)
        (editable,) = run.task.editable([parent.program])
        shown = editable.text if editable else ""

    def exchange(child: Candidate) -> Exchange:
        aim, _, edit = child.reply.partition("\n")
        ended = not child.outcome.detail.startswith(TRUNCATED)
        reply = model.tokenizer.encode_completion(edit) + model.end_tokens[:ended]
        return model.encode(known.prompt(shown, parent.outcome, aim)), reply

    return list(map(exchange, siblings))
