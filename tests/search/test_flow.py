"""Runs on a server: requests that flow, what they cost, and what is recorded of them."""

import json
import re
import shutil
import threading
import time
from collections import Counter
from itertools import count
from random import Random

import pytest
from helpers import Numbers, task_folder, wait_for
from mock_server import MockServer, completion, failure

import elmjax

pytestmark = pytest.mark.usefixtures("no_report")


def climb(body):
    """A step from the last version that the prompt shows."""
    last = re.findall(r"```python\n(-?\d+)", body["messages"][0]["content"])[-1]
    return completion(f"```\n{int(last) + Random(body['seed']).choice([-3, -1, 1, 2, 4])}\n```")


@pytest.fixture
def mock():
    server = MockServer(climb)
    yield server
    server.close()


@pytest.fixture
def usual(mock, tmp_path):
    names = count()

    def settings(remote=(), **given):
        remote = {"concurrency": 4, "lag": 8, "retries": 0, **dict(remote)}
        common = {"task": Numbers(), "server": mock.url, "model": "m", "evaluations": 40}
        out = tmp_path / f"run{next(names)}"
        return common | {"remote": remote, "population": "ga", "out": out} | given

    return settings


def recorded(run):
    return [vars(candidate) for candidate in run]


def test_a_slow_reply_holds_up_no_other_within_the_lag(mock, usual):
    first, others = [], threading.Semaphore(0)

    def answer(body):
        if body["seed"] == first[0]:  # It waits until all that may pass it have been asked for.
            assert all(others.acquire(timeout=20) for _ in range(8))
            time.sleep(0.05)
            first.append(len(mock.seen))
        others.release()
        return climb(body)

    elmjax.evolve(**usual(evaluations=1))
    first.append(mock.seen.pop()["seed"])
    mock.answer = answer
    run = elmjax.evolve(**usual())
    assert first[1] == 1 + 8 and len(mock.seen) == 40
    assert all(max(child.parents) <= max(child.id - 9, 0) for child in run[1:])
    assert any(max(child.parents) == child.id - 9 for child in run[10:])


@pytest.mark.parametrize("settings", [{}, {"siblings": 3, "mutator": "improve:3,ast"}])
def test_the_run_does_not_depend_on_timing_or_on_where_it_stopped(mock, usual, settings):
    settings = {**settings, "remote": {"ensemble": {"a": 1, "b": 1}, "shares": "bandit"}}
    whole = elmjax.evolve(**usual(**settings))
    mock.answer = lambda body: (time.sleep(Random().random() / 200), climb(body))[1]
    part = elmjax.evolve(**usual(**settings, evaluations=5))
    for total, slots in ((22, 1), (40, 7)):
        elmjax.resume(part.folder, total, task=Numbers(), remote={"concurrency": slots})
    assert recorded(part) == recorded(whole)
    with elmjax.Search(**usual(**settings)) as search:
        while not search.done:
            children = search.ask()[:2]
            search.tell(children, search.evaluate(children))
    assert recorded(search.run) == recorded(whole)


def test_chosen_parents_resume_as_they_ran(usual):
    def go_on(search, total):
        while search.evaluations < total:
            children = search.ask([0, 0] if search.evaluations == 11 else None)
            search.tell(children, search.evaluate(children))
        search.close()
        return recorded(search.run)

    go_on(elmjax.Search(**(settings := usual())), 16)
    resumed = go_on(elmjax.Search(**settings, resume=True), 30)
    assert resumed == go_on(elmjax.Search(**usual()), 30)


@pytest.mark.parametrize("remote", [{}, {"lag": 0}])
def test_no_reply_is_paid_for_twice(mock, usual, tmp_path, remote):
    whole = elmjax.evolve(**usual(remote))
    fails = mock.seen[17]["seed"]
    mock.seen.clear()
    slowly = lambda: (time.sleep(0.2), failure(500, "down"))[1]  # noqa: E731
    mock.answer = lambda body: slowly() if body["seed"] == fails else climb(body)
    with pytest.raises(elmjax.Unavailable):
        elmjax.evolve(**(settings := usual(remote, mirror=str(tmp_path / "mirror"))))
    stopped = elmjax.open_run(settings["out"]).summary
    assert stopped["completion_tokens"] == 5 * (len(mock.seen) - 1) > 5 * stopped["evaluations"]
    mock.answer = climb
    shutil.rmtree(settings["out"])
    run = elmjax.resume(settings["out"], task=Numbers(), mirror=settings["mirror"])
    assert recorded(run) == recorded(whole) and len(mock.seen) == 40 + 1


def test_the_requests_overlap_again_after_a_failure_that_the_caller_catches(mock, usual):
    mock.answer, together = lambda _: failure(500, "down"), threading.Barrier(4, timeout=20)
    with elmjax.Search(**usual()) as search:
        with pytest.raises(elmjax.Unavailable):
            search.ask()
        wait_for(lambda: not any(job.running() for job in search._loop._jobs.values()))
        mock.answer = lambda body: (together.wait(), climb(body))[1]
        assert not search.ask()[0].failure


