"""Evaluating programs outside a run."""

from collections.abc import Sequence
from contextlib import closing

from elmjax.core import Artifact, Outcome, UsageError
from elmjax.methods import config, parts
from elmjax.methods.settings import Settings
from elmjax.tasks.source import tidy


def evaluate(
    programs: Sequence[str], task: str = "sodarace", terrain: str = "flat"
) -> list[Outcome]:
    """Run each program in the sandbox and score it. A program's failure is an outcome."""
    return evaluate_with(programs, config.merge({"task": task, "sodarace": {"terrain": terrain}}))


def evaluate_with(programs: Sequence[str], settings: Settings) -> list[Outcome]:
    texts = [] if isinstance(programs, str) else list(programs)
    if isinstance(programs, str) or not all(isinstance(text, str) for text in texts):
        raise UsageError("evaluate takes a list of programs, each as a string")
    with closing(parts.make_task(settings)) as task:
        built = task.build([tidy(text) for text in texts])
        artifacts = {made.key: made for made in built if isinstance(made, Artifact)}
        scores = dict(zip(artifacts, task.score(list(artifacts.values())), strict=True))
    return [scores[made.key] if isinstance(made, Artifact) else made for made in built]
