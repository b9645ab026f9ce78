"""The `improve` operator (FunSearch, EvoTune): two versions with their scores, and then a better.

The worse version comes first. With them go the evaluator's notes, and a recent failure.
"""

from collections.abc import Sequence

from elmjax.core import Brief, Candidate, EditError, Request
from elmjax.mutate import functions, markers
from elmjax.mutate.fences import ends_block
from elmjax.mutate.language_model import Prompt
from elmjax.mutate.partial_programs import parse_chat_reply
from elmjax.mutate.settings import PromptSettings

METRICS_SHOWN = 12
NEXT = "# Version "


def improve_prompt(request: Request, brief: Brief, settings: PromptSettings, chat: bool) -> Prompt:
    """The edit is made to the first parent. Siblings are asked the same question."""
    parent = request.parents[0]
    versions = sorted({p.id: p for p in request.parents[:2]}.values(), key=lambda p: p.merit)
    recent_failure = request.recent_failure if settings.feedback else None
    if chat:
        return _in_words(parent, versions, recent_failure, brief, settings.feedback)
    return _as_code(parent.program, versions, recent_failure, brief, settings.feedback)


def feedback(request: Request, room: int) -> str:
    """For the other operators: the first parent's notes and a recent failure, as paragraphs."""
    warning = _warning(request.recent_failure, room) if request.recent_failure and room else ""
    told = "\n\n".join(filter(None, [_notes(request.parents[0], room), warning]))
    return f"\n\n{told}\n\n" if told else ""


def _in_words(
    parent: Candidate,
    versions: Sequence[Candidate],
    recent_failure: Candidate | None,
    brief: Brief,
    room: int,
) -> Prompt:
    parts = [brief.goal]
    for number, version in enumerate(versions, 1):
        shown = f"Version {number}, {_score(version, room)}:\n```python\n{version.program}```"
        parts += shown, _notes(version, room)
    if recent_failure:
        parts.append(_warning(recent_failure, room))
        if recent_failure.diff:
            parts.append(f"Its edit was:\n```diff\n{_cut(recent_failure.diff, room).rstrip()}\n```")
    scope = "the whole program"
    if markers.blocks(parent.program):
        scope = "the whole program; change only what lies between the EVOLVE-BLOCK markers"
    parts.append(
        f"Change version {versions.index(parent) + 1} so that it gets a higher score. "
        f"Reply with one Python code block that holds {scope}."
    )
    conversation = [{"role": "user", "content": "\n\n".join(filter(None, parts))}]
    return Prompt(conversation, ends_block, lambda r: parse_chat_reply(parent.program, r))


def _as_code(
    parent: str,
    versions: Sequence[Candidate],
    recent_failure: Candidate | None,
    brief: Brief,
    room: int,
) -> Prompt:
    """A file whose natural continuation is the next version of the function, or of the block."""
    try:
        start, end = functions.find_function(parent, brief.function)
        head = functions.head_of(parent, start, end)
    except EditError:
        start, end = (markers.blocks(parent) or [(0, len(parent))])[0]
        head, shown = "", [_block(version.program) for version in versions]
    else:
        shown = [_function(version.program, brief.function) for version in versions]
    prompt = _comment(brief.goal) + markers.MARKER.sub("", parent[:start]).rstrip("\n")
    for number, (version, code) in enumerate(zip(versions, shown, strict=True), 1):
        title = f"Version {number}, {_score(version, room)}\n{_notes(version, room)}"
        prompt += f"\n\n{_comment(title)}{code.rstrip()}"
    prompt += "\n\n" + _comment(_warning(recent_failure, room) if recent_failure else "")
    prompt += f"{NEXT}{len(versions) + 1}, with a higher score\n{head}"

    def read_function(reply: str) -> str:
        return parent[:start] + head + functions.body_in(reply) + parent[end:]

    def read_block(reply: str) -> str:
        if not (code := reply.partition(f"\n{NEXT}")[0].rstrip()):
            raise EditError("the reply holds no code")
        return f"{parent[:start]}{code}\n{parent[end:]}"

    if head:
        return Prompt(prompt, functions.ends_function, read_function, head, stops=functions.STOPS)
    return Prompt(prompt, lambda reply: f"\n{NEXT}" in reply, read_block, stops=(f"\n{NEXT}",))


def _function(program: str, name: str) -> str:
    try:
        return program[slice(*functions.find_function(program, name))]
    except EditError:
        return _block(program)


def _block(program: str) -> str:
    return program[slice(*(markers.blocks(program) or [(0, len(program))])[0])]


def _score(version: Candidate, room: int) -> str:
    metrics = list(version.outcome.descriptors.items())[: METRICS_SHOWN if room else 0]
    listed = ", ".join(f"{name} {value:.4g}" for name, value in metrics if name != "length")
    return f"score {version.outcome.fitness:.6g}" + (f" ({listed})" if listed else "")


def _notes(version: Candidate, room: int) -> str:
    return _cut(version.outcome.detail, room) if room else ""


def _warning(recent_failure: Candidate, room: int) -> str:
    return (
        f"A recent attempt failed ({recent_failure.outcome.status}): {_notes(recent_failure, room)}"
    )


def _cut(text: str, room: int) -> str:
    return text if len(text) <= room else f"{text[: room // 2]}\n[...]\n{text[-room // 2 :]}"


def _comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in text.splitlines())
