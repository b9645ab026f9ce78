"""The operators that need no training: `improve`, `rewrite`, `crossover` and `search-replace`.

A chat model gets an instruction. A base model gets a text whose natural continuation is the edit,
with the start of that edit filled in.
"""

from collections.abc import Sequence
from functools import partial
from random import Random

from elmjax.core import EditError, Request, TaskPrompt, UsageError
from elmjax.mutate import functions
from elmjax.mutate.chat import chat_prompt, show
from elmjax.mutate.commits import sample_message
from elmjax.mutate.improve import feedback, improve_prompt
from elmjax.mutate.language_model import LanguageModel, Prompt, user_message
from elmjax.mutate.llm_mutator import LlmMutator
from elmjax.mutate.replies import parse_reply
from elmjax.mutate.search_replace import apply_blocks
from elmjax.mutate.settings import PromptSettings
from elmjax.programs.files import split_files

TWO_PARENTS = ("crossover", "improve")
COMBINED = "Combined the versions above."
SEARCH, REPLACE = "<<<<<<< SEARCH\n", ">>>>>>> REPLACE"
EXAMPLE_PROGRAM = "def area(width):\n    height = 2\n    return width * height\n"
EXAMPLE_EDIT = f"{SEARCH}    height = 2\n=======\n    height = width + 1\n{REPLACE}\n"


def prompt_mutator(
    name: str, model: LanguageModel, settings: PromptSettings, task_prompt: TaskPrompt
) -> LlmMutator:
    chat = settings.style == "chat" or (settings.style == "auto" and model.chats)
    parents = 2 if name in TWO_PARENTS else 1

    def make_prompt(request: Request, rng: Random) -> Prompt:
        if name == "improve":
            return improve_prompt(request, task_prompt, settings, chat)
        programs = [parent.program for parent in request.parents[:parents]]
        message = COMBINED if parents > 1 else sample_message(task_prompt.messages, rng)
        goal = task_prompt.goal + feedback(request, settings.feedback)
        if name == "search-replace" and chat:
            return _chat_search_replace(programs[0], goal, task_prompt.suffix)
        if name == "search-replace":
            return _base_search_replace(programs[0], message)
        if chat:
            return _chat_rewrite(programs, goal, task_prompt.suffix)
        try:
            return _base_rewrite(programs, message, task_prompt)
        except EditError as error:
            if request.parents[0].id:
                raise
            raise UsageError(f"{name} cannot edit the starting program: {error}") from None

    return LlmMutator(name, model, settings, make_prompt, parents, task_prompt.suffix)


def _base_rewrite(programs: Sequence[str], message: str, task_prompt: TaskPrompt) -> Prompt:
    """Shows the old versions, and then the signature of a new one."""
    # The first parent comes last, since its helpers are the ones that the child will have.
    shown = "".join(
        f"# An old version of {task_prompt.file}\n{text}\n\n" for text in programs[::-1]
    )
    context = f"{shown}# A new version. {message}\n"
    return functions.body_prompt(context, programs[0], task_prompt.function)


def _chat_rewrite(programs: Sequence[str], goal: str, suffix: str) -> Prompt:
    task = "Combine the best of these two programs into one. " if programs[1:] else ""
    shown = "".join(f"{show(program, suffix)}\n\n" for program in programs)
    asked = "Reply with the new version in one {} code block."
    return chat_prompt(f"{shown}{task}{goal} ", asked, programs[0], suffix)


def _base_search_replace(parent: str, message: str) -> Prompt:
    def commit(program: str, message: str, edit: str) -> str:
        return f"# The file\n{program}\n# The edit: {message}\n{edit}"

    example = commit(EXAMPLE_PROGRAM, "Made the height depend on the width.", EXAMPLE_EDIT)
    return Prompt(
        f"{example}\n\n{commit(parent, message, SEARCH)}",
        lambda reply: REPLACE in reply,
        lambda reply: apply_blocks(parent, (SEARCH + reply).split("\n")),
        prefill=SEARCH,
        suffix="    ",
    )


def _chat_search_replace(parent: str, goal: str, suffix: str) -> Prompt:
    instruction = "Reply only with SEARCH/REPLACE blocks. Copy the lines to search for exactly."
    example = f"{show(EXAMPLE_PROGRAM, '.py')}\n\nMake the height depend on the width."
    naming = " Before each block, write its file's name on a line." if split_files(parent) else ""
    conversation = [
        *user_message(f"{example} {instruction}"),
        {"role": "assistant", "content": EXAMPLE_EDIT},
        *user_message(f"{show(parent, suffix)}\n\n{goal} {instruction}{naming}"),
    ]
    return Prompt(conversation, parse=partial(parse_reply, parent, file=suffix, whole=True))
