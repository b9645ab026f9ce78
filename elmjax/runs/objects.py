"""The parts of a run that a user gives as Python objects. Settings hold only names for them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from elmjax.config import Layer
from elmjax.core import UsageError
from elmjax.mutate.own import Function, name_of
from elmjax.tasks.own.settings import FUNCTION_TASK, Problem
from elmjax.tasks.source import tidy


class Own(NamedTuple):
    problem: Problem | None = None
    operator: Function | None = None

    @property
    def keywords(self) -> str:
        """Those that a resumed run needs again."""
        both = zip(("task=problem", "mutator=operator"), self, strict=True)
        return ", ".join(keyword for keyword, part in both if part)


def split_own(keywords: Layer) -> tuple[Own, list[Layer]]:
    """The objects among the keywords; and the settings that they state, then the keywords."""
    problem, stated, named = keywords.get("task"), {}, dict(keywords)
    if not isinstance(problem, Problem):
        problem = None
    elif not (isinstance(problem.program, str) and callable(problem.evaluate)):
        raise UsageError("a Problem takes the starting program's text, and then a function")
    else:
        named["task"] = FUNCTION_TASK
        stated = {
            "start": tidy(problem.program),
            "map": {"bounds": problem.descriptors},
            "own": {"goal": problem.goal},
        }
    mutator = keywords.get("mutator")
    weights: Any = {mutator: 1} if callable(mutator) else mutator
    functions: list[Any] = list(filter(callable, weights)) if isinstance(weights, Mapping) else []
    if functions[1:]:
        raise UsageError("a run takes one operator of your own; let it choose among the others")
    if functions:
        named["mutator"] = {name_of(op) if callable(op) else op: w for op, w in weights.items()}
    return Own(problem, next(iter(functions), None)), [stated, named]
