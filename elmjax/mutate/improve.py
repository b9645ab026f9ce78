"""The prompt of the `improve` operator, as in FunSearch and EvoTune.

It shows two versions of the program with their scores, the worse one first, and asks for a better
one. It also shows the evaluator's notes and a recent failure.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from elmjax.core import PRIVATE, Candidate, EditError, Request, TaskPrompt
from elmjax.mutate import functions, markers
from elmjax.mutate.chat import chat_prompt, show
from elmjax.mutate.language_model import Prompt
from elmjax.mutate.settings import PromptSettings
from elmjax.programs.files import HEADER, split_files
from elmjax.programs.languages import PYTHON, language_of

METRICS_SHOWN = 12


def improve_prompt(
    request: Request, task_prompt: TaskPrompt, settings: PromptSettings, chat: bool
) -> Prompt:
    """The prompt for a request. The edit is made to the first parent.

    It uses no randomness, so siblings get the same prompt.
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
        shown = show(version.program, task_prompt.suffix)
        parts += f"Version {number}, {_score(version, limit)}:\n{shown}", _notes(version, limit)
    parts.append(_warning(request, limit))
    if limit and (failure := request.recent_failure) and failure.diff:
        parts.append(f"Its edit was:\n```diff\n{_truncate(failure.diff, limit).rstrip()}\n```")
    scope = "the whole program"
    if markers.blocks(parent.program):
        scope = "the whole program; change only what lies between the EVOLVE-BLOCK markers"
    parts.append(f"Change version {versions.index(parent) + 1} so that it gets a higher score. ")
    asked = f"Reply with one {{}} code block that holds {scope}."
    return chat_prompt("\n\n".join(filter(None, parts)), asked, parent.program, task_prompt.suffix)


def _base_prompt(request: Request, task_prompt: TaskPrompt, limit: int) -> Prompt:
    """A file whose natural continuation is the next version of the function, or of a block."""
    program, versions = request.parents[0].program, _versions(request)
    # The blocks of several files take turns.
    turn = sum(version.id for version in versions) if split_files(program) else 0
    start, end = _block_span(program, turn)
    file = [task_prompt.suffix, *HEADER.findall(program, 0, start)][-1]
    sign = (language := language_of(file)).comment

    def comment(text: str) -> str:
        return "".join(sign.format(line) + "\n" for line in text.splitlines())

    def context(start: int, show: Callable[[str], str]) -> str:
        text = comment(task_prompt.goal) + markers.MARKER.sub("", program[:start]).rstrip("\n")
        for number, version in enumerate(versions, 1):
            title = f"Version {number}, {_score(version, limit)}\n{_notes(version, limit)}"
            text += f"\n\n{comment(title)}{show(version.program).rstrip()}"
        text += "\n\n" + comment(_warning(request, limit))
        return text + comment(f"Version {len(versions) + 1}, with a higher score")

    if language is PYTHON:
        with suppress(EditError):  # Without such a function, the model rewrites the block.
            at, _ = functions.find_function(program, task_prompt.function)
            text = context(at, partial(_function, name=task_prompt.function))
            return functions.body_prompt(text, program, task_prompt.function)
    stop = f"\n{sign.partition('{}')[0]}Version "

    def parse(reply: str) -> str:
        if not (code := reply.partition(stop)[0].rstrip()):
            raise EditError("the reply holds no code")
        return f"{program[:start]}{code}\n{program[end:]}"

    text = context(start, partial(_block, turn=turn))
    return Prompt(text, lambda reply: stop in reply, parse, stop=(stop,))


def _versions(request: Request) -> list[Candidate]:
    return sorted({p.id: p for p in request.parents[:2]}.values(), key=lambda p: p.sort_key)


def _function(program: str, name: str) -> str:
    try:
        return program[slice(*functions.find_function(program, name))]
    except EditError:
        return _block(program)


def _block(program: str, turn: int = 0) -> str:
    return program[slice(*_block_span(program, turn))]


def _block_span(program: str, turn: int) -> tuple[int, int]:
    """One of the marked blocks, or else one of the files, or else the whole program."""
    headers = list(HEADER.finditer(program)) if split_files(program) else []
    ends = [*(header.start() for header in headers[1:]), len(program)]
    files = [(header.end(), end) for header, end in zip(headers, ends, strict=False)]
    spans = markers.blocks(program) or files or [(0, len(program))]
    return spans[turn % len(spans)]


def _score(version: Candidate, limit: int) -> str:
    public = [
        item for item in version.outcome.descriptors.items() if not item[0].startswith(PRIVATE)
    ]
    metrics = public[: METRICS_SHOWN if limit else 0]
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
