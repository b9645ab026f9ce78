"""What a server's answer says: its choices, how each ended, and the tokens that they cost."""

import json
import re
from typing import Any

import msgspec

from elmjax.core import TokenUsage

NORMAL_ENDS = ("stop", "stop_sequence", "eos", "eos_token", "end_turn")
SURROGATE = re.compile(rb"\\ud[89a-f]", re.I)
CHARACTERS_PER_TOKEN = 4


class _Part(msgspec.Struct):
    text: str = ""


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None
    reasoning: Any = None
    reasoning_content: Any = None


class Choice(msgspec.Struct):
    message: _Message | None = None
    text: str | None = None
    finish_reason: str | None = "stop"  # A simple server has no such field, and never cuts a reply.
    error: Any = None

    @property
    def content(self) -> str:
        content = (self.message.content if self.message else self.text) or ""
        return content if isinstance(content, str) else "".join(part.text for part in content)

    @property
    def characters(self) -> int:
        """Of all that the model wrote, its reasoning included."""
        reasoning = self.message and (self.message.reasoning_content or self.message.reasoning)
        return len(self.content) + len(str(reasoning or ""))

    @property
    def end(self) -> str:
        return "error" if self.error else str(self.finish_reason).lower()


class Response(msgspec.Struct):
    choices: list[Choice] | None = None
    usage: Any = None
    timings: Any = None
    error: Any = None

    @property
    def prompt_tokens(self) -> int:
        """As the server counts them, or else 0."""
        return _count(self.usage, "prompt_tokens")

    @property
    def counts_one_choice(self) -> bool:
        """llama.cpp reports the usage and the timings of the first choice as those of all."""
        first = _count(self.timings, "predicted_n")
        return len(self.choices or ()) > 1 and 0 < first == _count(self.usage, "completion_tokens")

    def tokens(self, prompt_characters: int) -> tuple[TokenUsage, bool]:
        """What it cost, and whether the server left any of that to be estimated."""
        lengths = [choice.characters for choice in self.choices or ()]
        completion, total = (_count(self.usage, f"{k}_tokens") for k in ("completion", "total"))
        prompt = self.prompt_tokens or (completion and max(total - completion, 0))
        estimated = not prompt
        prompt = prompt or min(_estimate(prompt_characters), total or prompt_characters)
        completion = max(completion, total - prompt)  # Hidden reasoning may be in the total alone.
        if self.counts_one_choice:
            per_token = lengths[0] / completion or CHARACTERS_PER_TOKEN
            completion += round(sum(lengths[1:]) / per_token)
        if not completion and any(lengths):
            completion, estimated = _estimate(sum(lengths)), True
        return TokenUsage(prompt, completion), estimated


def read_response(content: bytes) -> Response:
    """Raises ValueError if it is not a completion."""
    try:
        if SURROGATE.search(content):  # As of an emoji that was cut; msgspec would refuse it.
            content = json.dumps(json.loads(content), ensure_ascii=False).encode(errors="replace")
        return msgspec.json.decode(content, type=Response)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(error) from None


def read_error(text: str) -> tuple[str, Any]:
    """The message of an error, without the JSON around it, and the parameter that it blames."""
    try:
        error = json.loads(text)
    except (ValueError, RecursionError):
        return text, None
    if isinstance(error, list) and error:  # Gemini's.
        error = error[0]
    if isinstance(error, dict):
        error = error.get("error") or error
    if not isinstance(error, dict):
        return str(error), None
    return str(error.get("message") or error.get("detail") or error), error.get("param")


def _count(counts: Any, name: str) -> int:
    """0 for whatever is no count, such as the -1 that some servers give."""
    value = counts.get(name) if isinstance(counts, dict) else None
    return int(value) if isinstance(value, int | float) and 0 < value < 2**31 else 0


def _estimate(characters: int) -> int:
    return max(characters // CHARACTERS_PER_TOKEN, 1)
