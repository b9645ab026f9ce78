"""Applies SEARCH/REPLACE blocks, each to the result of those before it."""

import re
from collections.abc import Iterator, Sequence

from elmjax.core import EditError
from elmjax.mutate.matching import find

SEARCH = re.compile(r"([ \t]*)<{5,9} ?SEARCH\s*$")
DIVIDER = re.compile(r"\s*={5,9}\s*$")
REPLACE = re.compile(r"\s*>{5,9} ?REPLACE\b")


def apply_blocks(parent: str, reply: Sequence[str]) -> str:
    """If one block fails, all do."""
    for number, (old, new) in enumerate(_read_blocks(reply), 1):
        parent = _replace(parent, old, new, number)
    return parent


def _read_blocks(reply: Sequence[str]) -> Iterator[tuple[list[str], list[str]]]:
    parts: list[list[str]] = []
    margin = ""
    for line in reply:
        if opening := SEARCH.match(line):
            if parts:
                break
            parts, margin = [[]], opening[1]
        elif len(parts) == 1 and DIVIDER.match(line):
            parts.append([])
        elif parts and REPLACE.match(line):
            if len(parts) == 1:
                raise EditError("a SEARCH block has no ======= line")
            yield parts[0], parts[1]
            parts = []
        elif parts:
            parts[-1].append(line.removeprefix(margin))
    if parts:
        raise EditError("a SEARCH block is not closed by >>>>>>> REPLACE")


def _replace(program: str, old: list[str], new: list[str], number: int) -> str:
    lines = program.split("\n")
    if not "".join(old).strip():
        raise EditError(f"block {number} searches for nothing")
    if not (matches := find(lines, old)):
        old, new = _without_margins(old), _without_margins(new)
        matches = find(lines, old)
    if len(matches) == 1:
        (match,) = matches
        lines[match.start : match.start + len(old)] = match.indented(new)
        return "\n".join(lines)

    # Part of a line will do, but not part of a name or a number.
    text = "\n".join(old).strip()
    before = r"(?<![\w.])" if text[0].isdigit() else r"(?<!\w)" if re.match(r"\w", text) else ""
    after = r"(?!\w|\.\d)" if re.match(r"\w", text[-1]) else ""
    places = matches or list(re.finditer(before + re.escape(text) + after, program))
    if len(places) != 1 or not isinstance(place := places[0], re.Match):
        found = f"matches {len(places)} places in" if places else "is not in"
        raise EditError(
            f"the text that block {number} searches for {found} the program: {text!r:.80}"
        )
    return program[: place.start()] + "\n".join(new).strip() + program[place.end() :]


def _without_margins(lines: list[str]) -> list[str]:
    filled = [index for index, line in enumerate(lines) if line.strip()]
    return lines[filled[0] : filled[-1] + 1] if filled else []
