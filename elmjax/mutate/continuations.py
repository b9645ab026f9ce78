"""Finds where a model's continuation of a program stops being the edit that was asked for.

Each reader takes the text so far, and returns the usable part and whether more can be of use.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from elmjax.core import EditError


class Reading(NamedTuple):
    text: str
    complete: bool

    def usable(self) -> str:
        if not self.text.strip():
            raise EditError("the reply holds no complete edit")
        return self.text


def read_expression(reply: str) -> Reading:
    """Up to the comma, bracket or line end that closes the expression."""
    for index, character, depth in _code_characters(reply):
        if depth < 0 or (depth == 0 and character in ",:;#\n"):
            return Reading(reply[:index].strip(), True)
    return Reading("", False)


def read_line_end(reply: str) -> Reading:
    """The rest of a line, whatever brackets are open."""
    line, newline, _ = reply.partition("\n")
    return Reading(line.rstrip(), True) if newline else Reading("", False)


def read_statements(reply: str, indent: str, wanted: int) -> Reading:
    """Up to `wanted` whole statements. The reply starts after the first one's indentation.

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
        if (
            in_block
            and depth <= len(indent)
            and not re.match(r"(else|elif|except|finally)\b", code)
        ):
            in_block = False
        leaves = depth < len(indent) or (found > 0 and re.match(r"return\b", code))
        if leaves or (found >= wanted and not in_block):
            return Reading(text[:usable], True)
        if end is None:
            break
        found += not in_block
        if code.partition("#")[0].rstrip().endswith(":"):
            in_block = True
        else:
            usable = end
    return Reading(text[:usable], found >= wanted and not in_block)


def _code_characters(text: str) -> Iterator[tuple[int, str, int]]:
    """Each character outside strings and comments, with the bracket depth after it."""
    depth, closer, escaped = 0, "", False
    for index, character in enumerate(text):
        if escaped:
            escaped = False
        elif closer and character != "\n":
            escaped = character == "\\" and closer != "\n"
            closer = "" if character == closer else closer
        else:
            closer = {"'": "'", '"': '"', "#": "\n"}.get(character, "")
            depth += (character in "([{") - (character in ")]}")
            yield index, character, depth
