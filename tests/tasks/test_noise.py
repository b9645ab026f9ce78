"""Evaluators whose scores are noisy."""

import os
import random
import statistics

import numpy as np
import pytest
from scipy import stats

import elmjax
from elmjax.core import Outcome, Status
from elmjax.tasks.own import noise

pytestmark = pytest.mark.usefixtures("no_report")


def draws(program):
    seed = int(os.environ["ELMJAX_SEED"])
    return {"combined_score": random.random(), "numpy": np.random.rand(), "seed": seed}


def test_each_evaluation_has_a_seed_of_its_own_unless_one_is_fixed():
    def score(**settings):
        task = elmjax.Problem("x = 0\n", draws)
        return elmjax.evaluate(["x = 1\n", "x = 2\n"], task=task, **settings)

    first, again, other = score(), score(own={"per_process": 2}), score(seed=1)
    assert first == again and len({o.fitness for o in first + other}) == 4
    seed = int(first[0].descriptors["seed"])
    assert first[0].fitness == random.Random(seed).random()
    assert first[0].descriptors["numpy"] == np.random.RandomState(seed).rand()
    three = [random.Random(seed).random() for seed in (7, 8, 9)]
    for outcome in score(own={"seed": 7, "repeats": 3}):
        assert outcome.fitness == pytest.approx(statistics.mean(three))
        assert outcome.descriptors["standard_error"] == pytest.approx(stats.sem(three))


def test_the_interval_is_students_and_failures_are_counted():
    scores = [1.0, 2.5, 2.0, 4.0]
    found = noise.estimate([*(Outcome(Status.OK, x) for x in scores), Outcome(Status.ERROR)])
    expected = stats.ttest_1samp(scores, 0).confidence_interval(0.95)
    assert (found["low"], found["high"]) == pytest.approx(expected)
    assert (found["fitness"], found["seeds"], found["failures"]) == (2.375, 5, 1)


LUCK = elmjax.Problem("x = 0\n", lambda program: random.gauss(0, 1))  # No program is any better.


def any_of_forty(program, rng):
    return f"x = {rng.randrange(40)}\n"


def test_luck_does_not_make_a_champion_and_a_resumed_run_is_the_same(tmp_path):
    def evolve(name, evaluations=40, **own):
        settings = {"mutator": any_of_forty, "population": "ga", "batch": 20}
        out, own = tmp_path / name, {"final_seeds": 8, **own}
        return elmjax.evolve(task=LUCK, out=out, evaluations=evaluations, own=own, **settings)

    trusting, careful = evolve("a", rescores=0), evolve("b", rescores=8)
    assert careful.best.outcome.fitness < 1 < 1.5 < trusting.best.outcome.fitness
    summary = trusting.summary
    assert summary["fresh_low"] < 0 < summary["fresh_high"] < summary["best_fitness"]
    assert "on 8 fresh seeds (95% interval" in elmjax.write_report(trusting.folder).read_text()
    part = evolve("c", 7, rescores=8)
    assert list(elmjax.resume(part.folder, 40, task=LUCK, mutator=any_of_forty)) == list(careful)
    assert part.summary["fresh_fitness"] == careful.summary["fresh_fitness"]


def test_a_task_without_noise_keeps_its_scores_and_gets_no_interval(tmp_path):
    task = elmjax.Problem("x = 0\n", lambda program: program.x / 3)
    run = elmjax.evolve(task=task, mutator=any_of_forty, evaluations=4, out=tmp_path)
    assert run.best.outcome == Outcome(Status.OK, int(run.best.program[4:]) / 3, {"length": 7})
    assert "fresh_fitness" not in run.summary


@pytest.mark.parametrize(
    ("evaluate", "own", "expected"),
    [
        (lambda _: float(random.random() < 0.999), {}, {"fresh_fitness": 1, "fresh_seeds": 8}),
        (lambda _: 1 / (os.environ["ELMJAX_SEED"] == "0"), {"seed": 0}, {"fresh_failures": 8}),
        (lambda _: (random.seed(3), random.random())[1], {}, {"fresh_seeds": None}),
    ],
)
def test_equal_scores_are_not_taken_for_a_lack_of_noise(tmp_path, evaluate, own, expected):
    settings = {"mutator": "ast", "evaluations": 0, "own": {"final_seeds": 8, **own}}
    summary = elmjax.evolve(
        task=elmjax.Problem("x = 0", evaluate), out=tmp_path, **settings
    ).summary
    assert {name: summary.get(name) for name in expected} == expected


def test_a_noisy_objective_is_averaged_though_the_fitness_is_exact(tmp_path):
    def evaluate(program):
        return {"combined_score": 1, "time": int(os.environ["ELMJAX_SEED"])}

    settings = {"mutator": "ast", "evaluations": 0, "pareto": {"objectives": {"time": "min"}}}
    run = elmjax.evolve(task=elmjax.Problem("x = 0", evaluate), out=tmp_path, **settings)
    seeds = noise.draw_seeds(0, "x = 0\n", "again", 16)
    assert run[0].outcome.descriptors["time"] == statistics.mean(seeds[:4])
