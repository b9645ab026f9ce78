"""The small base model for EvoTune must learn from the very prompts that a run will show it."""

import pytest
from mock_server import MockServer, completion

import elmjax
from experiments.heuristic_model import program, prompt


@pytest.mark.parametrize("count", [1, 2])
def test_its_prompt_is_that_of_the_improve_operator(count):
    with elmjax.make_task("bin-packing") as task:
        versions = [(-7.25, task.program), (-3.5, program(task.program, [("gap = gap * 2", [])]))]
    parents = [
        elmjax.Candidate(id, (), "seed", text, elmjax.Outcome("ok", score))
        for id, (score, text) in enumerate(versions[:count])
    ]
    server = MockServer(lambda body: completion("\n    return bins\n"))
    asking = {"server": f"{server.url}/completions", "model": "mock", "prompt": {"feedback": 0}}
    with elmjax.make_mutator("improve", task="bin-packing", **asking) as mutate:
        mutate([elmjax.Request(tuple(reversed(parents)), 0)])
    server.close()
    assert [request["prompt"] for request in server.seen] == [prompt(task.goal, versions[:count])]
