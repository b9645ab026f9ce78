"""Finds an edit's old lines in a program, forgiving white space, and indents new lines to fit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

# From strict to lenient. The first under which the lines are found at all decides.
LIKENESSES: tuple[Callable[[str], str], ...] = (str, str.rstrip, lambda line: "".join(line.split()))


class Match(NamedTuple):
    start: int  # The first line's index.
    indents: dict[str, str]  # What each indentation of the edit is in the program.

    def indented(self, new: Sequence[str]) -> list[str]:
        """New lines, shifted as the old ones were. Lines that already fit stay as they are."""
        first = next((indentation(line) for line in new if line.strip()), None)
        fit = first not in self.indents and first in self.indents.values()
        if fit or all(theirs == ours for theirs, ours in self.indents.items()):
            return list(new)
        return [self._shift(line) if line.strip() else line for line in new]

    def _shift(self, line: str) -> str:
        if known := [indent for indent in self.indents if line.startswith(indent)]:
            nearest = max(known, key=len)
            return self.indents[nearest] + line[len(nearest) :]
        outermost = min(self.indents, key=len)
        kept = len(self.indents[outermost]) - len(outermost) + len(indentation(line))
        return self.indents[outermost][: max(kept, 0)] + line.lstrip(" \t")


def find(lines: Sequence[str], old: Sequence[str]) -> list[Match]:
    """Every place where the lines `old` stand."""
    for likeness in LIKENESSES:
        # As text, since searching that takes linear time whatever the lines are.
        text, wanted = ("\n".join(["", *map(likeness, part), ""]) for part in (lines, old))
        matches, line, at = [], 0, 0
        while (found := text.find(wanted, at)) >= 0:
            line += text.count("\n", at, found + 1)
            at = found + 1
            if likeness is not LIKENESSES[-1]:
                matches.append(Match(line - 1, {}))
            elif (indents := _indents(old, lines[line - 1 : line - 1 + len(old)])) is not None:
                matches.append(Match(line - 1, indents))
        if matches:
            return matches
    return []


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _indents(theirs: Sequence[str], ours: Sequence[str]) -> dict[str, str] | None:
    """None if lines that are level in the edit are not level in the program."""
    indents: dict[str, str] = {}
    for a, b in zip(theirs, ours, strict=True):
        if a.strip() and indents.setdefault(indentation(a), indentation(b)) != indentation(b):
            return None
    return indents
