"""Merges a chat model's reply into the parent, when the reply holds only a part of the program."""

import ast
import re
from itertools import accumulate
from typing import NamedTuple

from elmjax.core import EditError
from elmjax.mutate import markers
from elmjax.mutate.edits import DEFINITION, NoEdit, Splice, choose_program, splice
from elmjax.sandbox.syntax import parse_or_empty

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
MAX_STATEMENTS = 1000  # Merging takes time quadratic in their number.


class TopLevelStatement(NamedTuple):
    start: int
    end: int
    binds: frozenset[str]
    reads: frozenset[str]
    is_demo: bool  # It may be only an example of use, such as a call or a main guard.


def assemble(parent: str, codes: list[str]) -> str:
    """For any language: the fenced code is the whole program, or what lies in its one block."""
    if not (codes := [code for code in codes if code.strip()]):
        raise NoEdit
    new = [code for code in codes if code not in parent] or codes  # The others quote the parent.
    if not (marked := [code for code in new if markers.blocks(code)]) and new[1:]:
        raise EditError("the reply has several fenced blocks of code, and must have just one")
    code = (marked or new)[-1]
    if not (spans := markers.blocks(parent)) or markers.MARKER.search(code):
        return code
    part = _editable_part(parent, code)
    if len(spans) > 1 or part is None or _repeats_frozen_code(parent, part):
        raise EditError("the reply leaves out the EVOLVE-BLOCK markers, which must all stay")
    return splice(parent, [Splice(*spans[0], part)])


def _repeats_frozen_code(parent: str, code: str) -> bool:
    """Whether it has nearly all of the words that stand only outside the blocks."""

    def words(text: str) -> set[str]:
        return set(re.findall(r"\w+", markers.MARKER.sub("", text)))

    inside = words("".join(parent[start:end] for start, end in markers.blocks(parent)))
    frozen = words("".join(markers.frozen_parts(parent))) - inside
    return len(frozen) > 2 and len(frozen & words(code)) >= 0.7 * len(frozen)


def assemble_python(parent: str, codes: list[str], is_alone: bool = True) -> str:
    """The fenced code is the whole program, one block, or some definitions.

    Unless the parent `is_alone`, other files may use a definition that it does not.
    """
    new = [code for code in codes if code not in parent]  # The others quote the parent.
    if codes and not any(DEFINITION.search(code) for code in new):
        if marked := [code for code in new if markers.blocks(code)]:
            return _complete(parent, marked[-1], is_alone)
        new = codes
    return _complete(parent, choose_program(parent, new), is_alone)


def _complete(parent: str, code: str, is_alone: bool) -> str:
    spans = markers.blocks(parent)
    if (part := _editable_part(parent, code) if spans else code) is None:
        return code  # It is a whole program, whose frozen code is checked later.
    if (merged := _merge(parent, part, is_alone)) is not None:
        return merged
    return splice(parent, [Splice(*spans[0], part)]) if len(spans) == 1 else code


def _editable_part(parent: str, code: str) -> str | None:
    """The code without the markers and the frozen code, or None if it may have changed those."""
    if markers.blocks(code):
        lead, *rest = (markers.MARKER.sub("", part).strip() for part in markers.frozen_parts(code))
        return None if lead or rest != [""] else code[slice(*markers.blocks(code)[0])]
    if markers.MARKER.search(code):
        return None
    frozen = [markers.MARKER.sub("", part) for part in markers.frozen_parts(parent)]
    if len(frozen) == 2:
        before, after = map(markers.without_spacing, frozen)
        lines, given = code.split("\n"), markers.without_spacing(code)
        filled = [number for number, line in enumerate(lines) if line.strip()]
        inner = filled[len(before) : len(filled) - len(after)]
        if inner and given[: len(before)] == before and given[len(given) - len(after) :] == after:
            return "\n".join(lines[inner[0] : inner[-1] + 1]) + "\n"
    shadows = set(DEFINITION.findall(code)) & set(DEFINITION.findall("".join(frozen)))
    return None if shadows else code


def _merge(parent: str, code: str, is_alone: bool) -> str | None:
    """The parent, with the code's statements replacing those that define the same names.

    Returns None if no name is shared, or if the code seems to be a whole program by itself.
    """
    whole, new = _top_level(parent), _top_level(code)
    old = [s for s in whole if markers.may_change(parent, s.start, s.end)]
    ends_in_demo = bool(new) and new[-1].is_demo
    while new and new[-1].is_demo:
        new.pop()
    edits: dict[TopLevelStatement, str] = {}
    start = 0
    for statement in new:  # New imports, helpers and comments go before the next match.
        same_name = [p for p in old if p.binds and p.binds <= statement.binds and p not in edits]
        if same_name:
            edits[last := same_name[0]] = code[start : statement.end].lstrip("\n")
            start = statement.end
    if not edits:
        return None
    edits[last] += code[start : new[-1].end]
    untouched = [statement for statement in whole if statement not in edits]
    read_before = {name for statement in whole for name in statement.reads}
    read_now = {name for statement in untouched + new for name in statement.reads}
    # A helper that nothing calls any longer was left out on purpose.
    unused = [p for p in old if p in untouched and p.binds & read_before and not p.binds & read_now]
    unused = unused if is_alone else []
    kept = [statement for statement in old if statement in untouched and statement not in unused]
    is_whole = all(statement.is_demo for statement in kept) and ends_in_demo == bool(kept)
    if is_whole and len(markers.blocks(parent)) < 2:
        return None
    edits |= dict.fromkeys(unused, "")
    return splice(parent, [Splice(p.start, p.end, text) for p, text in edits.items()])


def _top_level(program: str) -> list[TopLevelStatement]:
    """The top-level statements. There are none if the program does not parse, or has too many."""
    # After a carriage return, the parser would count lines otherwise.
    if "\r" in program or len(nodes := parse_or_empty(program).body) > MAX_STATEMENTS:
        return []
    starts, statements = [0, *accumulate(len(line) + 1 for line in program.split("\n"))], []
    for node in nodes:
        first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
        names = [name for name in ast.walk(node) if isinstance(name, ast.Name)]
        binds = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        if isinstance(node, DEFINITIONS):
            binds = {node.name}
        elif isinstance(node, ast.Import | ast.ImportFrom):
            binds = {alias.asname or alias.name for alias in node.names}
        elif not isinstance(node, ast.Assign | ast.AnnAssign):
            binds = set()
        reads = {name.id for name in names if isinstance(name.ctx, ast.Load)} - binds
        span = starts[first - 1], starts[node.end_lineno or first]
        is_demo = isinstance(node, ast.Expr | ast.If)
        statements.append(TopLevelStatement(*span, frozenset(binds), frozenset(reads), is_demo))
    return statements
