"""Constrains a completion to a Lark grammar, token by token, with llguidance."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from llguidance import LLMatcher, LLTokenizer

from elmjax.core import UsageError
from elmjax.lm.tokenizer import Tokenizer


class Grammars:
    def __init__(self, tokenizer: Tokenizer, end_tokens: Sequence[int]) -> None:
        ends = list(end_tokens) or None
        try:
            self._tokenizer = LLTokenizer(tokenizer.as_json(), tokenizer.vocabulary, ends, [])
        except ValueError as error:
            raise UsageError(f"this tokenizer cannot be held to a grammar: {error}") from None
        self._start = lru_cache(maxsize=16)(self._compile)

    def guide(self, grammar: str) -> "Guide":
        return Guide(self._start(grammar).deep_copy())

    def _compile(self, grammar: str) -> LLMatcher:
        matcher = LLMatcher(self._tokenizer, LLMatcher.grammar_from_lark(grammar), log_level=0)
        if matcher.is_error():
            raise UsageError(
                f"cannot hold completions to their grammar: {matcher.get_error():.300}"
            )
        return matcher


class Guide:
    """Follows one completion."""

    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher, self._taken = matcher, 0

    def allowed(self, new: list[int]) -> np.ndarray:
        """The tokens that may follow these. Where the grammar has ended, just the end tokens."""
        self._matcher.consume_tokens(new[self._taken :])
        self._taken = len(new)
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        return np.flatnonzero(np.unpackbits(bits, bitorder="little"))
