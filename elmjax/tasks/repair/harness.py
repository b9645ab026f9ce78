"""Inside the sandbox: calls a program's function on every case, and returns the outputs."""

import math
from collections.abc import Callable
from numbers import Real
from types import CodeType
from typing import Any

from elmjax.tasks.repair.problems import PROBLEMS

REACHABLE = frozenset(["append", "count"])


def run(code: CodeType, source: str) -> dict[str, list[float | str]]:
    """For each problem whose function the program defines: a number, or why not, for each case."""
    namespace: dict[str, Any] = {"__name__": "program"}
    exec(code, namespace)
    return {
        name: [_call(namespace[name], case) for case in problem.cases]
        for name, problem in PROBLEMS.items()
        if callable(namespace.get(name))
    }


def _call(function: Callable[..., object], case: tuple[int, ...]) -> float | str:
    try:
        value = function(*case)
        if isinstance(value, Real) and math.isfinite(value):
            return float(value)
    except MemoryError:
        raise
    except Exception as error:
        return f"raised {type(error).__name__}"
    return "returned no finite number"
