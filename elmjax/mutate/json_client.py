"""Asks a model for JSON, checks each reply, and records every call with its cost.

A call that is on record is not made again. So a resumed run meets the same replies, even from a
server, and pays for none twice.
"""

import json
import logging
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from random import Random
from typing import Any, Generic, NamedTuple, TypeVar

from elmjax.core import UsageError, printable
from elmjax.lm.calls import Call, Ledger
from elmjax.mutate.fences import after_reasoning
from elmjax.mutate.gp_prompts import templates
from elmjax.mutate.language_model import Completion, LanguageModel, Prompt
from elmjax.mutate.settings import GpSettings

log = logging.getLogger("elmjax")

MAX_CHARACTERS, MAX_OBJECTS = 200_000, 32  # Of a reply, and of the openings tried in it.
Value = TypeVar("Value")


class Form(NamedTuple, Generic[Value]):
    """A reply is a JSON object with one field."""

    field: str
    sample: str  # What stands for its value in the prompt.
    grammar: str  # Lark rules for `value`.
    read: Callable[[Any], Value]  # Raises ValueError.


class JsonClient:
    """With no `model`, it can only repeat what is on record."""

    def __init__(self, model: LanguageModel | None, ledger: Ledger, settings: GpSettings) -> None:
        self._model, self._ledger, self._settings = model, ledger, settings
        self._templates, self._warned = templates(settings.prompts), set[str]()

    def ask(
        self, operator: str, queries: Sequence[tuple[str, Mapping[str, str]]], form: Form[Value]
    ) -> list[tuple[Value | None, str]]:
        """For each call's key and the fields of its prompt: the value, if any, and the reply."""
        calls = self._ledger.calls(operator, [key for key, _ in queries])
        if new := {key: fields for key, fields in queries if key not in calls}:
            made = self._call(operator, new, form)
            self._ledger.record(made)
            calls |= {call.key: call for call in made}
        listed = (calls[key] for key, _ in queries)
        return [(None if c.error else _read(c.reply, form), c.reply) for c in listed]

    def _call(self, operator: str, new: Mapping[str, Mapping[str, str]], form: Form) -> list[Call]:
        if not self._model:
            raise UsageError(f"the run's record lacks a call of {operator}; it is damaged")
        template, shape = self._templates[operator], f'{{"{form.field}": {form.sample}}}'
        prompts = [template.substitute(fields, format=shape) for fields in new.values()]
        opening = json.dumps(f'{{"{form.field}": ')
        grammar = f'start: {opening} value "}}"\n{form.grammar}' * self._settings.constrained
        questions = [
            Prompt(
                [{"role": "user", "content": prompt}] if self._model.chats else f"{prompt}\n\n",
                lambda reply: "}" in reply and _field(reply, form.field) is not None,
                str,
                grammar=grammar,
            )
            for prompt in prompts
        ]
        seeds, started = [Random(f"{operator} {k}").getrandbits(64) for k in new], time.monotonic()
        answers = self._model.complete(questions, seeds, self._settings)
        seconds = (time.monotonic() - started) / len(answers)
        return [
            Call(operator, key, prompt, a.text, self._fault(operator, a, form), a.usage, seconds)
            for key, prompt, a in zip(new, prompts, answers, strict=True)
        ]

    def _fault(self, operator: str, answer: Completion, form: Form) -> str:
        """Why the answer is of no use; empty if it is."""
        if not (reason := answer.too_long or answer.refused):
            try:
                _read(answer.text, form)
            except ValueError as error:
                cut = f"the reply was cut short after {answer.usage.completion} tokens"
                reason = printable(str(error)) if answer.finished else cut
        if reason and operator not in self._warned:
            self._warned.add(operator)
            log.warning("A call of %s fell back: %s. The summary counts these.", operator, reason)
        return reason


def _read(reply: str, form: Form[Value]) -> Value:
    if len(reply) > MAX_CHARACTERS:
        raise ValueError(f"the reply is past the limit of {MAX_CHARACTERS:,} characters")
    if (value := _field(reply, form.field)) is None:
        raise ValueError(f"the reply holds no JSON object with the field {form.field!r}")
    return form.read(value)


def _field(reply: str, name: str) -> Any:
    """From the first object that has it, whatever prose, fences or reasoning stand around that."""
    with suppress(ValueError):
        answer = after_reasoning(reply)
        for opening in islice(re.finditer(r'\{\s*"', answer), MAX_OBJECTS):
            with suppress(ValueError, RecursionError, KeyError):
                return json.JSONDecoder().raw_decode(answer, opening.start())[0][name]
    return None
