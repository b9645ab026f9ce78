"""Scores programs with the user's evaluator, in the sandbox."""

import hashlib
import logging
import math
import re
from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from elmjax.core import Artifact, Outcome, Status, printable
from elmjax.sandbox.limits import Limits
from elmjax.sandbox.pool import Returned, Sandbox
from elmjax.tasks.own.metrics import SCORE, fitness_of
from elmjax.tasks.own.settings import OwnSettings

log = logging.getLogger("elmjax")

MAX_DETAIL, MAX_METRICS = 8000, 1000
DENIED = re.compile(r"Permission denied|Operation not permitted|\[Errno 38]|disk I/O error")
DENIED_ADVICE = (
    "The sandbox barred something that the evaluator or a program tried. See the settings "
    "sandbox.read, write and network; multiprocessing needs sandbox.write /dev/shm."
)
MISSING = re.compile("No such file or directory|No module named")
MISSING_ADVICE = (
    "The function runs in an empty folder. Import your own modules and read your files outside "
    "it, or give it absolute paths that lie in sandbox.read."
)


class Report(msgspec.Struct):
    numbers: dict[str, float]
    notes: dict[str, str]


class OwnTask:
    """A `core.Task` that runs the user's evaluator.

    An outcome's descriptors are the finite metrics and the program's `length`. Its detail holds the
    evaluator's notes. `evaluator` is what `folder.describe` or `function.describe` returns.
    """

    def __init__(
        self,
        evaluator: dict[str, Any],
        settings: OwnSettings,
        descriptors: Collection[str],
        limits: Limits,
        workers: int | None,
    ) -> None:
        self._unscored, self._warned = [*descriptors, *settings.unscored], set[str]()
        stages = {"cascade": settings.cascade, "thresholds": settings.thresholds}
        given = evaluator | stages | {"unscored": self._unscored}
        self._sandbox = Sandbox("elmjax.tasks.own.harness", limits, workers, given)
        source = evaluator.get("source")  # The bytes of a function differ from process to process.
        self.checksum = source and hashlib.blake2b(source.encode(), digest_size=8).hexdigest()

    def build(self, programs: Sequence[str]) -> list[Artifact | Outcome]:
        outcomes = [
            self._outcome(result.value, len(program)) if isinstance(result, Returned) else result
            for program, result in zip(programs, self._sandbox.run(programs), strict=True)
        ]
        for outcome in outcomes:  # Many evaluators catch every error, and give a score of 0.
            if DENIED.search(outcome.detail):
                self._warn_once(DENIED_ADVICE)
            if not self.checksum and MISSING.search(outcome.detail):
                self._warn_once(MISSING_ADVICE)
        return list(outcomes)

    def score(self, artifacts: Sequence[Artifact]) -> list[Outcome]:
        assert not artifacts, "the evaluator has scored every program already"
        return []

    def close(self) -> None:
        self._sandbox.close()

    def _warn_once(self, message: str, *details: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message, *details)

    def _outcome(self, returned: object, length: int) -> Outcome:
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
        if not math.isfinite(fitness := fitness_of(numbers, self._unscored)):
            reason = "its fitness is not finite" if numbers else "the evaluator gave no number"
            return Outcome(Status.INVALID, detail=f"{reason}\n{detail}".strip())
        if (
            SCORE not in numbers
            and len(scored := [n for n in finite if n not in self._unscored]) > 1
        ):
            self._warn_once(f"With no {SCORE}, fitness is the mean of: %s.", ", ".join(scored[:20]))
        finite.pop(SCORE, None)
        return Outcome(Status.OK, fitness, {"length": float(length)} | finite, detail)
