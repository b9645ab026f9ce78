"""Which failure a request warns of. A failed program is never a parent, so its error comes so."""

from collections.abc import Sequence

from elmjax.core import Candidate, Journal, Status
from elmjax.search.schedule import Schedule


def failures_before(journal: Journal, schedule: Schedule, child: int) -> list[Candidate]:
    """Those of the batch before this child's."""
    start = schedule.batch_of(child).start
    return list(journal.failed(max(start - schedule.batch, schedule.seeds), start))


def recent_failure(failures: Sequence[Candidate], parent: Candidate) -> Candidate | None:
    """The latest; but this parent's own children come first, and then programs that were run."""

    def rank(failure: Candidate) -> tuple[bool, bool, int]:
        was_run = failure.outcome.status not in (Status.BAD_EDIT, Status.UNCHANGED)
        return failure.parents[:1] == (parent.id,), was_run, failure.id

    return max(failures, key=rank, default=None)
