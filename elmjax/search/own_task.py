"""A task object of the user's own, with checks on what it returns."""

from collections.abc import Sequence
from typing import TypeVar

from elmjax.core import Artifact, Outcome, Task, UsageError
from elmjax.search.outcomes import checked_outcome

Item = TypeVar("Item")


class CheckedTask:
    def __init__(self, task: Task) -> None:
        self._task, self.checksum = task, getattr(task, "checksum", None)
        if not isinstance(self.checksum, str | None):
            raise UsageError(f"a task's checksum must be a string, not {self.checksum!r:.60}")

    def build(self, programs: Sequence[str]) -> list[Artifact | Outcome]:
        built = _one_each(self._task.build(programs) if programs else [], programs, "build")
        if any(isinstance(made, Artifact) and not isinstance(made.key, bytes) for made in built):
            raise UsageError("the key of an Artifact must be bytes")
        return [
            made if isinstance(made, Artifact) else checked_outcome(made, "the task's build")
            for made in built
        ]

    def score(self, artifacts: Sequence[Artifact]) -> list[Outcome]:
        if not hasattr(self._task, "score"):
            raise UsageError("the task's build returned an Artifact, so the task needs a score")
        outcomes = _one_each(self._task.score(artifacts) if artifacts else [], artifacts, "score")
        return [checked_outcome(outcome, "the task's score") for outcome in outcomes]

    def close(self) -> None:
        """Whoever made the task closes it."""


def _one_each(results: Sequence[Item], given: Sequence[object], method: str) -> Sequence[Item]:
    if not isinstance(results, list | tuple) or len(results) != len(given):
        raise UsageError(
            f"the task's {method} must return a list of {len(given)} results, one for each of its "
            f"inputs, not {results!r:.60}"
        )
    return results
