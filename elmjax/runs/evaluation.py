"""Evaluating programs outside a run."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from elmjax.core import Artifact, Outcome, PathLike, UsageError
from elmjax.runs import tasks
from elmjax.runs.defaults import choose
from elmjax.runs.objects import split_own
from elmjax.runs.settings import Settings
from elmjax.tasks.own.settings import Problem
from elmjax.tasks.source import tidy


def evaluate(
    programs: Sequence[str],
    task: PathLike | Problem = "sodarace",
    terrain: str = "flat",
    **settings: Any,
) -> list[Outcome]:
    """Run each program in the sandbox and score it. A program's failure is an outcome.

    The keywords are those of `evolve`, such as `split="test"` or `sandbox={"seconds": 5}`.
    """
    own, layers = split_own({"task": task, **settings})
    return evaluate_with(programs, choose({"sodarace": {"terrain": terrain}}, *layers), own.problem)


def evaluate_with(
    programs: Sequence[str], settings: Settings, problem: Problem | None = None
) -> list[Outcome]:
    texts = [] if isinstance(programs, str) else list(programs)
    if isinstance(programs, str) or not all(isinstance(text, str) for text in texts):
        raise UsageError("evaluate takes a list of programs, each as a string")
    if settings.task != "sodarace" and settings.sodarace.terrain != "flat":
        raise UsageError(f"only sodarace has a terrain, and the task is {settings.task}")
    with closing(tasks.make_task(settings, problem)) as task:
        built = task.build([tidy(text) for text in texts])
        artifacts = {made.key: made for made in built if isinstance(made, Artifact)}
        scores = dict(zip(artifacts, task.score(list(artifacts.values())), strict=True))
    return [scores[made.key] if isinstance(made, Artifact) else made for made in built]
