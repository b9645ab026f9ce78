"""Prompts a model for JSON, checks each reply, and records every call with its cost.

A recorded call is never made again. A resumed run therefore gets the same replies, even from a
server, and does not pay for any of them twice.
"""

import json
import logging
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from random import Random
from typing import Generic, NamedTuple, TypeVar

from elmjax.core import UsageError, printable
from elmjax.lm.calls import Call, CallLog
from elmjax.mutate.fences import after_reasoning
from elmjax.mutate.gp_prompts import templates
from elmjax.mutate.language_model import Completion, LanguageModel, Prompt, user_message
from elmjax.mutate.settings import GpSettings

log = logging.getLogger("elmjax")

MAX_CHARACTERS = 200_000  # The longest reply that is parsed.
MAX_OBJECTS = 32  # How many opening braces in a reply are tried as JSON.
Value = TypeVar("Value")


class ReplyFormat(NamedTuple, Generic[Value]):
    """The expected reply: a JSON object with one field."""

    field: str
    placeholder: str  # Stands for the value where the prompt shows the format.
    grammar: str  # Lark rules for `value`.
    parse: Callable[[object], Value]  # Checks the field's value. Raises ValueError.


class JsonClient:
    """Makes the calls of LLM_GP's operators. Without a model, it can only replay recorded calls."""

    def __init__(
        self, model: LanguageModel | None, call_log: CallLog, settings: GpSettings
    ) -> None:
        self._model, self._call_log, self.settings = model, call_log, settings
        self._templates, self._warned = templates(settings.prompts), set[str]()

    def query(
        self,
        operator: str,
        queries: Sequence[tuple[str, Mapping[str, str]]],
        reply_format: ReplyFormat[Value],
    ) -> list[tuple[Value | None, Call]]:
        """Send the operator's prompt once for each query: a key, and the values for its template.

        Returns each call's parsed value, or None if the reply is unusable, and the call.
        """
        calls = self._call_log.calls(operator, [key for key, _ in queries])
        if missing := {key: fields for key, fields in queries if key not in calls}:
            new_calls = self._call(operator, missing, reply_format)
            self._call_log.record(new_calls)
            calls |= {call.key: call for call in new_calls}
        name = self._model.name_for if self._model else lambda seed: ""
        listed = (calls[key]._replace(model=name(_seed(operator, key))) for key, _ in queries)
        return [(None if c.error else _parse(c.reply, reply_format), c) for c in listed]

    def _call(
        self, operator: str, missing: Mapping[str, Mapping[str, str]], reply_format: ReplyFormat
    ) -> list[Call]:
        if not self._model:
            raise UsageError(f"the run's record lacks a call of {operator}; it is damaged")
        field, placeholder, rules, _ = reply_format
        template, layout = self._templates[operator], f'{{"{field}": {placeholder}}}'
        texts = [template.substitute(values, format=layout) for values in missing.values()]
        opening = json.dumps(f'{{"{field}": ')
        grammar = f'start: {opening} value "}}"\n{rules}' if self.settings.constrained else ""
        prompts = [
            Prompt(
                user_message(text) if self._model.chats else f"{text}\n\n",
                lambda reply: "}" in reply and _find_field(reply, field) is not None,
                grammar=grammar,
            )
            for text in texts
        ]
        seeds = [_seed(operator, key) for key in missing]
        started = time.monotonic()
        completions = self._model.complete(prompts, seeds, self.settings)
        seconds = (time.monotonic() - started) / len(completions)
        calls = []
        for key, text, completion in zip(missing, texts, completions, strict=True):
            reply, error = completion.text, self._error(operator, completion, reply_format)
            calls.append(Call(operator, key, text, reply, error, completion.usage, seconds))
        return calls

    def _error(self, operator: str, completion: Completion, reply_format: ReplyFormat) -> str:
        """Why the completion cannot be used, or an empty string if it can."""
        if not (reason := completion.error):
            try:
                _parse(completion.text, reply_format)
            except ValueError as error:
                reason = completion.truncation or printable(str(error))
        if reason and operator not in self._warned:
            self._warned.add(operator)
            log.warning("A call of %s fell back: %s. The summary counts these.", operator, reason)
        return reason


def _seed(operator: str, key: str) -> int:
    return Random(f"{operator} {key}").getrandbits(64)


def _parse(reply: str, reply_format: ReplyFormat[Value]) -> Value:
    if len(reply) > MAX_CHARACTERS:
        raise ValueError(f"the reply is past the limit of {MAX_CHARACTERS:,} characters")
    if (value := _find_field(reply, reply_format.field)) is None:
        raise ValueError(f"the reply holds no JSON object with the field {reply_format.field!r}")
    return reply_format.parse(value)


def _find_field(reply: str, name: str) -> object:
    """The field of the first JSON object that has it, or None. Text around objects is ignored."""
    with suppress(ValueError):
        text = after_reasoning(reply)
        for opening in islice(re.finditer(r'\{\s*"', text), MAX_OBJECTS):
            with suppress(ValueError, RecursionError, KeyError):
                return json.JSONDecoder().raw_decode(text, opening.start())[0][name]
    return None
