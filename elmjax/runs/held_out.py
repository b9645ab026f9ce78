"""Scores a run's best starting program and its champion on data that the search never saw."""

from dataclasses import replace
from typing import Any, cast

from elmjax.core import Candidate, Task
from elmjax.runs import tasks
from elmjax.runs.evaluation import evaluate_with
from elmjax.runs.settings import Settings
from elmjax.runtime.hosts.sharing import on_writer
from elmjax.search.noise import Noisy
from elmjax.store import folder as files
from elmjax.store.database import Database
from elmjax.store.run import Run, read_database
from elmjax.tasks.own.noise import STANDARD_ERROR

Scores = dict[str, float | None]


def fresh_scores(task: Task, database: Database) -> Scores:
    """Those of a noisy task, on seeds that played no part in the search."""
    if not isinstance(task, Noisy):
        return {}
    best, seed = database.best(), database.best(database.seeds)
    is_noisy = database.has_descriptor(STANDARD_ERROR)
    if not (of_best := on_writer(task.estimate, best.program, is_noisy)):
        return {}
    of_seed = of_best if best.id == seed.id else on_writer(task.estimate, seed.program, is_noisy)
    found = {"fresh_": of_best, "seed_fresh_": of_seed}
    return {whose + name: x for whose, scores in found.items() for name, x in scores.items()}


def write_held_out(
    run: Run, settings: Settings, named: Candidate | None, is_over: bool, fresh: Scores
) -> None:
    """`named` is the candidate that a model took for the best."""
    spec, path = tasks.spec_of(settings), run.folder / files.HELD_OUT
    with read_database(run.folder) as database:
        done, seed, best = database.evaluations, database.best(database.seeds), database.best()
    # The first result of a final test stands, however the run is extended.
    if spec.final_test and is_over and not path.exists():
        checksum = files.read_manifest(run.folder, files.Manifest).task_checksum
        if found := spec.final_test(tasks.context_of(settings), best.program, checksum):
            tested = {"tested_id": best.id, "tested_after": done}
            files.write_json(path, tested | {f"test_{name}": x for name, x in found.items()})
    splits = spec.splits if settings.split == "search" else ()
    if not (splits or named or fresh):
        return
    scores: Scores = {"evaluations": done, **fresh}
    whose = {"seed_": seed.program, "": best.program}
    if named:
        scores |= {"named_id": named.id, "named_fitness": named.outcome.fitness}
        whose["named_"] = named.program
    for split in splits:
        outcomes = evaluate_with(list(whose.values()), replace(settings, split=cast(Any, split)))
        for name, outcome in zip(whose, outcomes, strict=True):
            scores[f"{name}{split.replace('-', '_')}_fitness"] = outcome.fitness
    files.write_json(path, scores)
