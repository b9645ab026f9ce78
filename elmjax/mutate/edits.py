"""Applies splices to a program, and records the change as a unified diff."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple

from elmjax.core import Outcome, Proposal, Status


class Splice(NamedTuple):
    """Replace the characters from `start` to `end` with `text`."""

    start: int
    end: int
    text: str


def splice(source: str, splices: Iterable[Splice], start: int = 0, end: int | None = None) -> str:
    """`source[start:end]` with the splices applied. Of two that overlap, the earlier wins."""
    pieces: list[str] = []
    for edit in sorted(splices, key=lambda edit: edit[:2]):
        if edit.start >= start:
            pieces += source[start : edit.start], edit.text
            start = edit.end
    return "".join([*pieces, source[start:end]])


def propose(operator: str, parent: str, child: str, reply: str = "") -> Proposal:
    """The proposal of a child. One that differs from its parent only in spacing is `unchanged`."""
    diff = unified_diff(parent, child)
    if _without_spacing(child) == _without_spacing(parent):
        failure = Outcome(Status.UNCHANGED, detail="the edit changes nothing")
        return Proposal(operator, child, reply, diff, failure)
    return Proposal(operator, child, reply, diff)


def bad_edit(operator: str, reason: str, reply: str = "") -> Proposal:
    return Proposal(operator, "", reply, failure=Outcome(Status.BAD_EDIT, detail=reason))


def unified_diff(parent: str, child: str) -> str:
    """Both programs must end in a newline."""
    before, after = parent.split("\n")[:-1], child.split("\n")[:-1]
    lines = difflib.unified_diff(before, after, "parent.py", "child.py", n=2, lineterm="")
    return "".join(f"{line}\n" for line in lines)


def _without_spacing(program: str) -> list[str]:
    return [line.rstrip() for line in program.split("\n") if line.strip()]
