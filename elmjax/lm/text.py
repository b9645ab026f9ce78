"""Between text and tokens, including the awkward places: cuts that fall inside a token."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from elmjax.core import UsageError

CONTEXT_TOKENS = 4  # Enough of a prompt to decode what follows it correctly.


class Codec:
    def __init__(self, path: Path, vocabulary: int) -> None:
        if not path.exists():
            raise UsageError(f"{path.parent} holds no tokenizer.json, which text needs")
        try:
            self._tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:  # tokenizers raises nothing narrower.
            raise UsageError(f"cannot read {path}: {error}") from None
        if self._tokenizer.get_vocab_size() > vocabulary:
            raise UsageError(f"{path} has more tokens than the model's {vocabulary}")
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._vocabulary = vocabulary
        self._encode_with_ends = lru_cache(maxsize=16)(self._encode_afresh)

    def encode(self, text: str) -> tuple[int, ...]:
        return tuple(self._tokenizer.encode(text).ids)

    def cut(self, text: str, offset: int) -> tuple[tuple[int, ...], int, str]:
        """The text's tokens, how many end by the character `offset`, and the text left over."""
        tokens, ends = self._encode_with_ends(text)
        count = bisect_right(ends, offset)
        return tokens, count, text[ends[count - 1] if count else 0 : offset]

    def _encode_afresh(self, text: str) -> tuple[tuple[int, ...], list[int]]:
        encoding = self._tokenizer.encode(text)
        return tuple(encoding.ids), list(accumulate((end for _, end in encoding.offsets), max))

    def continuation(self, prompt: Sequence[int], new: Sequence[int]) -> str:
        """The text that `new` adds. Decoded alone, some tokenizers would drop its first space."""
        context = list(prompt[-CONTEXT_TOKENS:])
        return self._tokenizer.decode([*context, *new])[len(self._tokenizer.decode(context)) :]

    def first_tokens(self, lead: str, unlike: str = "") -> np.ndarray:
        """[vocabulary]: the tokens that start with `lead` and do not go on as `unlike` does."""
        allowed = np.strings.startswith(self._spellings, lead) & (self._spellings != "")
        if unlike:
            retyped = [lead + unlike[:n] for n in range(1, len(unlike) + 1)]
            allowed &= ~np.isin(self._spellings, retyped)
        return allowed

    @cached_property
    def _spellings(self) -> np.ndarray:
        anchor = self._tokenizer.encode("a", add_special_tokens=False).ids
        texts = self._tokenizer.decode_batch([[*anchor, i] for i in range(self._vocabulary)])
        skip = len(self._tokenizer.decode(anchor))
        return np.array([text[skip:] for text in texts], np.dtypes.StringDType())
