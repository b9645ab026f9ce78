"""A heuristic makes its decisions in the sandbox. The host then checks and scores them."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from elmjax.core import Artifact, Outcome, Status
from elmjax.sandbox.limits import Limits
from elmjax.sandbox.pool import Returned, Sandbox
from elmjax.tasks.heuristics.settings import HEURISTICS


class Benchmark(Protocol):
    """A set of problem instances, and the rules by which decisions on them are judged."""

    @property
    def instances(self) -> Sequence[Sequence[Any]]:
        """For each instance, the arguments of its solver in the harness, as JSON data."""

    def check(self, instance: Any, decisions: Any, /) -> np.ndarray:
        """Validate the decisions on one instance. Raises ValueError if they are illegal."""

    def score(self, decisions: Sequence[np.ndarray], /) -> Outcome:
        """The outcome, from the validated decisions on every instance."""


class Heuristics:
    """A `core.Task` for one benchmark. Programs that decide alike are scored once."""

    def __init__(
        self, name: str, benchmark: Benchmark, limits: Limits, workers: int | None
    ) -> None:
        self._benchmark, function = benchmark, HEURISTICS[name].brief.function
        given = {"task": name, "function": function, "instances": benchmark.instances}
        self._sandbox = Sandbox("elmjax.tasks.heuristics.harness", limits, workers, given)
        self.checksum = hashlib.blake2b(json.dumps(given).encode(), digest_size=8).hexdigest()

    def build(self, programs: Sequence[str]) -> list[Artifact | Outcome]:
        results = self._sandbox.run(programs)
        return [self._check(r.value) if isinstance(r, Returned) else r for r in results]

    def score(self, artifacts: Sequence[Artifact]) -> list[Outcome]:
        return [self._benchmark.score(artifact.data) for artifact in artifacts]

    def close(self) -> None:
        self._sandbox.close()

    def _check(self, returned: object) -> Artifact | Outcome:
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
