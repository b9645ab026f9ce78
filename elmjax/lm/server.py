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
import tenacity

from elmjax.core import TokenUsage, Unavailable, printable

log = logging.getLogger("elmjax")

FIRST_WAIT, MAX_BACKOFF, MAX_RETRY_AFTER = 0.5, 60.0, 300.0  # seconds
MAX_CHOICES = 16  # In one request.
MAX_REFUSALS = 16  # In a row.
OPTIONAL = ("max_tokens", "seed", "n", "temperature", "top_p", "stop")
CONTEXT = re.compile(r"context[ _](length|size|window)|maximum context|prompt is too long", re.I)
SURROGATE = re.compile(rb"\\ud[89a-f]", re.I)
CHARACTERS_PER_TOKEN = 4


class ContextLengthExceeded(Exception):
    """The prompt does not fit the model."""


class PromptRefused(Exception):
    """The server objects to a request, perhaps only to this one."""


class _Transient(Exception):
    """A failure that is worth another try, after the seconds that the server asks for."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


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
    def content(self) -> str:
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
        self.chats, self.max_choices = chats, MAX_CHOICES
        self._url, self._model, self._key, self._retries = url, model, key, retries
        self._client = openai.OpenAI(
            base_url=url, api_key=key or "none", max_retries=0, timeout=seconds
        )
        self._unsupported: set[str] = set()  # The parameters that it does not take.
        self._warned: set[str] = set()
        self._has_answered, self._refusals = False, list[str]()  # Those since its last answer.
        self._lock, self._closed = threading.Lock(), threading.Event()

    def complete(self, request: CompletionRequest) -> list[Reply]:
        """At least one reply, and at most `request.replies`. The first is billed for the prompt."""
        # The client's own retries would not cover an error inside a 200, nor stop at `close`.
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Transient),
            stop=tenacity.stop_after_attempt(self._retries + 1),
            wait=_wait,
            sleep=self._sleep,
            before_sleep=lambda state: self._warn_once(
                f"failed, and will be tried again: {_failure(state)}", topic="retry"
            ),
            reraise=True,
        )
        try:
            return self._replies(request, retrying(self._post, request))
        except _Transient as failure:
            raise self._unavailable(f"failed {self._retries + 1} times: {failure}") from None

    def check_refusals(self) -> None:
        """Raises Unavailable if its refusals cannot be put down to single prompts."""
        if len(self._refusals) >= (MAX_REFUSALS if self._has_answered else 1):
            raise self._unavailable(f"refused the request: {self._refusals[-1]}")

    def close(self) -> None:
        self._closed.set()
        self._client.close()

    def _sleep(self, seconds: float) -> None:
        if self._closed.wait(seconds):
            raise self._unavailable("is no longer in use")

    def _post(self, request: CompletionRequest) -> _Response:
        path = "/chat/completions" if self.chats else "/completions"
        while True:  # Each repeat drops one more unsupported parameter.
            body = self._body(request)
            try:
                text = self._client.post(path, cast_to=bytes, body=body)
                break
            except openai.APIConnectionError as error:
                raise _Transient(f"{error} {error.__cause__ or ''}") from None
            except openai.APIStatusError as error:
                self._handle_status(error, body)
        try:
            if SURROGATE.search(text):  # As of an emoji that was cut; msgspec would refuse it.
                text = json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace")
            response = msgspec.json.decode(text, type=_Response)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise _Transient(f"its answer is not a completion ({error})") from None
        if response.error or not response.choices:
            raise _Transient(str(response.error or "its answer holds no choices"))
        self._has_answered, self._refusals = True, []
        return response

    def _body(self, request: CompletionRequest) -> dict[str, Any]:
        limit = "max_completion_tokens" if "max_tokens" in self._unsupported else "max_tokens"
        body = {
            "model": self._model,
            "messages" if self.chats else "prompt": request.prompt,
            limit: request.max_tokens,
            "seed": request.seed % 2**31,
            "temperature": request.temperature,
            "n": request.replies if request.replies > 1 else None,
            "top_p": request.top_p if request.top_p < 1 else None,
            "stop": request.stops or None,
        }
        return {k: v for k, v in body.items() if v is not None and k not in self._unsupported}

    def _handle_status(self, error: openai.APIStatusError, body: dict[str, Any]) -> None:
        code, text = error.status_code, error.response.text
        reason = f"HTTP {code}: {text}"
        if code == 413 or (code in (400, 422) and CONTEXT.search(text)):
            raise ContextLengthExceeded(self._clean(reason)) from None
        if code in (408, 409, 429) or code >= 500:
            if (wait := _retry_after(error.response.headers.get("retry-after"))) > MAX_RETRY_AFTER:
                raise self._unavailable(f"asks for a wait of {wait:.0f} s: {reason}") from None
            raise _Transient(reason, wait) from None
        if code in (400, 422) and (name := _rejected_parameter(error, body)):
            with self._lock:
                self._unsupported.add(name)
            if name == "n":
                self.max_choices = 1
            remedy = "max_completion_tokens is sent" if name == "max_tokens" else "it is left out"
            return self._warn_once(f"refuses the parameter {name}, so {remedy}")
        if code in (400, 422):  # A content filter, say.
            self._refusals.append(reason)
            raise PromptRefused(f"the server refused the prompt: {self._clean(reason)}") from None
        hint = {401: "; check the API key", 404: "; check the URL and the model's name"}
        raise self._unavailable(f"refused the request{hint.get(code, '')}: {reason}") from None

    def _replies(self, request: CompletionRequest, response: _Response) -> list[Reply]:
        choices, usage = (response.choices or [])[: request.replies], response.usage or _Usage()
        if len(choices) < request.replies:
            self.max_choices = len(choices)
            self._warn_once("gives fewer replies than n asks for, so more requests are made")
        prompt_tokens, completion_tokens = usage.prompt_tokens, usage.completion_tokens
        if prompt_tokens is None or completion_tokens is None:
            self._warn_once("does not count tokens, so they are estimated from the text")
            prompt_tokens = len(str(request.prompt)) // CHARACTERS_PER_TOKEN
            completion_tokens = sum(len(c.content) for c in choices) // CHARACTERS_PER_TOKEN
        each, spare = divmod(completion_tokens, len(choices))
        return [
            Reply(
                self._redact(choice.content),
                choice.finish_reason != "length",
                TokenUsage(0, each) if index else TokenUsage(prompt_tokens, each + spare),
            )
            for index, choice in enumerate(choices)
        ]

    def _warn_once(self, message: str, topic: str = "") -> None:
        with self._lock:
            if (topic or message) not in self._warned and not self._closed.is_set():
                self._warned.add(topic or message)
                log.warning("%s at %s %s.", self._model, self._url, self._clean(message))

    def _unavailable(self, message: str) -> Unavailable:
        return Unavailable(f"{self._model} at {self._url} {self._clean(message)}")

    def _clean(self, text: str) -> str:
        return printable(" ".join(self._redact(text)[:400].split()))

    def _redact(self, text: str) -> str:
        """A short key, such as `x`, is no secret, and may well stand in a program."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text


def _failure(state: tenacity.RetryCallState) -> _Transient:
    failure = state.outcome and state.outcome.exception()
    assert isinstance(failure, _Transient)
    return failure


def _wait(state: tenacity.RetryCallState) -> float:
    backoff = tenacity.wait_exponential(FIRST_WAIT, MAX_BACKOFF)
    return max(backoff(state), _failure(state).retry_after)


def _rejected_parameter(error: openai.APIStatusError, body: dict[str, Any]) -> str | None:
    """The optional parameter that an error is about: the first that its message names."""
    details = error.body if isinstance(error.body, dict) else {}
    if error.param in OPTIONAL and error.param in body:
        return error.param
    message = str(details.get("message") or details.get("detail") or error.body)
    words = re.findall(r"(?<![\\\w])\w+", message)
    return next((word for word in words if word in OPTIONAL and word in body), None)


def _retry_after(retry_after: str | None) -> float:
    """The seconds to wait. The header holds a number of seconds, or a date."""
    try:
        if re.fullmatch(r"[\d.]+", retry_after or "0"):
            return float(retry_after or 0)
        return parsedate_to_datetime(retry_after or "").timestamp() - time.time()
    except ValueError:
        return 0
