"""Islands, CVT-MAP-Elites and the GA; and that any of them searches any task."""

import math
from collections import Counter
from random import Random

import numpy as np
import pytest

import elmjax
from elmjax.core import Candidate, Outcome, Status
from elmjax.runs.populations import POPULATIONS, read_population
from elmjax.runs.settings import read_settings
from elmjax.search.cvt import CvtMapElites
from elmjax.search.ga import Ga
from elmjax.search.islands import Islands
from elmjax.search.schedule import Schedule
from elmjax.search.settings import GaSettings, IslandSettings


def candidate(id, fitness, program=None):
    return Candidate(id, (), "test", program or f"p{id}", Outcome(Status.OK, fitness))


def island(scores, parents=1, **settings):
    population = Islands(IslandSettings(count=1, **settings), parents, Schedule(0, 1, 1))
    assert all(population.add(candidate(id, score)) for id, score in enumerate(scores))
    return population


def draws(population, child=1, times=3000):
    rng = Random(0)
    drawn = Counter(tuple(p.id for p in population.sample(rng, child)) for _ in range(times))
    return {ids: count / times for ids, count in drawn.items()}


def test_clusters_are_drawn_by_softmax_among_a_top_share_that_falls():
    population = island([-9, -8, 0, 2, 4], temperature=2.0, top_share=(0.6, 0.2), horizon=100)
    total = 1 + math.e + math.e**2
    softmax = {(2,): 1 / total, (3,): math.e / total, (4,): math.e**2 / total}
    assert draws(population) == pytest.approx(softmax, abs=0.03)
    assert draws(population, 61).keys() == {(3,), (4,)} and draws(population, 999) == {(4,): 1}


def test_two_parents_come_from_two_clusters_the_better_first_at_any_scale():
    assert draws(island([5], 2), times=5) == {(0, 0): 1}
    usual = draws(island([1, 2, 3], 2, top_share=(1, 1)))
    assert usual.keys() == {(2, 1), (2, 0), (1, 0)}
    assert draws(island([1e300, 2e300, 3e300], 2, top_share=(1, 1))) == pytest.approx(
        usual, abs=0.01
    )


@pytest.mark.parametrize(("choice", "drawn"), [("shortest", {(2,)}), ("soft", {(0,), (1,), (2,)})])
def test_a_cluster_gives_its_shortest_program_or_favours_it(choice, drawn):
    population = island([1], choice=choice)
    for id, program in enumerate(["a long program", "x", "x"], 1):
        population.add(candidate(id, 1, program))
    shares = draws(population)
    assert shares.keys() == drawn and max(shares, key=shares.get) == (2,)


def test_a_full_island_drops_its_worst():
    population = island([1, 3, 2], capacity=2)
    assert not population.add(candidate(9, 1.5)) and population.islands[0].scores == [2, 3]


def test_the_ga_keeps_the_best_distinct_programs_and_holds_tournaments():
    ga = Ga(GaSettings(size=3, tournament=2), 1)
    offers = [(1, "a"), (2, "b"), (2, "b"), (3, "c"), (0, "d"), (4, "e")]
    assert [ga.add(candidate(i, *offer)) for i, offer in enumerate(offers)] == [1, 1, 0, 1, 0, 1]
    assert draws(ga) == pytest.approx({(1,): 1 / 9, (3,): 3 / 9, (5,): 5 / 9}, abs=0.03)


def test_cvt_niches_are_nearest_centroids_of_about_equal_size():
    archive = CvtMapElites({"x": (0, 10), "y": (-1, 1)}, 16, 1, 0)
    points = np.random.default_rng(0).random((4000, 2))
    niches = [archive.niche({"x": 10 * x, "y": 2 * y - 1})[0] for x, y in points]
    assert niches == np.linalg.norm(points[:, None] - archive.centroids, axis=-1).argmin(1).tolist()
    assert min(np.bincount(niches)) > 125 and max(np.bincount(niches)) < 450


TASKS = {
    "sodarace": {"sodarace": {"seconds": 2}},
    "bin-packing": {
        "bin_packing": {"instances": 2, "items": 60},
        "start": "def priority(item, bins):\n    return -abs(bins - item - 60)\n",
    },
}


@pytest.mark.parametrize(
    ("task", "population"),
    [
        ("sodarace", "islands"),
        ("sodarace", "cvt"),
        ("bin-packing", "map-elites"),
        ("bin-packing", "ga"),
    ],
)
def test_any_population_improves_any_task_and_resumes_exactly(tmp_path, task, population):
    settings = {"task": task, "population": population, "mutator": "ast", **TASKS[task]}
    settings |= {"batch": 10, "siblings": 3, "islands": {"count": 3}}
    whole = elmjax.evolve(evaluations=60, out=tmp_path / "whole", **settings)
    part = elmjax.evolve(evaluations=25, out=tmp_path / "part", **settings)
    assert list(elmjax.resume(part.folder, 60)) == list(whole)
    assert whole.summary["best_fitness"] > whole.summary["seed_fitness"]
    assert whole.summary.get("qd_score", 1) > 0
    if population == "islands":
        islands = read_population(whole, read_settings(whole.settings))
        homes = {child.id: id(islands.home(child.id)) for child in whole[1:]}
        lines = [(child.id, child.parents[0]) for child in whole[1:] if child.parents[0]]
        assert lines and all(homes[child] == homes[parent] for child, parent in lines)
        assert len(set(homes.values())) == 3


@pytest.mark.parametrize("population", [name for name in POPULATIONS if name != "terrains"])
def test_no_failure_outranks_a_negative_score(tmp_path, population):
    bodies = ["return float('nan')", "return float('inf')", "while True: pass"]
    children = iter(f"def f():\n    {body}\n" for body in bodies)

    run = elmjax.evolve(
        task=elmjax.Problem("def f():\n    return -5\n", lambda program: program.f()),
        mutator=lambda parent, rng: next(children),
        population=population,
        es={"mu": 1},
        pareto={"objectives": {"length": "min"} if population == "pareto" else {}},
        batch=3,
        evaluations=3,
        sandbox={"steps": 10_000, "seconds": 2},
        out=tmp_path,
    )
    assert run.summary["statuses"] == {"invalid": 2, "timeout": 1}
    assert run.best.id == 0 and run.summary["best_fitness"] == -5
