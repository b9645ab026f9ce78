"""Which failure a request warns of. A failed program is never a parent, so its error comes so."""

from collections.abc import Sequence

from elmjax.core import Candidate, Journal, Status


def failures_before(journal: Journal, start: int, batch: int) -> list[Candidate]:
    """Those of the batch before the one that begins at the id `start`."""
    return list(journal.failed(max(start - batch, 1), start))


def recent_failure(failures: Sequence[Candidate], parent: Candidate) -> Candidate | None:
    """The latest; but this parent's own children come first, and then programs that were run."""

    def rank(failure: Candidate) -> tuple[bool, bool, int]:
        was_run = failure.outcome.status not in (Status.BAD_EDIT, Status.UNCHANGED)
        return failure.parents[:1] == (parent.id,), was_run, failure.id

    return max(failures, key=rank, default=None)
