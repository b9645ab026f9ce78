"""The operators that need no training: `rewrite`, `crossover` and `search-replace`.

A chat model is asked in words. A base model is shown a text whose natural continuation is the
answer, begun for it.
"""

import ast
import re
from collections.abc import Sequence
from random import Random

from elmjax.core import Brief, EditError, Mutator, Request
from elmjax.lm.model import Model
from elmjax.mutate.asking import Asker, Question
from elmjax.mutate.blocks import apply_blocks
from elmjax.mutate.commits import draw_message
from elmjax.mutate.edits import DEFINITION, read_edit
from elmjax.mutate.outline import outline
from elmjax.mutate.settings import PromptSettings

SEARCH, REPLACE = "<<<<<<< SEARCH\n", ">>>>>>> REPLACE"
EXAMPLE_PROGRAM = "def area(width):\n    height = 2\n    return width * height\n"
EXAMPLE_EDIT = f"{SEARCH}    height = 2\n=======\n    height = width + 1\n{REPLACE}\n"
HEAD = re.compile(r"""(?s:.*?):[ \t]*(#.*)?$(\n\s+("{3}|'{3})(?s:.*?)\3$)?""", re.MULTILINE)
PAST_THE_FUNCTION = re.compile(r"\n(?=[^\s)])")


def prompt_mutator(name: str, model: Model, settings: PromptSettings, brief: Brief) -> Mutator:
    chat = settings.style == "chat" or (settings.style == "auto" and model.codec.has_chat_template)
    parents = 2 if name == "crossover" else 1

    def ask(request: Request, rng: Random) -> Question:
        programs = [parent.program for parent in request.parents[:parents]]
        message = "Combined the versions above." if parents > 1 else draw_message(brief, rng)
        if name == "search-replace":
            return _chat_blocks(programs[0], brief) if chat else _base_blocks(programs[0], message)
        return _chat_rewrite(programs, brief) if chat else _base_rewrite(programs, message, brief)

    return Asker(name, model, settings, ask, parents)


def _base_rewrite(programs: Sequence[str], message: str, brief: Brief) -> Question:
    """The old versions, and then the `def` line and docstring of a new one."""
    parent = programs[0]
    start, end = _find_function(parent, brief.function)
    if not (found := HEAD.match(parent, start, end)):
        raise EditError(f"{brief.function}() must have its body on lines of its own")
    head = found[0]
    # The first parent comes last, since its helpers are the ones that the child will have.
    shown = "".join(f"# An old version of {brief.file}\n{text}\n\n" for text in programs[::-1])

    def read(reply: str) -> str:
        if not (body := PAST_THE_FUNCTION.split(reply)[0].rstrip()):
            raise EditError("the reply holds no body for the function")
        return f"{parent[:start]}{head}{body}\n{parent[end:]}"

    prompt = f"{shown}# A new version. {message}\n{head}"
    return Question(prompt, lambda reply: bool(PAST_THE_FUNCTION.search(reply)), read, head)


def _chat_rewrite(programs: Sequence[str], brief: Brief) -> Question:
    parent = programs[0]
    task = "Combine the best of these two programs into one. " if programs[1:] else ""

    def read(reply: str) -> str:
        code = read_edit(parent, reply)
        if DEFINITION.findall(code) != [brief.function] or not code.startswith("def "):
            return code
        start, end = _find_function(parent, brief.function)  # The function alone keeps its helpers.
        return parent[:start] + code + parent[end:]

    def is_complete(reply: str) -> bool:
        answered = "<think>" not in reply or "</think>" in reply
        return answered and reply.rpartition("</think>")[2].count("```") >= 2

    request = f"{task}{brief.goal} Reply with the new version in one Python code block."
    return Question(_conversation(programs, request), is_complete, read)


def _base_blocks(parent: str, message: str) -> Question:
    def commit(program: str, message: str, edit: str) -> str:
        return f"# The file\n{program}\n# The edit: {message}\n{edit}"

    example = commit(EXAMPLE_PROGRAM, "Made the height depend on the width.", EXAMPLE_EDIT)
    return Question(
        f"{example}\n\n{commit(parent, message, SEARCH)}",
        lambda reply: REPLACE in reply,
        lambda reply: apply_blocks(parent, (SEARCH + reply).split("\n")),
        opening=SEARCH,
        follows="    ",
    )


def _chat_blocks(parent: str, brief: Brief) -> Question:
    form = "Reply only with SEARCH/REPLACE blocks. Copy the lines to search for exactly."
    conversation = [
        *_conversation([EXAMPLE_PROGRAM], f"Make the height depend on the width. {form}"),
        {"role": "assistant", "content": EXAMPLE_EDIT},
        *_conversation([parent], f"{brief.goal} {form}"),
    ]
    return Question(conversation, lambda reply: False, lambda reply: read_edit(parent, reply))


def _conversation(programs: Sequence[str], request: str) -> list[dict[str, str]]:
    shown = "".join(f"```python\n{program}```\n\n" for program in programs)
    return [{"role": "user", "content": shown + request}]


def _find_function(program: str, name: str) -> tuple[int, int]:
    for statement in reversed(outline(program)):
        if statement.kind is ast.FunctionDef and program.startswith(
            f"def {name}(", statement.start
        ):
            return statement.start, statement.end
    raise EditError(f"the parent has no function {name}() to rewrite")
