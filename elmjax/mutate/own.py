"""The user's own Python function as an operator."""

import inspect
from collections.abc import Callable, Sequence
from random import Random

from elmjax.core import EditError, Mutator, Proposal, Request, UsageError
from elmjax.mutate.edits import bad_edit, propose

# (program, rng) or (program, other, rng) to the child's text.
Function = Callable[..., str]
NAMES = "python", "python-crossover"  # With one parent, and with two.


def name_of(function: Function) -> str:
    """By its arguments up to `rng`; or if none is named so, by those that it needs."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        parameters = {}.values()
    positional = {p.name: p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD}
    count = sum(p.default is p.empty for p in positional.values())
    if "rng" in positional:
        count = max(count, [*positional].index("rng") + 1)
    if count not in (2, 3):
        raise UsageError("an operator takes (program, rng), or to cross two (program, other, rng)")
    return NAMES[count - 2]


def own_mutator(name: str, function: Function | None) -> Mutator:
    """An `EditError` is a failed child. Any other error is the function's, and ends the run."""
    if function is None or name_of(function) != name:
        raise UsageError(
            f"the operator {name} is a Python function, which no run folder holds; "
            "give it again, as in elmjax.resume(folder, mutator=function)"
        )
    places = (0, -1)[: 1 + NAMES.index(name)]

    def child(request: Request) -> Proposal:
        programs = [request.parents[place].program for place in places]
        try:
            text = function(*programs, Random(request.seed))
        except EditError as error:
            return bad_edit(name, str(error))
        if not isinstance(text, str):
            raise UsageError(f"the operator must return a program's text, not {text!r:.60}")
        return propose(name, programs[0], text)._replace(parents=places[: len(request.parents)])

    def mutate(requests: Sequence[Request]) -> list[Proposal]:
        return list(map(child, requests))

    return mutate
