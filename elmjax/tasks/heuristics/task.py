"""A program only makes decisions, in the sandbox. The host checks them, and scores."""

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
    @property
    def instances(self) -> Sequence[Sequence[Any]]:
        """For each, the arguments of its player in the harness, as plain data."""

    def check(self, instance: Any, decisions: Any, /) -> np.ndarray:
        """The decisions on one instance. Raises ValueError, saying why, if they are illegal."""

    def score(self, decisions: Sequence[np.ndarray], /) -> Outcome:
        """From the checked decisions on every instance."""


class Heuristics:
    def __init__(self, name: str, rules: Benchmark, limits: Limits, workers: int | None) -> None:
        self._rules, function = rules, HEURISTICS[name].brief.function
        given = {"task": name, "function": function, "instances": rules.instances}
        self._sandbox = Sandbox("elmjax.tasks.heuristics.harness", limits, workers, given)
        self.checksum = hashlib.blake2b(json.dumps(given).encode(), digest_size=8).hexdigest()

    def build(self, programs: Sequence[str]) -> list[Artifact | Outcome]:
        results = self._sandbox.run(programs)
        return [self._check(r.value) if isinstance(r, Returned) else r for r in results]

    def score(self, artifacts: Sequence[Artifact]) -> list[Outcome]:
        return [self._rules.score(artifact.data) for artifact in artifacts]

    def close(self) -> None:
        self._sandbox.close()

    def _check(self, returned: Any) -> Artifact | Outcome:
        instances, key = self._rules.instances, hashlib.blake2b(digest_size=16)
        if not isinstance(returned, list) or len(returned) != len(instances):
            return Outcome(Status.INVALID, detail="it did not answer every instance")
        try:
            decisions = list(map(self._rules.check, instances, returned))
        except ValueError as error:
            return Outcome(Status.INVALID, detail=str(error))
        for array in decisions:
            key.update(array.size.to_bytes(8) + array.tobytes())
        return Artifact(key.digest(), decisions)


def whole_numbers(decisions: Any, limits: Sequence[int]) -> np.ndarray:
    """Untrusted data as [decisions, len(limits)], each from 0 to under its column's limit."""
    try:
        array = np.array(decisions).reshape(len(decisions), len(limits))
    except (ValueError, TypeError):
        raise ValueError("its decisions have the wrong shape") from None
    if array.size and (array.dtype.kind != "i" or not ((array >= 0) & (array < limits)).all()):
        raise ValueError("one of its decisions is out of range")
    return array.astype(np.int32)
