"""Scores a run's seed and champion on the instances that the search never saw."""

from dataclasses import replace

from elmjax.methods.evaluation import evaluate_with
from elmjax.methods.settings import Settings
from elmjax.store import folder as files
from elmjax.store.run import Run
from elmjax.tasks.heuristics.settings import OUTLINES


def write_held_out(run: Run, settings: Settings) -> None:
    if settings.task not in OUTLINES or settings.split != "search":
        return
    scores: dict[str, float | None] = {"evaluations": len(run) - 1}
    for split in ("perturbed", "test"):
        seed, best = evaluate_with(
            [run[0].program, run.best.program], replace(settings, split=split)
        )
        scores |= {f"seed_{split}_fitness": seed.fitness, f"{split}_fitness": best.fitness}
    files.write_json(run.folder / files.HELD_OUT, scores)
