"""One model on a server that speaks OpenAI's chat or completions protocol."""

import json
import logging
import re
import threading
import time
from collections.abc import Mapping, Sequence
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

import msgspec
import openai

from elmjax.core import TokenUsage, Unavailable, printable

log = logging.getLogger("elmjax")

FIRST_WAIT, LONGEST_WAIT = 0.5, 300.0  # seconds
MAX_REPLIES = 16  # In one request.
MAX_REFUSALS = 16  # In a row.
OPTIONAL = ("max_tokens", "seed", "n", "temperature", "top_p", "stop")
CONTEXT = re.compile(r"context[ _](length|size|window)|maximum context|prompt is too long", re.I)
HALF_A_PAIR = re.compile(rb"\\ud[89a-f]", re.I)
CHARACTERS_IN_A_TOKEN = 4


class ContextLengthExceeded(Exception):
    """The prompt does not fit the model."""


class PromptRefused(Exception):
    """The server objects to a request, perhaps only to this one."""


class _Passing(Exception):
    """A failure that may pass: the reason, and the wait that the server asks for."""


class CompletionRequest(NamedTuple):
    prompt: str | Sequence[Mapping[str, str]]
    replies: int
    seed: int
    max_tokens: int
    temperature: float
    top_p: float
    stops: tuple[str, ...]


class Reply(NamedTuple):
    text: str
    finished: bool
    usage: TokenUsage


class _Part(msgspec.Struct):
    text: str = ""


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None


