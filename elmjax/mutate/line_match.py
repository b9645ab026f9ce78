"""Finds an edit's old lines in a program despite white space, and indents the new lines to fit."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from elmjax.core import EditError

Edit = TypeVar("Edit")
MAX_EDITS = 200  # Hunks or blocks in one reply. Each costs a pass over the whole program.
MAX_MATCHED = 100_000  # Lines that one edit matches, summed over all the places.
MAX_INDENTATION = 1_000_000  # Characters of indentation in one edit's new lines.

# Ways to compare lines, from strict to lenient. The first that finds any match is used.
NORMALISERS: list[Callable[[str], str]] = [str, str.rstrip, lambda line: "".join(line.split())]


class Match(NamedTuple):
    start: int  # The first line's index.
    indents: dict[str, str]  # Maps each indentation in the edit to that in the program.

    def indented(self, new: Sequence[str]) -> list[str]:
        """New lines, shifted as the old ones were. Lines that already fit stay as they are."""
        first = next((indentation(line) for line in new if line.strip()), None)
        fit = first not in self.indents and first in self.indents.values()
        if fit or all(in_edit == in_program for in_edit, in_program in self.indents.items()):
            return list(new)
        if len(new) * max(map(len, self.indents.values())) > MAX_INDENTATION:
            raise EditError("the new lines would be indented past the limit of a program's size")
        return [self._shift(line) if line.strip() else line for line in new]

    def _shift(self, line: str) -> str:
        if known := [indent for indent in self.indents if line.startswith(indent)]:
            nearest = max(known, key=len)
            return self.indents[nearest] + line[len(nearest) :]
        outermost = min(self.indents, key=len)
        kept = len(self.indents[outermost]) - len(outermost) + len(indentation(line))
        return self.indents[outermost][: max(kept, 0)] + line.lstrip(" \t")


def find(lines: Sequence[str], old: Sequence[str]) -> list[Match]:
    """Every place where the lines `old` occur in a row."""
    for normalise in NORMALISERS:
        # Search the joined text, which takes linear time whatever the lines are.
        text, wanted = ("\n".join(["", *map(normalise, part), ""]) for part in (lines, old))
        matches, line, at, matched = [], 0, 0, 0
        while (found := text.find(wanted, at)) >= 0:
            if (matched := matched + len(old)) > MAX_MATCHED:
                raise EditError("the old lines match too many places in the program")
            line += text.count("\n", at, found + 1)
            at = found + 1
            if normalise is not NORMALISERS[-1]:
                matches.append(Match(line - 1, {}))
            elif (indents := _indents(old, lines[line - 1 : line - 1 + len(old)])) is not None:
                matches.append(Match(line - 1, indents))
        if matches:
            return matches
    return []


def numbered(edits: Iterable[Edit]) -> list[tuple[int, Edit]]:
    """Number the edits from 1. Raises EditError if there are too many."""
    if len(listed := list(enumerate(edits, 1))) > MAX_EDITS:
        raise EditError(f"the reply is past the limit of {MAX_EDITS} hunks or blocks")
    return listed


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _indents(in_edit: Sequence[str], in_program: Sequence[str]) -> dict[str, str] | None:
    """The map of indentations, or None if one in the edit would map to two in the program."""
    indents: dict[str, str] = {}
    for a, b in zip(in_edit, in_program, strict=True):
        if a.strip() and indents.setdefault(indentation(a), indentation(b)) != indentation(b):
            return None
    return indents
