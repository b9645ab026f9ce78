"""Runs a function on its cases in the sandbox, and checks the outputs on the host."""

import hashlib
import json
import math
from collections.abc import Sequence

from elmjax.core import Artifact, Outcome, Status, printable
from elmjax.tasks.repair.problems import Problem
from elmjax.tasks.sandbox_task import SandboxTask
from elmjax.tasks.spec import TaskContext


class Repair(SandboxTask):
    """Fitness is the share of cases that pass, and the descriptor is the program's length.

    A case that raises counts as wrong, but does not make the program a failure. A seed with a
    wrong name in it raises on every case, and a search must be able to start from it.
    """

    def __init__(self, context: TaskContext[None], problem: Problem) -> None:
        super().__init__("elmjax.tasks.repair.harness", context)
        self._problem = problem

    def score(self, artifacts: Sequence[Artifact]) -> list[Outcome]:
        return [self._outcome(*artifact.data) for artifact in artifacts]

    def check(self, returned: object, program: str) -> Artifact | Outcome:
        outputs = returned.get(self._problem.function) if isinstance(returned, dict) else None
        if not isinstance(outputs, list) or len(outputs) != len(self._problem.cases):
            detail = f"the program defines no function {self._problem.function}()"
            return Outcome(Status.INVALID, detail=detail)
        key = hashlib.blake2b(json.dumps([outputs, len(program)]).encode(), digest_size=16)
        return Artifact(key.digest(), (outputs, len(program)))

    def _outcome(self, outputs: list[object], length: int) -> Outcome:
        problem, errors = self._problem, []
        for case, output in zip(problem.cases, outputs, strict=True):
            truth = problem.truth(*case)
            if not isinstance(output, float):
                errors.append(f"{problem.function}{case} {output!s:.80}")
            elif not math.isclose(output, truth, abs_tol=1e-9):
                errors.append(f"{problem.function}{case} is {truth}, not {output:g}")
        fitness, first_error = 1 - len(errors) / len(outputs), printable("".join(errors[:1]))
        return Outcome(Status.OK, fitness, {"length": float(length)}, first_error)