class _Choice(msgspec.Struct):
    message: _Message | None = None
    text: str | None = None
    finish_reason: str | None = None

    @property
    def said(self) -> str:
        content = (self.message.content if self.message else self.text) or ""
        return content if isinstance(content, str) else "".join(part.text for part in content)


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Response(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


class Server:
    """Several threads may use it at once. The key appears in nothing that it returns or raises."""

    def __init__(
        self, url: str, model: str, *, chats: bool, key: str, retries: int, seconds: float
    ) -> None:
        self.chats, self.max_choices = chats, MAX_REPLIES
        self._url, self._model, self._key, self._retries = url, model, key, retries
        self._client = openai.OpenAI(
            base_url=url, api_key=key or "none", max_retries=0, timeout=seconds
        )
        self._refused: set[str] = set()  # The parameters that it does not take.
        self._said: set[str] = set()
        self._has_answered, self._refusals = False, list[str]()  # Those since its last answer.
        self._lock, self._closed = threading.Lock(), threading.Event()

    def complete(self, order: CompletionRequest) -> list[Reply]:
        """At least one reply, and at most `order.replies`. The first is billed for the prompt."""
        for attempt in range(self._retries + 1):
            try:
                return self._replies(order, self._request(order))
            except _Passing as failure:
                reason, wait = failure.args
            if wait > LONGEST_WAIT:
                raise self._unavailable(f"asks for a wait of {wait:.0f} s: {reason}")
            if attempt < self._retries:
                self._say(f"failed, and will be tried again: {reason}", topic="retry")
                if self._closed.wait(max(wait, min(FIRST_WAIT * 2**attempt, 60))):
                    break
        raise self._unavailable(f"failed {self._retries + 1} times: {reason}")

    def check_refusals(self) -> None:
        """Raises Unavailable if its refusals cannot be put down to single prompts."""
        if len(self._refusals) >= (MAX_REFUSALS if self._has_answered else 1):
            raise self._unavailable(f"refused the request: {self._refusals[-1]}")

    def close(self) -> None:
        self._closed.set()
        self._client.close()

    def _request(self, order: CompletionRequest) -> _Response:
        path = "/chat/completions" if self.chats else "/completions"
        while True:  # Each turn gives up one more parameter.
            body = self._body(order)
            try:
                text = self._client.post(path, cast_to=bytes, body=body)
                break
            except openai.APIConnectionError as error:
                raise _Passing(f"{error} {error.__cause__ or ''}", 0) from None
            except openai.APIStatusError as error:
                self._adapt_or_raise(error, body)
        try:
            if HALF_A_PAIR.search(text):  # As of an emoji that was cut; msgspec would refuse it.
                text = json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace")
            response = msgspec.json.decode(text, type=_Response)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise _Passing(f"its answer is not a completion ({error})", 0) from None
        if response.error or not response.choices:
            raise _Passing(str(response.error or "its answer holds no choices"), 0)
        self._has_answered, self._refusals = True, []
        return response

    def _body(self, order: CompletionRequest) -> dict[str, Any]:
        body = {
            "model": self._model,
            "messages" if self.chats else "prompt": order.prompt,
            "max_completion_tokens"
            if "max_tokens" in self._refused
            else "max_tokens": order.max_tokens,
            "seed": order.seed % 2**31,
            "temperature": order.temperature,
            "n": order.replies if order.replies > 1 else None,
            "top_p": order.top_p if order.top_p < 1 else None,
            "stop": order.stops or None,
        }
        return {k: v for k, v in body.items() if v is not None and k not in self._refused}

    def _adapt_or_raise(self, error: openai.APIStatusError, body: dict[str, Any]) -> None:
        code, text = error.status_code, error.response.text
        reason = f"HTTP {code}: {text}"
        if code == 413 or (code in (400, 422) and CONTEXT.search(text)):
            raise ContextLengthExceeded(self._clean(reason)) from None
        if code in (408, 409, 429) or code >= 500:
            raise _Passing(reason, _seconds(error.response.headers.get("retry-after"))) from None
        if code in (400, 422) and (name := _named(error, body)):
            with self._lock:
                self._refused.add(name)
            if name == "n":
                self.max_choices = 1
            remedy = "max_completion_tokens is sent" if name == "max_tokens" else "it is left out"
            return self._say(f"refuses the parameter {name}, so {remedy}")
        if code in (400, 422):  # A content filter, say.
            self._refusals.append(reason)
            raise PromptRefused(f"the server refused the prompt: {self._clean(reason)}") from None
        hint = {401: "; check the API key", 404: "; check the URL and the model's name"}
        raise self._unavailable(f"refused the request{hint.get(code, '')}: {reason}") from None

    def _replies(self, order: CompletionRequest, response: _Response) -> list[Reply]:
        choices, usage = (response.choices or [])[: order.replies], response.usage or _Usage()
        if len(choices) < order.replies:
            self.max_choices = len(choices)
            self._say("gives fewer replies than n asks for, so more requests are made")
        read, written = usage.prompt_tokens, usage.completion_tokens
        if read is None or written is None:
            self._say("does not count tokens, so they are estimated from the text")
            read = len(str(order.prompt)) // CHARACTERS_IN_A_TOKEN
            written = sum(len(choice.said) for choice in choices) // CHARACTERS_IN_A_TOKEN
        each, spare = divmod(written, len(choices))
        return [
            Reply(
                self._hide(choice.said),
                choice.finish_reason != "length",
                TokenUsage(0, each) if index else TokenUsage(read, each + spare),
            )
            for index, choice in enumerate(choices)
        ]

    def _say(self, message: str, topic: str = "") -> None:
        """Once."""
        with self._lock:
            if (topic or message) not in self._said and not self._closed.is_set():
                self._said.add(topic or message)
                log.warning("%s at %s %s.", self._model, self._url, self._clean(message))

    def _unavailable(self, message: str) -> Unavailable:
        return Unavailable(f"{self._model} at {self._url} {self._clean(message)}")

    def _clean(self, text: str) -> str:
        return printable(" ".join(self._hide(text)[:400].split()))

    def _hide(self, text: str) -> str:
        """A short key, such as `x`, is no secret, and may well stand in a program."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text


def _named(error: openai.APIStatusError, body: dict[str, Any]) -> str | None:
    """The optional parameter that an error is about: the first that its message names."""
    details = error.body if isinstance(error.body, dict) else {}
    if error.param in OPTIONAL and error.param in body:
        return error.param
    message = str(details.get("message") or details.get("detail") or error.body)
    words = re.findall(r"(?<![\\\w])\w+", message)
    return next((word for word in words if word in OPTIONAL and word in body), None)


def _seconds(retry_after: str | None) -> float:
    """It is a number of seconds, or a date."""
    try:
        if re.fullmatch(r"[\d.]+", retry_after or "0"):
            return float(retry_after or 0)
        return parsedate_to_datetime(retry_after or "").timestamp() - time.time()
    except ValueError:
        return 0
