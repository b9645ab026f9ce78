"""Runs a function on its cases in the sandbox, and checks the outputs on the host."""

import hashlib
import json
import math
from collections.abc import Sequence

from elmjax.core import Artifact, Outcome, Status, printable
from elmjax.sandbox.limits import Limits
from elmjax.sandbox.pool import Returned, Sandbox
from elmjax.tasks.repair.problems import Problem


class Repair:
    """Fitness is the share of cases that pass, and the descriptor is the program's length.

    A case that raises counts as wrong, but does not make the program a failure. A seed with a
    wrong name in it raises on every case, and a search must be able to start from it.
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
        return [self._outcome(*artifact.data) for artifact in artifacts]

    def close(self) -> None:
        self._sandbox.close()

    def _check(self, returned: object, length: int) -> Artifact | Outcome:
        outputs = returned.get(self._problem.function) if isinstance(returned, dict) else None
        if not isinstance(outputs, list) or len(outputs) != len(self._problem.cases):
            detail = f"the program defines no function {self._problem.function}()"
            return Outcome(Status.INVALID, detail=detail)
        key = hashlib.blake2b(json.dumps([outputs, length]).encode(), digest_size=16)
        return Artifact(key.digest(), (outputs, length))

    def _outcome(self, outputs: list[object], length: int) -> Outcome:
        problem, errors = self._problem, []
        for case, output in zip(problem.cases, outputs, strict=True):
            truth = problem.truth(*case)
            if not isinstance(output, float):
                errors.append(f"{problem.function}{case} {output!s:.80}")
            elif not math.isclose(output, truth, abs_tol=1e-9):
                errors.append(f"{problem.function}{case} is {truth}, not {output:g}")
        fitness = 1 - len(errors) / len(outputs)
        return Outcome(
            Status.OK, fitness, {"length": float(length)}, printable("".join(errors[:1]))
        )
