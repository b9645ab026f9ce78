"""Choose parents, mutate them, evaluate the children, keep the good ones.

A run is a function of its seed and settings. Batches lie at fixed ids, each child's randomness
comes from the seed and its id, and children are committed in order. So a run can stop anywhere,
even inside a batch, and go on as if it had not.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random

from elmjax.core import (
    TOKENS,
    Candidate,
    Entry,
    Journal,
    Mutator,
    Population,
    Proposal,
    Request,
    Status,
    Step,
    Task,
    UsageError,
    Verdict,
)
from elmjax.search.evaluator import judge
from elmjax.search.failures import failures_before, recent_failure
from elmjax.search.stopwatch import Stopwatch

REMEDIES = {
    Status.OUT_OF_RANGE: "; widen --map.bounds",
    Status.TIMEOUT: "; if it needs longer, raise --sandbox.steps or --sandbox.seconds",
}


@dataclass
class Search:
    task: Task
    population: Population  # Empty at first.
    journal: Journal
    seed: int
    batch: int  # Children proposed from one state of the population.
    siblings: int  # Consecutive children that share their parents.
    whole_batches: bool = True  # Propose children past the total too, where only part is due.
    warns: bool = True  # Requests carry a recent failure.
    token_budget: int | None = None  # No batch begins once so many have been spent.
    stopwatch: Stopwatch = field(default_factory=Stopwatch)

    def plant(self, program: str) -> None:
        """Record the starting program as candidate 0. Raises UsageError if it fails."""
        proposal = Proposal("seed", program, parents=())
        (verdict,) = judge([proposal], self.task, self.journal, self.stopwatch)
        outcome = self.population.screen(verdict.outcome)
        if outcome.fitness is None:
            remedy = REMEDIES.get(outcome.status, "")
            raise UsageError(
                f"the starting program fails ({outcome.status}): {outcome.detail}{remedy}"
            )
        self._commit([self._enter(0, (), proposal, verdict)])

    def run(
        self, mutate: Mutator, evaluations: int, learn: Callable[[int], None] | None = None
    ) -> Iterator[Step]:
        """Go on from what the journal holds, up to `evaluations` children, batch by batch.

        `learn` may change the mutator. It is called before each batch, with the evaluations so far.
        """
        done = len(self.journal) - 1
        start = done - done % self.batch + 1
        self._replay(0, start)
        while done < evaluations and not self._is_spent():
            ids = range(start, start + self.batch)
            due = slice(done + 1 - start, evaluations + 1 - start)
            if learn:
                with self.stopwatch("train"):
                    learn(start - 1)
            with self.stopwatch("mutate"):
                # A local model's rounding depends on what shares its batch.
                requests = self._choose_parents(ids)
                proposals = mutate(requests)[due] if self.whole_batches else mutate(requests[due])
            self._replay(start, done + 1)
            verdicts = judge(proposals, self.task, self.journal, self.stopwatch)
            children = zip(ids[due], requests[due], proposals, verdicts, strict=True)
            entries = [self._enter(i, r.parents, p, v) for i, r, p, v in children]
            yield self._commit(entries, proposals)
            done, start = ids[due][-1], ids.stop

    def _choose_parents(self, ids: range) -> list[Request]:
        requests = []
        failures = failures_before(self.journal, ids.start, self.batch) if self.warns else []
        for id in ids:
            rng = Random(f"{self.seed} {id}")
            if (id - ids.start) % self.siblings == 0:
                parents = self.population.sample(rng, id)
                warning = recent_failure(failures, parents[0]) if parents else None
            requests.append(Request(parents, rng.getrandbits(64), warning))
        return requests

    def _is_spent(self) -> bool:
        if self.token_budget is None:
            return False
        return sum(self.journal.metrics().get(name, 0) for name in TOKENS) >= self.token_budget

    def _replay(self, start: int, stop: int) -> None:
        for candidate in self.journal.admitted(start, stop):
            self.population.add(candidate)

    def _enter(
        self, id: int, parents: Sequence[Candidate], proposal: Proposal, verdict: Verdict
    ) -> Entry:
        candidate = Candidate(
            id=id,
            parents=tuple(parents[index].id for index in proposal.parents),
            operator=proposal.operator,
            program=proposal.program,
            outcome=self.population.screen(verdict.outcome),
            reply=proposal.reply,
            diff=proposal.diff,
        )
        return Entry(candidate, self.population.add(candidate), verdict.duplicate, verdict.keys)

    def _commit(self, entries: list[Entry], proposals: Sequence[Proposal] = ()) -> Step:
        metrics, before = dict(self.population.metrics()), self.journal.metrics()
        bills = [self.journal.unbilled(), *(proposal.usage for proposal in proposals)]
        for index, name in enumerate(TOKENS):
            if total := before.get(name, 0) + sum(spent[index] for spent in bills):
                metrics[name] = total
        step = Step(entries, metrics, self.stopwatch.lap())
        with self.stopwatch("store"):
            self.journal.commit(step)
        return step
