"""The prompt of the `improve` operator, as in FunSearch and EvoTune.

It shows two versions of the program with their scores, the worse one first, and asks for a better
one. It also shows the evaluator's notes and a recent failure.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from elmjax.core import Candidate, EditError, Request, TaskPrompt
from elmjax.mutate import functions, markers
from elmjax.mutate.fences import ends_block
from elmjax.mutate.language_model import Prompt, user_message
from elmjax.mutate.partial_programs import parse_chat_reply
from elmjax.mutate.settings import PromptSettings

METRICS_SHOWN = 12
NEXT = "# Version "


def improve_prompt(
    request: Request, task_prompt: TaskPrompt, settings: PromptSettings, chat: bool
) -> Prompt:
    """The prompt for a request. The edit is made to the first parent.

    It uses no randomness, so siblings get the same prompt, and training can rebuild it.
    """
    make_prompt = _chat_prompt if chat else _base_prompt
    return make_prompt(request, task_prompt, settings.feedback)


def feedback(request: Request, limit: int) -> str:
    """The first parent's notes and a recent failure, each cut to `limit` characters."""
    parts = _notes(request.parents[0], limit), _warning(request, limit)
    text = "\n\n".join(filter(None, parts))
    return f"\n\n{text}\n\n" if text else ""


def _chat_prompt(request: Request, task_prompt: TaskPrompt, limit: int) -> Prompt:
    parent, versions, parts = request.parents[0], _versions(request), [task_prompt.goal]
    for number, version in enumerate(versions, 1):
        shown = f"Version {number}, {_score(version, limit)}:\n```python\n{version.program}```"
        parts += shown, _notes(version, limit)
    parts.append(_warning(request, limit))
    if limit and (failure := request.recent_failure) and failure.diff:
        parts.append(f"Its edit was:\n```diff\n{_truncate(failure.diff, limit).rstrip()}\n```")
    scope = "the whole program"
    if markers.blocks(parent.program):
        scope = "the whole program; change only what lies between the EVOLVE-BLOCK markers"
    parts.append(
        f"Change version {versions.index(parent) + 1} so that it gets a higher score. "
        f"Reply with one Python code block that holds {scope}."
    )
    conversation = user_message("\n\n".join(filter(None, parts)))
    return Prompt(conversation, ends_block, partial(parse_chat_reply, parent.program))


def _base_prompt(request: Request, task_prompt: TaskPrompt, limit: int) -> Prompt:
    """A file whose natural continuation is the next version of the function, or of the block."""
    program, versions = request.parents[0].program, _versions(request)

    def context(start: int, show: Callable[[str], str]) -> str:
        text = _comment(task_prompt.goal) + markers.MARKER.sub("", program[:start]).rstrip("\n")
        for number, version in enumerate(versions, 1):
            title = f"Version {number}, {_score(version, limit)}\n{_notes(version, limit)}"
            text += f"\n\n{_comment(title)}{show(version.program).rstrip()}"
        text += "\n\n" + _comment(_warning(request, limit))
        return f"{text}{NEXT}{len(versions) + 1}, with a higher score\n"

    with suppress(EditError):  # Without such a function, the model rewrites the block.
        start, _ = functions.find_function(program, task_prompt.function)
        text = context(start, partial(_function, name=task_prompt.function))
        return functions.body_prompt(text, program, task_prompt.function)
    (start, end), stop = _block_span(program), f"\n{NEXT}"

    def parse(reply: str) -> str:
        if not (code := reply.partition(stop)[0].rstrip()):
            raise EditError("the reply holds no code")
        return f"{program[:start]}{code}\n{program[end:]}"

    return Prompt(context(start, _block), lambda reply: stop in reply, parse, stop=(stop,))


def _versions(request: Request) -> list[Candidate]:
    return sorted({p.id: p for p in request.parents[:2]}.values(), key=lambda p: p.sort_key)


def _function(program: str, name: str) -> str:
    try:
        return program[slice(*functions.find_function(program, name))]
    except EditError:
        return _block(program)


def _block(program: str) -> str:
    return program[slice(*_block_span(program))]


def _block_span(program: str) -> tuple[int, int]:
    """The first marked block, or else the whole program."""
    return (markers.blocks(program) or [(0, len(program))])[0]


def _score(version: Candidate, limit: int) -> str:
    metrics = list(version.outcome.descriptors.items())[: METRICS_SHOWN if limit else 0]
    listed = ", ".join(f"{name} {value:.4g}" for name, value in metrics if name != "length")
    return f"score {version.outcome.fitness:.6g}" + (f" ({listed})" if listed else "")


def _notes(version: Candidate, limit: int) -> str:
    return _truncate(version.outcome.detail, limit) if limit else ""


def _warning(request: Request, limit: int) -> str:
    if not (limit and (failure := request.recent_failure)):
        return ""
    return f"A recent attempt failed ({failure.outcome.status}): {_notes(failure, limit)}"


def _truncate(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n[...]\n{text[-limit // 2 :]}"


def _comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in text.splitlines())
