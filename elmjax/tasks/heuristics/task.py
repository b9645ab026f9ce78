"""A heuristic makes its decisions in the sandbox. The host then checks and scores them."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from elmjax.core import Artifact, Outcome, Status
from elmjax.tasks.sandbox_task import SandboxTask
from elmjax.tasks.spec import TaskContext


class Benchmark(Protocol):
    """A set of problem instances, and the rules by which decisions on them are judged."""

    instances: list[Any]  # For each, the arguments of its solver in the harness, as JSON data.

    def check(self, instance: Any, decisions: Any, /) -> np.ndarray:
        """Validate the decisions on one instance. Raises ValueError if they are illegal."""

    def score(self, decisions: Sequence[np.ndarray], /) -> Outcome:
        """The outcome, from the validated decisions on every instance."""


class Heuristics(SandboxTask):
    """A `core.Task` for one benchmark. Programs that decide alike are scored once."""

    is_thread_safe = True

    def __init__(self, context: TaskContext, name: str, function: str, problems: Benchmark) -> None:
        given = {"task": name, "function": function, "instances": problems.instances}
        super().__init__("elmjax.tasks.heuristics.harness", context, given)
        self._benchmark = problems
        self.checksum = hashlib.blake2b(json.dumps(given).encode(), digest_size=8).hexdigest()

    def score(self, artifacts: Sequence[Artifact]) -> list[Outcome]:
        return [self._benchmark.score(artifact.data) for artifact in artifacts]

    def check(self, returned: object, program: str) -> Artifact | Outcome:
        instances, key = self._benchmark.instances, hashlib.blake2b(digest_size=16)
        if not isinstance(returned, list) or len(returned) != len(instances):
            return Outcome(Status.INVALID, detail="it did not answer every instance")
        try:
            decisions = list(map(self._benchmark.check, instances, returned))
        except ValueError as error:
            return Outcome(Status.INVALID, detail=str(error))
        for array in decisions:
            key.update(array.size.to_bytes(8) + array.tobytes())
        return Artifact(key.digest(), decisions)


def index_array(decisions: Any, limits: Sequence[int]) -> np.ndarray:
    """Untrusted data as indices, [decisions, len(limits)], each below its column's limit."""
    try:
        array = np.array(decisions).reshape(len(decisions), len(limits))
    except (ValueError, TypeError):
        raise ValueError("its decisions have the wrong shape") from None
    if array.size and (array.dtype.kind != "i" or not ((array >= 0) & (array < limits)).all()):
        raise ValueError("one of its decisions is out of range")
    return array.astype(np.int32)
