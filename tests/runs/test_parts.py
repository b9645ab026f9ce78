"""What a built-in task shows of its data and its programs."""

from random import Random

import numpy as np
import pytest

import elmjax

NEVER = "long_entry: 0 > 1\nshort_entry: 0 > 1\nlong_exit: 0 > 1\nshort_exit: 0 > 1\n"


def test_the_rows_are_those_on_which_an_expression_is_scored():
    seen = []
    for split in ("search", "test", "held-out"):
        with elmjax.make_task("regression", split=split) as task:
            inputs, target = task.rows
            (outcome,) = task(["x0 + 1"])
        assert outcome.fitness == pytest.approx(-np.mean((inputs[:, 0] + 1 - target) ** 2))
        seen += map(tuple, inputs)
    assert sorted(seen) == [(a, b) for a in range(-5, 6) for b in range(-5, 6)]


def test_a_trace_differs_where_a_signal_does():
    always = NEVER.replace("0 > 1", "1 > 0", 1)
    late = NEVER.replace("0 > 1", "sma(close, 100) > 0", 1)
    with elmjax.make_task("trading", trading={"bars": 600}) as task:
        never, always, late, broken = task.traces([NEVER, always, late, "long_entry:"])
    assert never.shape == (420,) and (never != always).all() and broken is None
    assert (late[:99] == never[:99]).all() and (late[100:] == always[100:]).all()


def test_random_strategies_are_legal_and_an_edit_is_the_ast_operators():
    with elmjax.make_task("trading", trading={"bars": 600}) as task:
        programs = [task.random_program(Random(seed)) for seed in range(2)]
        outcomes, child = task(programs), task.edit(*programs, Random(7))
    assert programs[0] != programs[1] and all(outcome.status == "ok" for outcome in outcomes)
    parents = tuple(elmjax.Candidate(n, (), "seed", programs[n], outcomes[n]) for n in range(2))
    with elmjax.make_mutator("ast", task="trading", trading={"bars": 600}) as mutate:
        assert mutate([elmjax.Request(parents, 7)])[0].program == child != programs[0]


def test_another_task_says_which_one_has_the_member():
    with elmjax.make_task("regression") as task, pytest.raises(elmjax.UsageError, match="trading"):
        task.traces(["x0"])
    with elmjax.make_task("trading") as task, pytest.raises(elmjax.UsageError, match="regression"):
        _ = task.rows
