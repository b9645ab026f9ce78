"""The GP baseline of the bug-fixing experiment, against a probability worked by hand."""

from random import Random

import pytest

from elmjax.tasks.repair.problems import PROBLEMS
from experiments.node_mutation import CASES, buggy_tree, fixes, outputs


@pytest.mark.parametrize("task", ["parity", "quadratic"])
def test_with_no_mutation_only_the_tree_without_bugs_is_right(task):
    counts = [fixes(task, bugs, 0, 5, Random(0)) for bugs in range(3)]
    assert counts == [5, 0, 0]


def test_one_bug_of_parity():
    # c1 must become b1, of 10 terminals. The modulus and the other four terminals must stay, and
    # each of three sums may stay or become a difference, of 5 functions. Rarer ways add a few %.
    rate, trials = 0.1, 100_000
    chance = rate / 10 * (1 - 0.9 * rate) ** 4 * (1 - 0.8 * rate) * (1 - 0.6 * rate) ** 3
    count = fixes("parity", 1, rate, trials, Random(0))
    assert count == pytest.approx(chance * trials, rel=0.15)


@pytest.mark.parametrize("task", ["parity", "quadratic"])
def test_the_baseline_has_the_tasks_cases_and_answers(task):
    problem = PROBLEMS[task]
    assert CASES[task] == list(problem.cases)
    assert outputs(task, buggy_tree(task, 0)).tolist() == [problem.truth(*c) for c in CASES[task]]
