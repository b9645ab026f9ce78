"""The report of a run."""

import math
from itertools import combinations, islice
from typing import TYPE_CHECKING, Any

from elmjax.core import Candidate, Population
from elmjax.programs.files import files_of
from elmjax.programs.languages import language_of
from elmjax.report import plots
from elmjax.report.frame import fill
from elmjax.search.islands import Islands
from elmjax.search.map_elites import MapElites
from elmjax.search.pareto import Pareto, values_of
from elmjax.search.terrain_maps import TerrainMaps
from elmjax.store.run import Run

if TYPE_CHECKING:
    from elmjax.tasks.sodarace.task import SodaraceTask

CHAMPIONS_SHOWN, DIFFS_SHOWN, ROWS_SHOWN, PAIRS_SHOWN = 5, 100, 50, 6


def render(
    run: Run, population: Population, race: "SodaraceTask | None", suffix: str, **figures: int
) -> str:
    """With a `race`, the champions are shown in motion. `figures` add to the summary.

    `suffix` tells the language of the programs.
    """
    by_distance = race and race.settings.fitness == "distance"
    history, score = run.history, "distance" if by_distance else "fitness"
    curves = {name: title.format(score) for name, title in plots.CURVES.items()}
    grid = population if type(population) is MapElites else None
    drawn = grid and len(grid.bounds) in (2, 3)
    distinct = {m.program: m for m in sorted(population.members, key=lambda m: -m.id)}
    ranked = sorted(distinct.values(), key=lambda c: (c.sort_key, -c.id))
    best = run.best  # The last generation may lack it, or have its copy.
    ranked = [c for c in ranked if c.program != best.program] + [best]
    champions = _choose(grid) if grid else ranked[: -CHAMPIONS_SHOWN - 1 : -1]
    return fill(
        "page.html",
        run.folder.name,
        settings=run.settings,
        races=bool(race),
        score=score,
        summary=run.summary | figures,
        grid=grid,
        niches=math.prod(grid.shape) if grid else len(getattr(population, "centroids", ())),
        islands=population.islands if isinstance(population, Islands) else [],
        front=_front(population) if isinstance(population, Pareto) else None,
        terrains=_terrains(run, population, race),
        members=ranked[: -ROWS_SHOWN - 1 : -1],
        champions=[_details(champion, run, race, suffix) for champion in champions],
        heat_maps=plots.heat_maps(grid) if grid and drawn else [],
        fitness_range=grid and plots.fitness_range(grid),
        colour_scale=plots.colour_scale(),
        curves={t: plots.curve(history, name) for name, t in curves.items() if name in history[0]},
    )


def _choose(archive: MapElites) -> list[Candidate]:
    """The best champion, then the best of those that lie well apart from it and each other."""
    ranked = sorted(archive.champions.items(), key=lambda item: (item[1].sort_key, -item[1].id))
    chosen: dict[tuple[float, ...], Candidate] = {}
    for niche, champion in reversed(ranked):
        place = tuple(3 * bin / bins for bin, bins in zip(niche, archive.shape, strict=True))
        if len(chosen) < CHAMPIONS_SHOWN and all(math.dist(place, other) >= 1 for other in chosen):
            chosen[place] = champion
    return list(chosen.values())


def _terrains(run: Run, population: Population, race: "SodaraceTask | None") -> list[Any]:
    if not (race and isinstance(population, TerrainMaps)):
        return []
    from elmjax.report import terrain_tree  # It loads jax.

    return terrain_tree.rows(run, population, race)


def _front(archive: Pareto) -> dict[str, Any]:
    """Its table, and a plot for each of the first few pairs of objectives."""
    rows = {member.id: values_of(member.outcome) for member in archive.members}
    labels = {name: f"{name} ({way})" for name, way in archive.objectives.items()}
    images = {
        f"{up} against {across}": plots.front(
            [(row[across], row[up]) for row in rows.values()], [labels[across], labels[up]]
        )
        for up, across in islice(combinations(labels, 2), PAIRS_SHOWN)
    }
    return {"labels": labels, "rows": rows, "images": images}


def _details(
    champion: Candidate, run: Run, race: "SodaraceTask | None", suffix: str
) -> dict[str, Any]:
    edits, recording = run.lineage(champion.id)[1:], None
    if race:
        from elmjax.report import replay  # It loads jax.

        recording = replay.record(champion.program, race)
    return {
        "candidate": champion,
        "files": [
            (name if name != suffix else "", text, language_of(name).tag)
            for name, text in files_of(champion.program, suffix).items()
        ],
        "race": recording,
        "generations": len(edits),
        "edits": edits[-DIFFS_SHOWN:][::-1],
    }
