"""The loop for a model on a server, in which no request waits for another.

A batch's parents are chosen a fixed number of children before it is due, from the population as it
then is. Its replies and its evaluations may come in any order, but children are committed in the
order of their ids. So the run does not depend on how long anything took.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

from elmjax.core import Artifact, Mutator, Outcome, Proposal, Request, Step, Task
from elmjax.search.evaluator import keys_of
from elmjax.search.loop import Child, Loop, make_child
from elmjax.search.scheduler import Scheduler

FAILURE_BATCHES = 8  # A prompt warns of a failure among so many of the latest batches.


class Flow(NamedTuple):
    lag: int  # In children.
    requests: int  # Batches that are proposed at one time. With 0, there are no threads.
    builds: int  # Programs that are built ahead at one time. With 0, each waits for its turn.
    may_spend: Callable[[], bool]


class _Prefetched:
    """A task that may have begun to build a program before it is asked to."""

    def __init__(self, task: Task, slots: int) -> None:
        self.scheduler, self._task, self.score = Scheduler(slots), task, task.score
        self._builds: dict[bytes, tuple[str, Future[Any]]] = {}
        self._lock = threading.Lock()

    def begin(self, program: str, key: bytes) -> None:
        """Of the programs that share a key, only one is likely to be asked for."""
        with self._lock:
            if key not in self._builds:
                self._builds[key] = program, self._submit(program)

    def build(self, programs: Sequence[str]) -> list[Artifact | Outcome]:
        with self._lock:
            begun = dict(self._builds.values())
        futures = [begun.get(program) or self._submit(program) for program in programs]
        return [self.scheduler.result(future)[0] for future in futures]

    def forget(self, programs: set[str]) -> None:
        with self._lock:
            for key in [key for key, (program, _) in self._builds.items() if program in programs]:
                self.scheduler.drop(self._builds.pop(key)[1])

    def _submit(self, program: str) -> Future[Any]:
        return self.scheduler.submit(partial(self._task.build, [program]))


class FlowLoop(Loop):
    def __init__(self, *arguments: Any, flow: Flow, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._flow, self._lag = flow, flow.lag - flow.lag % self.schedule.batch
        self._asking = Scheduler(flow.requests, flow.may_spend)
        self._jobs: dict[range, Future[Sequence[Proposal]]] = {}  # In the order of their ids.
        self._drawn = self._sent = 0  # The first ids that have no request, and no job.
        self._has_raised = False
        self._ahead = _Prefetched(self._task, flow.builds) if flow.builds else None
        if ahead := self._ahead:
            self._task, rescore, run = ahead, self._rescore, ahead.scheduler
            # It takes its turn among the builds, which might otherwise slow a timed program.
            self._rescore = rescore and (lambda *a: run.result(run.submit(partial(rescore, *a))))

    @property
    def is_inside_batch(self) -> bool:
        return self.schedule.batch_of(self.next_id).start != self.next_id

    @property
    def has_paid_ahead(self) -> bool:
        return bool(self._proposals) or any(
            job.running() or job.done() for job in self._jobs.values()
        )

    def close(self) -> None:
        self._asking.close()
        if self._ahead:
            self._ahead.scheduler.close()

    def add_seeds(self, programs: Sequence[str]) -> Step:
        step = super().add_seeds(programs)
        self._restart(self.next_id)
        return step

    def restore(self) -> None:
        """The batches that were under way are drawn again, each from the population of its time."""
        floor, schedule = self._restore_counts(), self.schedule
        self._drawn = max(schedule.batch_of(self.next_id).start, floor)
        self._sent, known = self.next_id, max(self._drawn - self._lag, floor)
        self._replay(0, known)
        self._draw(known)
        while (boundary := schedule.batch_of(known).stop) <= self.next_id:
            self._replay(known, boundary)
            self._draw(known := boundary)
        self._replay(known, self.next_id)

    def ask(self, mutate: Mutator, most: int | None = None) -> list[Child]:
        """A caller may stop at any time, so no more is asked for than the server takes at once."""
        at_once = self._flow.requests * self.schedule.batch or self._lag + self.schedule.batch
        return self._ask(mutate, min(most or at_once, at_once), builds=False)

    def advance(self, mutate: Mutator, most: int | None = None) -> Step:
        children = self._ask(mutate, most, builds=True)
        return self.tell(children, self.evaluate(children))

    def tell(self, children: Sequence[Child], outcomes: Sequence[Outcome]) -> Step:
        step = self._commit(self._admit(children, outcomes), children)
        for child in children:
            self._requests.pop(child.id, None)
            self._proposals.pop(child.id, None)
        if self._ahead:
            self._ahead.forget({child.program for child in children})
        if any(child.chosen for child in children):
            self._restart(self.next_id)
        elif not self.is_inside_batch:
            self._draw(self.next_id)
        return step

    def _restart(self, start: int) -> None:
        for job in self._jobs.values():
            self._asking.drop(job)
        self._jobs, self._requests, self._proposals = {}, {}, {}
        self._drawn = self._sent = start
        self._draw(start)

    def _draw(self, known: int) -> None:
        """The population holds what it admitted of the candidates before this id."""
        first = max(known - FAILURE_BATCHES * self.schedule.batch, self.schedule.seeds)
        failures = list(self._journal.failed(first, known)) if self._shows else []
        while self._drawn <= known + self._lag:
            ids = range(self._drawn, self.schedule.batch_of(self._drawn).stop)
            self._requests |= self._requests_for(ids, failures, self._aimer, known)
            self._drawn = ids.stop

    def _ask(self, mutate: Mutator, most: int | None, builds: bool) -> list[Child]:
        stop = min(self._drawn, self.next_id + (most or self._drawn))
        due = range(self.next_id, min(self.schedule.batch_of(self.next_id).stop, stop))
        with self.stopwatch("mutate"):
            if self._flow.requests:
                self._send(mutate, stop, builds)
            elif due.stop > self._sent:
                ids = range(max(self._sent, self.next_id), stop)
                self._proposals |= zip(ids, mutate([self._requests[i] for i in ids]), strict=True)
                self._sent = stop
            while self._jobs and (ids := next(iter(self._jobs))).start < due.stop:
                self._has_raised = True
                self._proposals |= zip(ids, self._asking.result(self._jobs[ids]), strict=True)
                self._has_raised = False
                del self._jobs[ids]
        return [make_child(id, self._requests[id], self._proposals[id]) for id in due]

    def _send(self, mutate: Mutator, stop: int, builds: bool) -> None:
        if self._has_raised:  # The caller has caught that, and asks again.
            failed = [ids for ids, job in self._jobs.items() if job.done() and job.exception()]
            self._jobs |= {ids: self._submit(mutate, ids, builds) for ids in failed}
            self._asking.recover()
        while (start := max(self._sent, self.next_id)) < stop:
            ids = range(start, min(self.schedule.batch_of(start).stop, stop))
            self._jobs[ids], self._sent = self._submit(mutate, ids, builds), ids.stop

    def _submit(self, mutate: Mutator, ids: range, builds: bool) -> Future[Sequence[Proposal]]:
        requests = [self._requests[id] for id in ids]
        return self._asking.submit(partial(self._propose, mutate, requests, builds))

    def _propose(
        self, mutate: Mutator, requests: list[Request], builds: bool
    ) -> Sequence[Proposal]:
        """On a thread. Whether a child is a duplicate is only guessed here, to save its build."""
        proposals = mutate(requests)
        for proposal in proposals if builds else ():
            if self._ahead and not proposal.failure:
                keys = keys_of(proposal.program, self._fingerprint)
                if not self._journal.recall(keys):
                    self._ahead.begin(proposal.program, keys[-1])
        return proposals
