"""Scores programs with the user's evaluator, in the sandbox."""

import hashlib
import math
from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from elmjax.core import Artifact, Outcome, Status, printable
from elmjax.sandbox.limits import Limits
from elmjax.sandbox.pool import Returned, Sandbox
from elmjax.tasks.own.metrics import SCORE, fitness_of
from elmjax.tasks.own.settings import OwnSettings

MAX_DETAIL, MAX_METRICS = 8000, 1000


class Report(msgspec.Struct):
    numbers: dict[str, float]
    notes: dict[str, str]


class OwnTask:
    """The descriptors are the finite metrics and the program's `length`; the detail, the notes.

    `evaluator` is what `folder.describe` or `function.describe` gives.
    """

    def __init__(
        self,
        evaluator: dict[str, Any],
        settings: OwnSettings,
        descriptors: Collection[str],
        limits: Limits,
        workers: int | None,
    ) -> None:
        self._descriptors = descriptors = list(descriptors)
        stages = {"cascade": settings.cascade, "thresholds": settings.thresholds}
        given = evaluator | stages | {"descriptors": descriptors}
        self._sandbox = Sandbox("elmjax.tasks.own.harness", limits, workers, given)
        source = evaluator.get("source")  # The bytes of a function differ from process to process.
        self.checksum = source and hashlib.blake2b(source.encode(), digest_size=8).hexdigest()

    def build(self, programs: Sequence[str]) -> list[Artifact | Outcome]:
        return [
            self._mark(result.value, len(program)) if isinstance(result, Returned) else result
            for program, result in zip(programs, self._sandbox.run(programs), strict=True)
        ]

    def score(self, artifacts: Sequence[Artifact]) -> list[Outcome]:
        assert not artifacts, "the evaluator has scored every program already"
        return []

    def close(self) -> None:
        self._sandbox.close()

    def _mark(self, returned: Any, length: int) -> Outcome:
        try:
            report = msgspec.convert(returned, Report, strict=False)
        except (msgspec.ValidationError, UnicodeError):
            return Outcome(Status.ERROR, detail="it sent back a garbled result")
        if len(numbers := report.numbers) > MAX_METRICS:
            return Outcome(Status.INVALID, detail=f"it has more than {MAX_METRICS:,} metrics")
        finite = {printable(name[:80]): x for name, x in numbers.items() if math.isfinite(x)}
        notes = report.notes | {n: str(x) for n, x in numbers.items() if not math.isfinite(x)}
        detail = "\n".join(f"{name}: {text}" for name, text in notes.items())
        detail = printable(detail[:MAX_DETAIL].expandtabs(4).replace("\r\n", "\n"))
        if not math.isfinite(fitness := fitness_of(numbers, self._descriptors)):
            reason = "its fitness is not finite" if numbers else "the evaluator gave no number"
            return Outcome(Status.INVALID, detail=f"{reason}\n{detail}".strip())
        finite.pop(SCORE, None)
        return Outcome(Status.OK, fitness, {"length": float(length)} | finite, detail)
