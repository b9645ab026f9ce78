"""Finds a function in a program, and puts the code of a reply where it belongs."""

import ast
import re

from elmjax.core import EditError
from elmjax.mutate import markers
from elmjax.mutate.edits import DEFINITION, read_edit
from elmjax.mutate.outline import outline

HEAD = re.compile(r"""(?s:.*?):[ \t]*(#.*)?$(\n\s+("{3}|'{3})(?s:.*?)\3$)?""", re.MULTILINE)
PAST_THE_FUNCTION = re.compile(r"\n(?=[^\s)])")
STOPS = ("\ndef ", "\n#", "\nif ", "\nprint")


def first_open_function(program: str) -> str | None:
    """The name of the first function at the top level that may change."""
    for statement in markers.open_statements(program):
        if statement.kind is ast.FunctionDef and not statement.indent:
            return DEFINITION.findall(program, statement.start)[0]
    return None


def find_function(program: str, name: str) -> tuple[int, int]:
    for statement in reversed(markers.open_statements(program)):
        if statement.kind is ast.FunctionDef and program.startswith(
            f"def {name}(", statement.start
        ):
            return statement.start, statement.end
    raise EditError(f"the parent has no function {name}() to rewrite")


def head_of(program: str, start: int, end: int) -> str:
    """The `def` line and the docstring."""
    if not (found := HEAD.match(program, start, end)):
        raise EditError("the function must have its body on lines of its own")
    return found[0]


def body_in(reply: str) -> str:
    """What a base model wrote after a function's head, up to where the function ends."""
    if not (body := PAST_THE_FUNCTION.split(reply)[0].rstrip()):
        raise EditError("the reply holds no body for the function")
    return body + "\n"


def ends_function(reply: str) -> bool:
    return bool(PAST_THE_FUNCTION.search(reply))


def read_chat(parent: str, reply: str) -> str:
    """Any edit that `apply_edit` takes; or just a part: one function, or the marked block."""
    code = read_edit(parent, reply)
    names, spans = DEFINITION.findall(code), markers.blocks(parent)
    if len(names) == 1 and code.startswith(f"def {names[0]}(") and _is_one_statement(code):
        try:
            start, end = find_function(parent, names[0])
        except EditError:
            pass
        else:
            return parent[:start] + code + parent[end:]
    if len(spans) != 1 or (inner := _block_in(parent, code)) is None:
        return code
    return parent[: spans[0][0]] + inner + parent[spans[0][1] :]


def _is_one_statement(code: str) -> bool:
    """Calls that show a function off may follow it; anything else belongs to a whole program."""
    later = [s for s in outline(code)[1:] if not s.indent]
    return all(s.kind is ast.Expr for s in later)


def _block_in(parent: str, code: str) -> str | None:
    """The block's new text, if the code is that alone, or the program without its markers."""
    if markers.blocks(code):
        lead, *rest = (markers.MARKER.sub("", part).strip() for part in markers.frozen_parts(code))
        return None if lead or rest != [""] else code[slice(*markers.blocks(code)[0])]
    frozen = [markers.MARKER.sub("", part) for part in markers.frozen_parts(parent)]
    if markers.MARKER.search(code):
        return None
    before, after = map(markers.without_spacing, frozen)
    lines = code.split("\n")
    filled = [number for number, line in enumerate(lines) if line.strip()]
    inner, said = filled[len(before) : len(filled) - len(after)], markers.without_spacing(code)
    if inner and said[: len(before)] == before and said[len(said) - len(after) :] == after:
        return "\n".join(lines[inner[0] : inner[-1] + 1]) + "\n"
    shadows = set(DEFINITION.findall(code)) & set(DEFINITION.findall("".join(frozen)))
    return None if shadows else code