def test_money_stops_the_requests_and_what_was_paid_for_is_used(mock, usual):
    remote = {"prices": {"m": (1000, 2000)}, "lag": 32}  # A reply costs 0.01 + 0.01.
    run = elmjax.evolve(**usual(remote, money_budget=0.19))
    assert 10 <= len(mock.seen) == run.summary["evaluations"] < 10 + 4
    assert run.summary["money_spent"] == pytest.approx(0.02 * len(mock.seen))
    assert len(elmjax.resume(run.folder, task=Numbers())) == 1 + len(mock.seen) < 15
    elmjax.resume(run.folder, task=Numbers(), money_budget=5)
    assert recorded(run) == recorded(elmjax.evolve(**usual(remote)))


@pytest.mark.parametrize(("price", "winner"), [(1, "good"), (100, "fair")])
def test_the_bandit_favours_the_model_that_gains_most_for_its_cost(mock, usual, price, winner):
    def answer(body):
        last = int(re.findall(r"```python\n(\d+)", body["messages"][0]["content"])[-1])
        stride = {"good": 1000, "fair": 100, "poor": -100}[body["model"]]
        return completion(f"```\n{last + stride + body['seed'] % 50}\n```")

    mock.answer, prices = answer, {"good": (price, price), "fair": (1, 1), "poor": (1, 1)}
    remote = {"ensemble": dict.fromkeys(prices, 1), "prices": prices, "shares": "bandit", "lag": 4}
    task = Numbers(10**9)
    task.program = "100000\n"
    run = elmjax.evolve(**usual(remote, task=task, mutator="rewrite", evaluations=80))
    late = Counter(child.model for child in run[31:])
    assert late[winner] > 35 and run.summary["models"]["poor"]["evaluations"] > 0


def test_a_failed_edit_is_shown_to_the_model_once_and_all_of_it_is_recorded(mock, usual, cli):
    replies = iter(["No idea.", "```\n21\n```", "```\n22 +\n```", "Sorry."])
    mock.answer = lambda _: completion(next(replies))
    run = elmjax.evolve(**usual({"concurrency": 1}, evaluations=2))
    asked, said, told = (message["content"] for message in mock.seen[1]["messages"])
    assert said == "No idea." and "holds no diff" in told
    assert "syntax error in line 1" in mock.seen[3]["messages"][-1]["content"]
    assert [child.outcome.status for child in run[1:]] == ["ok", "bad_edit"]
    expected = {"model": "m", "prompt_tokens": 20, "completion_tokens": 10}
    expected["prompt"] = f"user: {asked}\n\nassistant: {said}\n\nuser: {told}"
    exported = json.loads(cli("export", run.folder)[1].splitlines()[1])
    for row in (vars(run[1]), exported, run.to_dataframe().loc[1]):
        assert {name: row[name] for name in expected} == expected
    assert run.to_dataframe(programs=False).loc[0, ["model", "prompt_tokens"]].tolist() == ["", 0]


@pytest.mark.parametrize(("setting", "builds"), [({}, 2), ({"near_duplicates": "evaluate"}, 4)])
def test_a_near_duplicate_is_not_evaluated(mock, usual, tmp_path, setting, builds):
    (tally := tmp_path / "tally").touch()
    evaluator = f"def evaluate(path): return open('{tally}', 'a').write('x')"
    bodies = iter(["n = 2\n    return n", "m = 2  # Two.\n    return m", "return 1  # As it was."])
    mock.answer = lambda _: completion(f"```\ndef guess():\n    {next(bodies)}\n```")
    task, own = task_folder(tmp_path / "t", evaluator), {"rescores": 0, "final_seeds": 0, **setting}
    settings = {"task": task, "own": own, "sandbox": {"write": [tally]}, "evaluations": 3}
    run = elmjax.evolve(**usual({"concurrency": 1}, **settings))
    assert len(tally.read_text()) == builds
    assert run.summary["statuses"] == ({"ok": 3} if setting else {"ok": 1, "unchanged": 2})


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (32, 1)),
        ({"remote": {"concurrency": 16}, "siblings": 2}, (256, 2)),
        ({"batch": 4}, (0, 4)),
        ({"population": "es-plus"}, (0, 8)),
    ],
)
def test_the_usual_lag(usual, settings, expected):
    with elmjax.Search(**usual() | {"remote": {}} | settings) as search:
        assert (search.settings["remote"]["lag"], search.settings["batch"]) == expected


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"money_budget": 1}, "m has no price"),
        ({"remote": {"prices": {"n": (1, 1)}}}, "unknown model in remote.prices"),
        ({"method": "hybrid"}, "leave out remote.lag"),
        ({"server": None, "mutator": "ast"}, "give --server too"),
    ],
)
def test_a_mistake_is_refused(mock, usual, settings, cause):
    with pytest.raises(elmjax.UsageError, match=cause):
        elmjax.evolve(**usual(**settings))
    assert not mock.seen
