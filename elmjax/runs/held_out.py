"""Scores a run's seed and champion on the instances that the search never saw."""

from dataclasses import replace
from typing import Any, cast

from elmjax.core import Candidate, UsageError
from elmjax.runs.built_in import BUILT_IN
from elmjax.runs.evaluation import evaluate_with
from elmjax.runs.settings import Settings
from elmjax.store import folder as files
from elmjax.store.run import Run


def write_held_out(run: Run, settings: Settings, named: Candidate | None) -> None:
    """`named` is the candidate that a model took for the best."""
    if settings.task == "trading":
        _test_once(run, settings)
    kind = BUILT_IN.get(settings.task)
    splits = kind.splits if kind and settings.split == "search" else ()
    if not (splits or named):
        return
    scores: dict[str, float | None] = {"evaluations": len(run) - 1}
    whose = {"seed_": run[0].program, "": run.best.program}
    if named:
        scores |= {"named_id": named.id, "named_fitness": named.outcome.fitness}
        whose["named_"] = named.program
    for split in splits:
        outcomes = evaluate_with(list(whose.values()), replace(settings, split=cast(Any, split)))
        for name, outcome in zip(whose, outcomes, strict=True):
            scores[f"{name}{split.replace('-', '_')}_fitness"] = outcome.fitness
    files.write_json(run.folder / files.HELD_OUT, scores)


def _test_once(run: Run, settings: Settings) -> None:
    """The first result stands, however the run is extended."""
    from elmjax.tasks.trading.markets import load
    from elmjax.tasks.trading.task import backtest_held_out

    unfinished = len(run) <= settings.evaluations  # Its token budget is spent.
    if unfinished or not settings.trading.final_test or (run.folder / files.HELD_OUT).exists():
        return
    winner, bars = run.best, load(settings.trading, settings.data)
    if bars.checksum != files.read_manifest(run.folder, files.Manifest).task_checksum:
        raise UsageError("the bars changed during the run; put them back, and resume to test it")
    found = backtest_held_out(winner.program, bars, settings.trading)
    scores = {
        "tested_id": winner.id,
        "tested_after": len(run) - 1,
        "test_fitness": found.pop("sharpe"),
    }
    files.write_json(
        run.folder / files.HELD_OUT, scores | {f"test_{n}": x for n, x in found.items()}
    )
