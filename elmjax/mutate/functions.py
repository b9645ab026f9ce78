"""Finds a function in a program, and prompts a base model for a new body of it."""

import ast
import re

from elmjax.core import EditError
from elmjax.mutate import markers
from elmjax.mutate.edits import DEFINITION
from elmjax.mutate.language_model import Prompt

SIGNATURE = re.compile(r"""(?s:.*?):[ \t]*(#.*)?$(\n\s+("{3}|'{3})(?s:.*?)\3$)?""", re.MULTILINE)
END_OF_FUNCTION = re.compile(r"\n(?=[^\s)])")
STOP_SEQUENCES = ("\ndef ", "\n#", "\nif ", "\nprint")


def first_editable_function(program: str) -> str | None:
    """The name of the first function at the top level that may change."""
    for statement in markers.editable_statements(program):
        if statement.kind is ast.FunctionDef and not statement.indent:
            return DEFINITION.findall(program, statement.start)[0]
    return None


def find_function(program: str, name: str) -> tuple[int, int]:
    """The offsets of its last editable definition. Raises EditError if it has none."""
    for statement in reversed(markers.editable_statements(program)):
        if program.startswith(f"def {name}(", statement.start):
            return statement.start, statement.end
    raise EditError(f"the parent has no function {name}() to rewrite")


def parse_body(reply: str) -> str:
    """The part of a base model's reply that lies inside the function."""
    if not (body := END_OF_FUNCTION.split(reply)[0].rstrip()):
        raise EditError("the reply holds no body for the function")
    return body + "\n"


def body_prompt(context: str, parent: str, name: str) -> Prompt:
    """A prompt for a new body of the parent's function: `context`, and then the signature."""
    start, end = find_function(parent, name)
    if not (signature := SIGNATURE.match(parent, start, end)):
        raise EditError("the function must have its body on lines of its own")
    head = signature[0]  # The `def` line and the docstring.
    return Prompt(
        context + head,
        lambda reply: bool(END_OF_FUNCTION.search(reply)),
        lambda reply: parent[:start] + head + parse_body(reply) + parent[end:],
        prefill=head,
        stop=STOP_SEQUENCES,
    )
