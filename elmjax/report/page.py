"""The report of a run."""

import math
from collections import Counter, defaultdict
from typing import Any

from elmjax.core import Candidate, Task
from elmjax.report import plots, replay
from elmjax.report.frame import fill
from elmjax.search.map_elites import MapElites
from elmjax.store.run import Run, read_database
from elmjax.tasks.sodarace.task import Sodarace

CHAMPIONS_SHOWN, DIFFS_SHOWN = 5, 100


def final_map(run: Run) -> MapElites:
    archive = MapElites(run.settings["map"]["bounds"], run.settings["map"]["bins"])
    with read_database(run.folder) as database:
        for candidate in database.admitted(0, len(database)):
            archive.add(candidate)
    return archive


def render(run: Run, task: Task) -> str:
    archive = final_map(run)
    with read_database(run.folder) as database:
        tallies = database.tallies()
    history, races = run.history, isinstance(task, Sodarace)
    score = "distance" if races else "fitness"
    curves = {"niches": "Niches", "qd_score": "QD score", "best_fitness": f"Best {score}"}

    return fill(
        "page.html",
        run.folder.name,
        settings=run.settings,
        races=races,
        score=score,
        summary=run.summary,
        archive=archive,
        champions=[_portrait(champion, run, task) for champion in _choose(archive)],
        heat_maps=plots.heat_maps(archive) if len(archive.bounds) == 3 else [],
        colour_scale=plots.colour_scale(),
        curves={title: plots.curve(history, metric) for metric, title in curves.items()},
        operators=_by_operator(tallies),
    )


def _choose(archive: MapElites) -> list[Candidate]:
    """The best champion, then the best of those that lie well apart from it and each other."""
    ranked = sorted(archive.champions.items(), key=lambda item: (item[1].merit, -item[1].id))
    chosen: dict[tuple[int, ...], Candidate] = {}
    for niche, champion in reversed(ranked):
        if len(chosen) < CHAMPIONS_SHOWN and all(
            math.dist(niche, n) >= archive.bins / 3 for n in chosen
        ):
            chosen[niche] = champion
    return list(chosen.values())


def _portrait(champion: Candidate, run: Run, task: Task) -> dict[str, Any]:
    edits = run.lineage(champion.id)[1:]
    return {
        "candidate": champion,
        "race": replay.record(champion.program, task) if isinstance(task, Sodarace) else None,
        "generations": len(edits),
        "edits": edits[-DIFFS_SHOWN:][::-1],
    }


def _by_operator(tallies: list[tuple[str, str, int, int, int]]) -> dict[str, Counter[str]]:
    table: dict[str, Counter[str]] = defaultdict(Counter)
    for operator, status, children, admitted, duplicates in tallies:
        table[operator].update(
            {status: children, "children": children, "admitted": admitted, "duplicates": duplicates}
        )
    return table
