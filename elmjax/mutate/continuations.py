"""Finds where the wanted edit ends in a model's continuation of a program.

Each parser takes the reply so far, so it can also tell the sampler when to stop.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from elmjax.core import EditError


class Continuation(NamedTuple):
    """The usable part of a reply. If it is `complete`, more tokens would add nothing."""

    text: str
    complete: bool

    def usable(self) -> str:
        """The text. Raises EditError if there is none."""
        if not self.text.strip():
            raise EditError("the reply holds no complete edit")
        return self.text


def parse_expression(reply: str) -> Continuation:
    """The text up to the comma, bracket or line end that closes the expression."""
    for index, character, depth in _code_characters(reply):
        if depth < 0 or (depth == 0 and character in ",:;#\n"):
            return Continuation(reply[:index].strip(), True)
    return Continuation("", False)


def parse_line_end(reply: str) -> Continuation:
    """The rest of a line, whatever brackets are open."""
    line, newline, _ = reply.partition("\n")
    return Continuation(line.rstrip(), True) if newline else Continuation("", False)


def parse_statements(reply: str, indent: str, count: int) -> Continuation:
    """Up to `count` whole statements. The reply starts after the first one's indentation.

    A statement that opens a block lasts until the block ends. A `return` after the first
    statement ends the edit, since the program's own is still to come.
    """
    text = indent + reply
    ends = [i + 1 for i, c, depth in _code_characters(text) if c == "\n" and depth <= 0]
    usable = found = 0
    in_block = False
    for start, end in zip([0, *ends], [*ends, None], strict=True):
        line = text[start:end]
        code = line.lstrip()
        if not code or code.startswith("#"):
            continue
        depth = len(line) - len(code)
        if depth <= len(indent) and not re.match(r"(else|elif|except|finally)\b", code):
            in_block = False
        leaves = depth < len(indent) or (found > 0 and re.match(r"return\b", code))
        if leaves or (found >= count and not in_block):
            return Continuation(text[:usable], True)
        if end is None:
            break
        found += not in_block
        if code.partition("#")[0].rstrip().endswith(":"):
            in_block = True
        else:
            usable = end
    return Continuation(text[:usable], found >= count and not in_block)


def _code_characters(text: str) -> Iterator[tuple[int, str, int]]:
    """Each character outside strings and comments, with the bracket depth after it."""
    depth, closing, escaped = 0, "", False
    for index, character in enumerate(text):
        if escaped:
            escaped = False
        elif closing and character != "\n":
            escaped = character == "\\" and closing != "\n"
            closing = "" if character == closing else closing
        else:
            closing = {"'": "'", '"': '"', "#": "\n"}.get(character, "")
            depth += (character in "([{") - (character in ")]}")
            yield index, character, depth
