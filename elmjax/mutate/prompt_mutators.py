"""The operators that need no training: `improve`, `rewrite`, `crossover` and `search-replace`.

A chat model is asked in words. A base model is shown a text whose natural continuation is the
answer, begun for it.
"""

from collections.abc import Sequence
from random import Random

from elmjax.core import Brief, EditError, Request, UsageError
from elmjax.mutate import functions
from elmjax.mutate.commits import sample_message
from elmjax.mutate.edits import read_edit
from elmjax.mutate.fences import ends_block
from elmjax.mutate.improve import feedback, improve_prompt
from elmjax.mutate.language_model import LanguageModel, Prompt
from elmjax.mutate.llm_mutator import LlmMutator
from elmjax.mutate.partial_programs import parse_chat_reply
from elmjax.mutate.search_replace import apply_blocks
from elmjax.mutate.settings import PromptSettings

TWO_PARENTS = ("crossover", "improve")
SEARCH, REPLACE = "<<<<<<< SEARCH\n", ">>>>>>> REPLACE"
EXAMPLE_PROGRAM = "def area(width):\n    height = 2\n    return width * height\n"
EXAMPLE_EDIT = f"{SEARCH}    height = 2\n=======\n    height = width + 1\n{REPLACE}\n"


def prompt_mutator(
    name: str, model: LanguageModel, settings: PromptSettings, brief: Brief
) -> LlmMutator:
    chat = settings.style == "chat" or (settings.style == "auto" and model.chats)
    parents = 2 if name in TWO_PARENTS else 1

    def ask(request: Request, rng: Random) -> Prompt:
        if name == "improve":
            return improve_prompt(request, brief, settings, chat)
        programs = [parent.program for parent in request.parents[:parents]]
        message = "Combined the versions above." if parents > 1 else sample_message(brief, rng)
        told = brief._replace(goal=brief.goal + feedback(request, settings.feedback))
        if name == "search-replace":
            return _chat_blocks(programs[0], told) if chat else _base_blocks(programs[0], message)
        try:
            return (
                _chat_rewrite(programs, told) if chat else _base_rewrite(programs, message, brief)
            )
        except EditError as error:
            if request.parents[0].id:
                raise
            raise UsageError(f"{name} cannot edit the starting program: {error}") from None

    return LlmMutator(name, model, settings, ask, parents)


def _base_rewrite(programs: Sequence[str], message: str, brief: Brief) -> Prompt:
    """The old versions, and then the `def` line and docstring of a new one."""
    parent = programs[0]
    start, end = functions.find_function(parent, brief.function)
    head = functions.head_of(parent, start, end)
    # The first parent comes last, since its helpers are the ones that the child will have.
    shown = "".join(f"# An old version of {brief.file}\n{text}\n\n" for text in programs[::-1])

    def read(reply: str) -> str:
        return parent[:start] + head + functions.body_in(reply) + parent[end:]

    prompt = f"{shown}# A new version. {message}\n{head}"
    return Prompt(prompt, functions.ends_function, read, head, stops=functions.STOPS)


def _chat_rewrite(programs: Sequence[str], brief: Brief) -> Prompt:
    task = "Combine the best of these two programs into one. " if programs[1:] else ""
    request = f"{task}{brief.goal} Reply with the new version in one Python code block."
    return Prompt(
        _conversation(programs, request),
        ends_block,
        lambda reply: parse_chat_reply(programs[0], reply),
    )


def _base_blocks(parent: str, message: str) -> Prompt:
    def commit(program: str, message: str, edit: str) -> str:
        return f"# The file\n{program}\n# The edit: {message}\n{edit}"

    example = commit(EXAMPLE_PROGRAM, "Made the height depend on the width.", EXAMPLE_EDIT)
    return Prompt(
        f"{example}\n\n{commit(parent, message, SEARCH)}",
        lambda reply: REPLACE in reply,
        lambda reply: apply_blocks(parent, (SEARCH + reply).split("\n")),
        prefill=SEARCH,
        follows="    ",
    )


def _chat_blocks(parent: str, brief: Brief) -> Prompt:
    form = "Reply only with SEARCH/REPLACE blocks. Copy the lines to search for exactly."
    conversation = [
        *_conversation([EXAMPLE_PROGRAM], f"Make the height depend on the width. {form}"),
        {"role": "assistant", "content": EXAMPLE_EDIT},
        *_conversation([parent], f"{brief.goal} {form}"),
    ]
    return Prompt(conversation, lambda reply: False, lambda reply: read_edit(parent, reply))


def _conversation(programs: Sequence[str], request: str) -> list[dict[str, str]]:
    shown = "".join(f"```python\n{program}```\n\n" for program in programs)
    return [{"role": "user", "content": shown + request}]
