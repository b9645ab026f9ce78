"""Runs a function on its cases in the sandbox, and marks the answers on the host."""

import hashlib
import json
import math
from collections.abc import Sequence
from typing import Any

from elmjax.core import Artifact, Outcome, Status, printable
from elmjax.sandbox.limits import Limits
from elmjax.sandbox.pool import Returned, Sandbox
from elmjax.tasks.repair.problems import Problem


class Repair:
    """Fitness is the share of cases answered rightly, and the descriptor the program's length.

    A case that raises is a wrong answer, not a failure: a seed with a wrong name in it raises on
    every case, and a search must be able to start from it.
    """

    def __init__(self, problem: Problem, limits: Limits, workers: int | None) -> None:
        self._problem = problem
        self._sandbox = Sandbox("elmjax.tasks.repair.harness", limits, workers)

    def build(self, programs: Sequence[str]) -> list[Artifact | Outcome]:
        return [
            self._check(result.value, len(program)) if isinstance(result, Returned) else result
            for program, result in zip(programs, self._sandbox.run(programs), strict=True)
        ]

    def score(self, artifacts: Sequence[Artifact]) -> list[Outcome]:
        return [self._mark(*artifact.data) for artifact in artifacts]

    def close(self) -> None:
        self._sandbox.close()

    def _check(self, returned: Any, length: int) -> Artifact | Outcome:
        answers = returned.get(self._problem.function) if isinstance(returned, dict) else None
        if not isinstance(answers, list) or len(answers) != len(self._problem.cases):
            detail = f"the program defines no function {self._problem.function}()"
            return Outcome(Status.INVALID, detail=detail)
        key = hashlib.blake2b(json.dumps([answers, length]).encode(), digest_size=16)
        return Artifact(key.digest(), (answers, length))

    def _mark(self, answers: list[Any], length: int) -> Outcome:
        problem, faults = self._problem, []
        for case, answer in zip(problem.cases, answers, strict=True):
            truth = problem.truth(*case)
            if not isinstance(answer, float):
                faults.append(f"{problem.function}{case} {answer!s:.80}")
            elif not math.isclose(answer, truth, abs_tol=1e-9):
                faults.append(f"{problem.function}{case} is {truth}, not {answer:g}")
        fitness = 1 - len(faults) / len(answers)
        return Outcome(
            Status.OK, fitness, {"length": float(length)}, printable("".join(faults[:1]))
        )
