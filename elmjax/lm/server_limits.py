"""How many tokens a server takes and gives, as far as its answers and refusals have shown."""

import math
import re
from typing import NamedTuple

MIN_REPLY = 128  # A prompt that leaves room for fewer tokens does not fit.
MIN_CUT_PROMPT = 256  # No server cuts a prompt to fewer tokens.
MAX_CHARACTERS_PER_TOKEN = 6

CONTEXT = re.compile(
    r"context[ _](length|size|window|limit)|maximum (context|model length)"
    r"|(prompt|input) is too long|input token count|`inputs` (tokens|must have less)",
    re.I,
)
CONTEXT_TOKENS = re.compile(
    r"(?:context (?:length|size|window)(?: is| of)?|tokens \+ `max_new_tokens` must be <=)"
    r"\s+\(?(\d{3,9})\b"
)
# vLLM's "at least" is where it stopped counting, and not the length of the prompt.
PROMPT_TOKENS = re.compile(
    r"(?<!at least )\b(\d{1,9}) (?:in the messages|in your prompt|of text input|`?inputs?`? tokens)"
)
REPLY_LIMIT = re.compile(
    r"range of max_tokens|max_?(new|completion|output)?_?tokens.{0,60}?"
    r"(too (large|big|high)|at most|(less|greater) than|exceed|range is|<=| > )",
    re.I,
)
ABOUT_PROMPT = re.compile("context|input|prompt|messages", re.I)
NUMBER = re.compile(r"(?<![\w.-])\d{3,9}(?![\w-])")


class _Prompt(NamedTuple):
    tokens: int
    characters: int


class TokenLimits:
    """Threads may share it. An update that is lost costs one more refused request."""

    def __init__(self) -> None:
        self._context = self._reply = math.inf
        self._longest = _Prompt(1, 3)  # It gives the number of characters to a token.

    def fit(self, wanted: int, prompt: str) -> int:
        """The number of new tokens to ask for."""
        estimate = len(prompt) * self._longest.tokens / self._longest.characters
        room = max(self._context - 1.03 * estimate - 8, MIN_REPLY)
        return int(min(wanted, self._reply, room))

    def after_refusal(self, message: str, asked: int, prompt: str) -> int | None:
        """The number of new tokens to ask for next, or None if the prompt does not fit."""
        if context := CONTEXT_TOKENS.search(message):
            self._context = int(context[1])
        if counted := PROMPT_TOKENS.search(message):
            self.note_prompt(int(counted[1]), prompt)
        if REPLY_LIMIT.search(message) and not ABOUT_PROMPT.search(message):
            below = [n for n in map(int, NUMBER.findall(message)) if MIN_REPLY <= n < asked]
            self._reply = min(self._reply, max(below, default=max(asked // 2, MIN_REPLY)))
        if asked <= MIN_REPLY:
            return None
        fitted = self.fit(asked, prompt)
        return fitted if fitted < asked else max(asked // 2, MIN_REPLY)

    def note_prompt(self, tokens: int, prompt: str) -> None:
        if prompt and tokens > self._longest.tokens:
            self._longest = _Prompt(tokens, len(prompt))

    def was_cut(self, tokens: int, prompt: str) -> bool:
        """Whether a server that counts this many tokens has dropped a part of the prompt.

        Either no text has so few, or the count has stopped growing with the prompts.
        """
        if tokens < MIN_CUT_PROMPT:
            return False
        most, longest = MAX_CHARACTERS_PER_TOKEN * tokens, self._longest
        if tokens == longest.tokens and not 0.9 < len(prompt) / longest.characters < 1.1:
            return True
        # An indent or a row of dashes is often one token.
        return len(prompt) > most and len(re.sub(r"(\W)\1+", r"\1", prompt)) > most


def is_about_length(message: str) -> bool:
    """Whether a refusal is of the length of the prompt, of the reply, or of both together."""
    return bool(CONTEXT.search(message) or REPLY_LIMIT.search(message))
