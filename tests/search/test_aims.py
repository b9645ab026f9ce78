"""Where the search sends an operator that aims."""

from collections import Counter
from random import Random

import pytest

import elmjax
from elmjax import Candidate, MapElites, Outcome, Request, Status, UsageError
from elmjax.search.aims import Aimer
from elmjax.search.settings import AimSettings, MapSettings


def test_aims_are_the_centres_of_weak_niches_within_reach():
    population = MapElites({"size": (0, 10)}, 5)
    for id, (size, fitness) in enumerate([(3, 1.0), (5, 9.0), (9, 2.0)]):
        population.add(Candidate(id, (), "seed", "", Outcome(Status.OK, fitness, {"size": size})))
    aimer = Aimer(population, MapSettings(5, population.bounds), AimSettings(50, 1, 2))
    parent = population.champions[2,]
    aims = Counter(aimer.aimed(Request((parent,), seed)).aim["size"] for seed in range(900))
    # Of two draws among an empty, a weak and a strong niche, the weaker is taken.
    assert [aims[size] for size in (7, 3, 5)] == pytest.approx([500, 300, 100], abs=45)
    fittest = sum(aimer.sample(Random(seed), 9)[0] is parent for seed in range(600))
    assert fittest == pytest.approx(400, abs=40)


def test_an_aimed_request_is_still_three_fields():
    parents, seed, failure = (aimed := Request((), 7).with_aim({"size": 1}))
    assert (parents, seed, failure, aimed.aim, Request((), 7).aim) == (
        (),
        7,
        None,
        {"size": 1},
        None,
    )


class Exact:
    aims = True

    def __call__(self, requests):
        return [f"size = {request.aim['size']}\n" for request in requests]


class Size:
    program, descriptors = "size = 0.5\n", {"size": (0, 12)}

    def build(self, programs):
        return [Outcome(Status.OK, 1.0, {"size": float(text[7:])}) for text in programs]


@pytest.mark.parametrize("shares", ["weights", "bandit"])
def test_an_operator_of_ones_own_gets_aims_and_resumes_exactly(tmp_path, no_report, shares):
    parts = {"task": Size(), "mutator": Exact()}
    given = {"batch": 8, "shares": shares, "constants": {"trials": 4}, **parts}
    whole = elmjax.evolve(evaluations=160, out=tmp_path / "whole", **given)
    assert sorted(c.outcome.descriptors["size"] for c in whole.map.champions.values()) == [
        bin + 0.5 for bin in range(12)
    ]
    elmjax.evolve(evaluations=21, out=tmp_path / "cut", **given)
    assert list(elmjax.resume(tmp_path / "cut", evaluations=160, **parts)) == list(whole)


def test_without_descriptors_there_is_nothing_to_aim_at():
    with pytest.raises(UsageError, match="needs descriptors"):
        Aimer(MapElites({}), MapSettings(), AimSettings())
