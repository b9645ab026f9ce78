"""From a model's reply, or a set of splices, to a child program and its proposal."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from elmjax.core import EditError, Outcome, Proposal, Status, UsageError, printable
from elmjax.mutate.fences import PYTHON, after_reasoning, fenced_blocks
from elmjax.mutate.hunks import HEADER, apply_hunks, unified_diff
from elmjax.mutate.line_match import numbered
from elmjax.mutate.markers import require_frozen_code, without_spacing
from elmjax.mutate.search_replace import SEARCH, apply_blocks
from elmjax.sandbox.syntax import parse_or_empty

MAX_REPLY, MAX_CHARACTERS = 1_000_000, 200_000  # With reasoning; and of an answer or a parent.
DEFINITION = re.compile(r"^(?:def|async def|class) (\w+)", re.M)


class Splice(NamedTuple):
    """Replace the characters from `start` to `end` with `text`."""

    start: int
    end: int
    text: str


def apply_edit(parent: str, reply: str) -> str:
    """The program that a reply makes of its parent. Raises EditError, with the reason, if none.

    The reply may hold a unified diff, SEARCH/REPLACE blocks, or the whole program in a fence.
    """
    if not (isinstance(parent, str) and isinstance(reply, str)):
        raise UsageError("apply_edit takes the parent and the reply as two strings")
    mark = "\ufeff" if parent.startswith("\ufeff") else ""
    newline = "\r\n" if 0 < parent.count("\n") == parent.count("\r\n") else "\n"
    parent = parent.removeprefix(mark).replace(newline, "\n")
    child = read_edit(parent, reply)
    if child == parent:
        raise EditError("the edit changes nothing", Status.UNCHANGED)
    require_frozen_code(parent, child)
    return mark + child.replace("\n", newline)


def read_edit(
    parent: str, reply: str, assemble: Callable[[str, list[str]], str] | None = None
) -> str:
    """The child, not yet checked. The kind of edit is that of the first one in the reply.

    `assemble` makes the child from the parent and the reply's blocks of code.
    """
    if len(reply) > MAX_REPLY:
        raise EditError(f"the reply is past the limit of {MAX_REPLY:,} characters")
    answer = after_reasoning(reply.replace("\ufeff", "").replace("\r\n", "\n"))
    if max(len(parent), len(answer)) > MAX_CHARACTERS:
        raise EditError(
            f"the parent or the answer is past the limit of {MAX_CHARACTERS:,} characters"
        )
    lines = re.sub(r"^ (?=@@)", "", answer).removesuffix("\n").split("\n")
    blocks = [block for _, block in numbered(fenced_blocks(lines))]
    first = next((line for line in lines if SEARCH.match(line) or HEADER.match(line)), "")
    if SEARCH.match(first):
        return apply_blocks(parent, lines)
    diffs = [block.lines for block in blocks if block.tag in ("diff", "patch")]
    if not all(any(map(HEADER.match, diff)) for diff in diffs):
        return apply_hunks(parent, [line for diff in diffs for line in [*_headed(diff), "```"]])
    if first:
        return apply_hunks(parent, lines)
    codes = ["\n".join(block.lines).strip("\n") + "\n" for block in blocks if block.tag in PYTHON]
    if not blocks and _names(parent) & _names(answer) and parse_or_empty(answer).body:
        codes = [answer.strip("\n") + "\n"]  # With no fence, only a program passes for one.
    child = (assemble or choose_program)(parent, codes)
    return parent if child.strip("\n") == parent.strip("\n") else child


def _headed(diff: list[str]) -> list[str]:
    if any(map(HEADER.match, diff)):
        return diff
    return ["@@", *(line for line in diff if not line.startswith(("--- ", "+++ ", "diff ")))]


def choose_program(parent: str, codes: list[str]) -> str:
    """Other blocks tend to show how the program is called, or what it prints."""
    names = _names(parent)
    if not (codes := [code for code in codes if code.strip() and (_names(code) or not names)]):
        raise EditError("the reply holds no diff, no SEARCH/REPLACE block and no fenced program")

    def likeness(code: str) -> tuple[int, int]:
        shared = len(names & _names(code))
        return shared, 0 if shared else len(code)

    child = max(reversed(codes), key=likeness)
    if names & _names("".join(codes)) - _names(child):
        raise EditError("the program is split among several fenced blocks")
    return child


def _names(code: str) -> set[str]:
    return set(DEFINITION.findall(code))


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
    child = re.sub(r"\r\n?", "\n", child if child.endswith("\n") else child + "\n")
    try:
        require_frozen_code(parent, child)
    except EditError as error:
        return bad_edit(operator, str(error), reply)
    diff = unified_diff(parent, child)
    if without_spacing(child) == without_spacing(parent):
        failure = Outcome(Status.UNCHANGED, detail="the edit changes nothing")
        return Proposal(operator, child, reply, diff, failure)
    return Proposal(operator, child, reply, diff)


def bad_edit(operator: str, reason: str, reply: str = "") -> Proposal:
    return Proposal(operator, "", reply, failure=Outcome(Status.BAD_EDIT, detail=printable(reason)))
