"""The map and the loop, on a toy task whose programs are numbers."""

import math
from collections import Counter
from contextlib import closing
from random import Random

import pytest

from elmjax.core import Artifact, Candidate, Outcome, Proposal, Status
from elmjax.mutate.edits import propose
from elmjax.search.loop import Loop
from elmjax.search.map_elites import MapElites
from elmjax.search.schedule import Schedule
from elmjax.store.database import Database


def candidate(x, fitness=1.0, program="p", id=0):
    return Candidate(id, (), "test", program, Outcome(Status.OK, fitness, {"x": x}))


def test_edges_are_fixed_and_values_outside_are_named():
    archive = MapElites({"x": (0, 1)}, 4)
    assert [archive.niche({"x": x}) for x in (0, 0.249, 0.25, 1)] == [(0,), (0,), (1,), (3,)]
    assert [archive.add(candidate(x)) for x in (-1, 0, 1, 1500)] == [False, True, True, False]
    outcome = archive.screen(candidate(1500).outcome)
    assert (outcome.status, outcome.fitness) == ("out_of_range", None)
    assert outcome.detail == "x 1500 is outside the map's 0 to 1"


def test_fitness_wins_then_shortness_then_the_incumbent():
    archive = MapElites({"x": (0, 1)}, 1)
    offers = [(-2, "aa"), (-3, "a"), (-2, "bb"), (-2, "b"), (-1, "cccc")]
    assert [archive.add(candidate(0, *offer)) for offer in offers] == [
        True,
        False,
        False,
        True,
        True,
    ]
    assert not archive.add(Candidate(9, (), "test", "", Outcome(Status.TIMEOUT)))
    assert archive.metrics() == {"best_fitness": -1, "niches": 1, "qd_score": -1}


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_what_is_not_finite_never_enters(bad):
    archive = MapElites({"x": (0, 1)}, 4)
    for offer in (candidate(bad), candidate(0.5, bad)):
        assert archive.screen(offer.outcome).status == "invalid" and not archive.add(offer)
    assert not archive.champions


def test_niches_are_sampled_evenly_whatever_their_fitness():
    archive, rng = MapElites({"x": (0, 1)}, 2), Random(0)
    for id, x in enumerate([0, 0, 0, 1]):
        archive.add(candidate(x, fitness=id, id=id))
    counts = Counter(archive.sample(rng)[0].id for _ in range(1000))
    assert counts == pytest.approx({2: 500, 3: 500}, abs=50)


class Numbers:
    def __init__(self):
        self.built, self.scored = [], []

    def build(self, programs):
        self.built += programs
        return [
            Outcome(Status.ERROR) if int(p) % 7 == 3 else Artifact(str(int(p)).encode(), int(p))
            for p in programs
        ]

    def score(self, artifacts):
        self.scored += [artifact.data for artifact in artifacts]
        return [Outcome(Status.OK, float(a.data % 5), {"x": float(a.data)}) for a in artifacts]


def step_numbers(requests):
    """A child is a nearby number, at times with a needless zero."""
    children = []
    for (parent,), seed, _ in requests:
        rng = Random(seed)
        number = max(0, int(parent.program) + rng.randint(-6, 6))
        children.append(propose("step", parent.program, f"{'0' * rng.randint(0, 1)}{number}\n"))
    return children


def evolve(path, totals, task=None, mutate=step_numbers, siblings=2):
    task = task or Numbers()
    with closing(Database(path)) as database:

        def new_loop():
            return Loop(task, MapElites({"x": (0, 40)}, 10), database, Schedule(0, 10, siblings))

        new_loop().add_seeds(["20\n"])
        for total in totals:
            (loop := new_loop()).restore()
            while loop.evaluations < total:
                children = loop.ask(mutate, total - loop.evaluations)
                loop.tell(children, loop.evaluate(children))
        return list(database.candidates(0, len(database))), database.child_counts(), loop.metrics


@pytest.mark.parametrize("stops", [[30], [1], [7, 8, 19, 20, 20, 55]])
def test_stopping_anywhere_changes_nothing(tmp_path, stops):
    assert evolve(tmp_path / "a", [*stops, 60]) == evolve(tmp_path / "b", [60])


def test_nothing_is_built_or_scored_twice_even_across_a_stop(tmp_path):
    task = Numbers()
    candidates, tallies, _ = evolve(tmp_path / "db", [95, 200], task)
    assert len(set(task.built)) == len(task.built) > len(task.scored) == len(set(task.scored))
    assert [c.id for c in candidates] == list(range(201))
    statuses = {status: children for _, status, children, _, _ in tallies}
    assert set(statuses) == {"ok", "error", "unchanged", "out_of_range"}
    assert sum(duplicates for *_, duplicates in tallies) > 100
    for child in candidates:
        assert child.outcome.fitness in (None, int(child.program) % 5)


def test_a_failed_proposal_is_counted_but_never_built(tmp_path):
    task, failure = Numbers(), Outcome(Status.BAD_EDIT)
    _, tallies, _ = evolve(
        tmp_path / "db",
        [5],
        task,
        lambda asked: [Proposal("x", "1", failure=failure) for _ in asked],
    )
    assert task.built == ["20\n"] and tallies == [("x", "bad_edit", 5, 0, 0)]


def test_siblings_share_a_parent(tmp_path):
    candidates, _, _ = evolve(tmp_path / "db", [100], siblings=5)
    families = [{c.parents for c in candidates[k : k + 5]} for k in range(1, 101, 5)]
    assert all(len(family) == 1 for family in families) and len(set.union(*families)) > 5
