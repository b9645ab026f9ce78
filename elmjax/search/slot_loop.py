"""The loop for operators whose children differ greatly in cost, as trials and edits do.

A slot of trials stays an array for as long as it can. The task races it while the host makes the
edits, and only the trials that may enter the population are written out. Those are built in the
sandbox like any child, so whatever is kept has the score of its own text.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from elmjax.core import (
    CONSTANTS,
    Candidate,
    Entry,
    Mutator,
    Outcome,
    Step,
    TokenUsage,
    uncounted,
)
from elmjax.search.evaluator import Evaluation, evaluate_trials
from elmjax.search.loop import Child, Loop, make_child
from elmjax.search.schedule import Scheduled
from elmjax.search.screening import find_contenders, gain_of, niches_of
from elmjax.search.slots import Operators, Slot, plan_slots
from elmjax.trials import Feedback, Raced, Rejections, Scores


class SlotLoop(Loop):
    """Give it its `operators` after `add_seeds`, and before `restore`."""

    operators: Operators
    scheduled: Scheduled | None = None
    _fixed: dict[int, Child]  # The children that the method has scheduled, before the slots.
    _further_races = 0  # Those by which it chose them. They count once the batch is whole.
    _slots: list[Slot]
    _told: list[tuple[Scores, np.ndarray]]  # Of the batch so far, with which were admitted.

    def restore(self) -> None:
        if state := self._journal.state():
            self.operators.bandit.state = state["bandit"]
            if self.operators.tuner:
                self.operators.tuner.state = state["tuner"]
        super().restore()
        if self._batch:
            ids = self._batch.start, self.next_id
            outcomes = [candidate.outcome for candidate in self._journal.candidates(*ids)]
            admitted = [candidate.id for candidate in self._journal.admitted(*ids)]
            self._told = [(Scores.of(outcomes), np.isin(range(*ids), admitted))]

    def ask(self, mutate: Mutator, most: int | None = None) -> list[Child]:
        """With every trial written out. The slots have mutators of their own."""
        return self._children(due := self._due(most), due)

    def advance(self, mutate: Mutator, most: int | None = None) -> Step:
        due, race = self._due(most), self.operators.race
        slots = [s.within(due) for s in self._slots if s.trials and s.trials.batched]
        trials = [slot.trials for slot in slots if slot.ids and slot.trials]
        ids = np.array([id for slot in slots for id in slot.ids], int)
        with self.stopwatch("score"):
            wait = race(trials) if race and trials else lambda: Raced(Scores.of([]), [])
        children = self._children(due, np.setdiff1d(due, ids).tolist())
        outcomes = self.evaluate(children)
        with self.stopwatch("score"):
            raced, keys = wait()
        with self.stopwatch("mutate"):
            scores, is_written = find_contenders(self._population, raced)
            is_written |= np.array([key is None for key in keys], bool)
        written = self._children(due, ids[is_written].tolist())
        found = zip(np.flatnonzero(is_written), raced.take(is_written).outcomes(), strict=True)
        outcomes += self._evaluate_trials(written, {k: o for row, o in found if (k := keys[row])})
        told = sorted(zip(children + written, outcomes, strict=True), key=lambda pair: pair[0].id)
        parents = np.array([t.parent for t in trials for _ in range(len(t.vectors))], int)
        rejections = Rejections(ids[~is_written], parents[~is_written], scores.take(~is_written))
        return self._tell([child for child, _ in told], [o for _, o in told], rejections)

    def evaluate(self, children: Sequence[Child]) -> list[Outcome]:
        edits = iter(super().evaluate([c for c in children if not self._is_trial(c)]))
        trials = iter(self._evaluate_trials(list(filter(self._is_trial, children)), {}))
        return [next(trials if self._is_trial(child) else edits) for child in children]

    def tell(self, children: Sequence[Child], outcomes: Sequence[Outcome]) -> Step:
        if all(map(self._is_planned, children)):
            return self._tell(children, outcomes, _as_rows([]))
        self._end_batch()
        return self._commit(self._admit(children, outcomes), children, state=self._state())

    def _due(self, most: int | None) -> range:
        with self.stopwatch("mutate"):
            if not self._batch:
                self._draw_requests(self.next_id)
        return range(self.next_id, self._batch.stop)[:most]

    def _draw_requests(self, start: int) -> None:
        whole, edits = self.schedule.batch_of(start), list[Candidate]()
        if self.operators.fresh:
            first = max(whole.start - self.schedule.batch, self.schedule.seeds)
            edits += self._journal.new_edits(first, whole.start)
        batch, failures = range(start, whole.stop), self._failures()
        made, self._further_races = self.scheduled(batch) if self.scheduled else ((), 0)
        self._fixed = {id: make_child(id, *each) for id, each in enumerate(made, start)}
        self._slots = plan_slots(
            batch[len(made) :], self.operators, self._population, edits, self._rng
        )
        self._requests, self._told = {}, []
        for slot in self._slots:
            if slot.operator != CONSTANTS:
                aimer = self._aimer if slot.operator in self.operators.aiming else None
                self._requests |= self._requests_for(slot.ids, failures, aimer, start)
        self._batch = batch

    def _is_planned(self, child: Child) -> bool:
        return child.id in self._batch and not child.chosen

    def _is_trial(self, child: Child) -> bool:
        in_a_slot = self._is_planned(child) and child.id not in self._fixed
        return in_a_slot and self._slot_of(child.id).operator == CONSTANTS

    def _slot_of(self, id: int) -> Slot:
        return self._slots[(id - self._slots[0].ids.start) // self.operators.size]

    def _children(self, due: range, ids: Sequence[int]) -> list[Child]:
        with self.stopwatch("mutate"):
            waiting: dict[str, list[int]] = defaultdict(list)
            for id in self._requests:
                if id not in self._proposals and (self._whole or id in due):
                    waiting[self._slot_of(id).operator].append(id)
            for name, own in waiting.items():
                proposals = self.operators.mutators[name]([self._requests[id] for id in own])
                self._proposals |= zip(own, proposals, strict=True)
            return list(map(self._child, ids))

    def _child(self, id: int) -> Child:
        if id in self._fixed:
            return self._fixed[id]
        slot, tuner = self._slot_of(id), self.operators.tuner
        if slot.operator != CONSTANTS:
            return make_child(id, self._requests[id], self._proposals[id])
        assert slot.request and tuner
        row = id - slot.ids.start
        if slot.trials:  # An optimiser that is under way keeps the parent that it began with.
            made, parents = tuner.propose(slot.trials, row), (slot.trials.parent,)
            return Child(id, parents, CONSTANTS, made.program, diff=made.diff, failure=made.failure)
        return make_child(id, slot.request, slot.proposals[row])

    def _evaluate_trials(
        self, trials: Sequence[Child], raced: dict[bytes, Outcome]
    ) -> list[Outcome]:
        whole = [(child.id, child.program) for child in trials if not child.failure]
        found = evaluate_trials(self._task, [text for _, text in whole], raced, self.stopwatch)
        self._evaluated |= zip(whole, map(Evaluation, found), strict=True)
        return [c.failure or self._evaluated[c.id, c.program].outcome for c in trials]

    def _tell(
        self, children: Sequence[Child], outcomes: Sequence[Outcome], unwritten: Rejections
    ) -> Step:
        """The trials that were never written out lie among the children, by their ids."""
        kept, lost, best = list[Entry](), list[Entry](), self.metrics["best_fitness"]
        for child, outcome in zip(children, outcomes, strict=True):
            outcome = self._confirmed(child, outcome, best)
            gain, entry = gain_of(self._population, outcome, best), self._offer(child, outcome)
            fitness = entry.candidate.sort_key[0]
            keeps_text = entry.admitted or fitness > best or not self._is_trial(child)
            (kept if keeps_text else lost).append(entry)
            best = max(best, fitness)
            if child.id not in self._fixed:
                self._charge(child, entry, gain)
        if len(unwritten.ids):
            self.operators.bandit.record(CONSTANTS, len(unwritten.ids), 0, TokenUsage())
        rejections = _in_order(unwritten, _as_rows(lost))
        if (tuner := self.operators.tuner) and tuner.learns:
            told = _in_order(rejections, _as_rows(kept))
            admitted = [entry.candidate.id for entry in kept if entry.admitted]
            self._told.append((told.scores, np.isin(told.ids, admitted)))
        if is_whole := self.next_id + len(kept) + len(rejections.ids) == self._batch.stop:
            self._learn()
            self._end_batch()
        further = self._further_races * is_whole
        return self._commit(kept, children, rejections, self._state(), further)

    def _charge(self, child: Child, entry: Entry, gain: float) -> None:
        """A batched trial is charged for a build only if it was admitted, however it was run."""
        slot, bandit = self._slot_of(child.id), self.operators.bandit
        is_built = entry.admitted if slot.trials and slot.trials.batched else not child.failure
        gain = max(gain, 0) if entry.admitted else 0
        bandit.record(slot.operator, 1, is_built, uncounted(child.usage), gain)

    def _learn(self) -> None:
        asked = [slot for slot in self._slots if slot.request]
        was_idle = any(slot.operator != CONSTANTS for slot in asked)
        self.operators.bandit.end_batch(idle=CONSTANTS if was_idle else "")
        if (tuner := self.operators.tuner) and tuner.learns:
            scores = Scores.joined([part for part, _ in self._told])
            admitted = np.concatenate([part for _, part in self._told])
            niches, feedback = niches_of(self._population, scores), {}
            for place, slot in enumerate(asked):
                if slot.trials:
                    first = slot.ids.start - self._batch.start
                    rows = slice(first, first + len(slot.ids))
                    count = int(admitted[rows].sum())
                    feedback[place] = Feedback(scores.fitness[rows], niches[rows], count)
            tuner.tell(feedback)

    def _state(self) -> dict[str, Any]:
        bandit, tuner = self.operators.bandit, self.operators.tuner
        return {"bandit": bandit.state, "tuner": tuner.state if tuner else None}


def _as_rows(entries: Sequence[Entry]) -> Rejections:
    candidates = [entry.candidate for entry in entries]
    ids = np.array([candidate.id for candidate in candidates], int)
    parents = np.array([(candidate.parents or (0,))[0] for candidate in candidates], int)
    return Rejections(ids, parents, Scores.of([candidate.outcome for candidate in candidates]))


def _in_order(*parts: Rejections) -> Rejections:
    order = (ids := np.concatenate([part.ids for part in parts])).argsort()
    parents, scores = [part.parents for part in parts], [part.scores for part in parts]
    return Rejections(ids[order], np.concatenate(parents)[order], Scores.joined(scores).take(order))
