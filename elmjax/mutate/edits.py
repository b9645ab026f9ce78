"""From a model's reply, or a set of splices, to a child program and its proposal."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from elmjax.core import EditError, Outcome, Proposal, Status, printable
from elmjax.mutate.fences import FencedBlock, after_reasoning, fenced_blocks
from elmjax.mutate.hunks import HEADER, apply_hunks, unified_diff
from elmjax.mutate.line_match import numbered
from elmjax.mutate.markers import keep_frozen_code, without_spacing
from elmjax.mutate.search_replace import SEARCH, apply_blocks
from elmjax.programs.languages import LANGUAGES, PYTHON, Language
from elmjax.programs.tokens import is_only_remarks
from elmjax.sandbox.syntax import parse_or_empty

MAX_REPLY = 1_000_000  # Characters in a reply, with its reasoning.
MAX_CHARACTERS = 200_000  # Characters in a parent, or in a reply without its reasoning.
UNCHANGED = Outcome(Status.UNCHANGED, detail="the edit changes nothing")
DEFINITION = re.compile(r"^(?:def|async def|class) (\w+)", re.M)
NO_PROGRAMS = ("bash", "sh", "shell", "console", "text", "output")  # Fence tags.
TOOLS = "|".join(re.escape(tool) for language in LANGUAGES for tool in language.tools.split())
COMMAND = re.compile(rf"\s*+(\$ |\./|(make|cmake|python3?|pip|{TOOLS})( [^=(]|$))")
MOST_REMARKS = 3  # So few lines of comments alone say that a file is unchanged.


class NoEdit(EditError):
    def __init__(self) -> None:
        super().__init__("the reply holds no diff, no SEARCH/REPLACE block and no fenced program")


class Splice(NamedTuple):
    """Replace the characters from `start` to `end` with `text`."""

    start: int
    end: int
    text: str


def answer_in(reply: str, parent: str) -> str:
    """The reply without its reasoning. Raises EditError if it is too long to be read."""
    if len(reply) > MAX_REPLY:
        raise EditError(f"the reply is past the limit of {MAX_REPLY:,} characters")
    text = after_reasoning(reply.replace("\ufeff", "").replace("\r\n", "\n"))
    if max(len(parent), len(text)) > MAX_CHARACTERS:
        raise EditError(
            f"the parent or the answer is past the limit of {MAX_CHARACTERS:,} characters"
        )
    return text


def parse_edit(
    parent: str,
    reply: str,
    assemble: Callable[[str, list[str]], str] | None = None,
    language: Language = PYTHON,
) -> str:
    """The child program, before any check of frozen code.

    The first edit in the reply decides its format. If the reply holds only fenced code, `assemble`
    makes the child from the parent and those blocks. It defaults to `choose_program`.
    """
    text = answer_in(reply, parent)
    lines = re.sub(r"^ (?=@@)", "", text).removesuffix("\n").split("\n")
    blocks = [block for _, block in numbered(fenced_blocks(lines))]
    first = next((line for line in lines if SEARCH.match(line) or HEADER.match(line)), "")
    if SEARCH.match(first):
        return apply_blocks(parent, lines)
    diffs = [block.lines for block in blocks if block.tag in ("diff", "patch")]
    if not all(any(map(HEADER.match, diff)) for diff in diffs):
        hunks = [line for diff in diffs for line in [*_with_header(diff), "```"]]
        return apply_hunks(parent, hunks)
    if first:
        return apply_hunks(parent, lines)
    codes = ["\n".join(block.lines).strip("\n") + "\n" for block in _programs(blocks, language)]
    if not blocks and _defined_names(parent) & _defined_names(text) and parse_or_empty(text).body:
        codes = [text.strip("\n") + "\n"]  # An unfenced reply counts only if it parses.
    child = (assemble or choose_program)(parent, codes)
    return parent if child.strip("\n") == parent.strip("\n") else child


def _programs(blocks: list[FencedBlock], language: Language) -> list[FencedBlock]:
    """Those that may hold code in this language."""
    tags, suffix = language.tags.split(), language.suffixes.split(" ")[0]
    found = [block for block in blocks if block.tag in ("", *tags)]
    if language is not PYTHON:  # A model may also know it by a name that we do not.
        tagged = [block for block in found if block.tag and language in LANGUAGES]
        found = tagged or found or [block for block in blocks if block.tag not in NO_PROGRAMS]

    def is_program(block: FencedBlock) -> bool:
        text = "\n".join([*block.lines, ""])
        is_command = block.tag not in tags and language.name != "shell" and COMMAND.match(text)
        is_remark = len(block.lines) <= MOST_REMARKS and is_only_remarks(text, suffix)
        return not (is_command or is_remark)

    return list(filter(is_program, found))


def _with_header(diff: list[str]) -> list[str]:
    if any(map(HEADER.match, diff)):
        return diff
    return ["@@", *(line for line in diff if not line.startswith(("--- ", "+++ ", "diff ")))]


def choose_program(parent: str, codes: list[str]) -> str:
    """Pick the fenced block that is the new program: the one that shares most definitions.

    The other blocks tend to show how the program is called, or what it prints.
    """
    names = _defined_names(parent)
    codes = [code for code in codes if code.strip() and (_defined_names(code) or not names)]
    if not codes:
        raise NoEdit

    def similarity(code: str) -> tuple[int, int]:
        shared = len(names & _defined_names(code))
        return shared, 0 if shared else len(code)

    child = max(reversed(codes), key=similarity)
    if names & _defined_names("".join(codes)) - _defined_names(child):
        raise EditError("the program is split among several fenced blocks")
    return child


def _defined_names(code: str) -> set[str]:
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
    child = child if child.endswith("\n") else child + "\n"
    child = child.replace("\r\n", "\n").replace("\r", "\n")
    try:
        child = keep_frozen_code(parent, child)
    except EditError as error:
        return bad_edit(operator, str(error), reply)
    failure = UNCHANGED if without_spacing(child) == without_spacing(parent) else None
    return Proposal(operator, child, reply, unified_diff(parent, child), failure)


def bad_edit(operator: str, reason: str, reply: str = "") -> Proposal:
    return Proposal(operator, "", reply, failure=Outcome(Status.BAD_EDIT, detail=printable(reason)))
