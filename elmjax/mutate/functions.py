"""Finds a function in a program, and a function's body in a reply."""

import ast
import re

from elmjax.core import EditError
from elmjax.mutate import markers
from elmjax.mutate.edits import DEFINITION

HEAD = re.compile(r"""(?s:.*?):[ \t]*(#.*)?$(\n\s+("{3}|'{3})(?s:.*?)\3$)?""", re.MULTILINE)
PAST_THE_FUNCTION = re.compile(r"\n(?=[^\s)])")
STOPS = ("\ndef ", "\n#", "\nif ", "\nprint")


def first_editable_function(program: str) -> str | None:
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
