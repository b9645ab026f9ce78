"""Runs, maps and walkers as a notebook shows them."""

from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import physics
from elmjax.core import Artifact, Candidate, PathLike, UsageError
from elmjax.runs import populations, tasks
from elmjax.runs.settings import Settings, read_settings
from elmjax.store import run as stored
from elmjax.store.frames import data_frame
from elmjax.tasks.source import tidy

if TYPE_CHECKING:
    from physics.drawing import Animation


def open_run(folder: PathLike) -> "Run":
    """Open a run folder for reading. The run may still be going."""
    return Run(folder)


def make_walker(program: str) -> "physics.Walker":
    """Run a Sodarace program in the sandbox, and return what it builds."""
    return _walker(program, Settings())


@dataclass(frozen=True)
class Map:
    """A run's champions, by niche: a bin for each descriptor, or the number of a centroid."""

    bounds: dict[str, tuple[float, float]]
    bins: int | None  # None for centroids.
    champions: dict[tuple[int, ...], Candidate] = field(repr=False)

    def _repr_png_(self) -> bytes:
        from elmjax.report.pictures import of_map

        return of_map(self.bounds, self.bins, self.champions)


class Run(stored.Run):
    """A run's candidates, by id: `run[0]` is the seed, and iterating gives them all in order."""

    @property
    def map(self) -> Map:
        from elmjax.report.page import refill

        if (settings := read_settings(self.settings)).population not in populations.MAPS:
            raise UsageError(f"this run has no map: its population is {settings.population}")
        archive: Any = refill(populations.make_population(settings), self)
        bins = settings.map.bins if settings.population == "map-elites" else None
        return Map(settings.map.bounds, bins, archive.champions)

    def walker(self, id: int | None = None) -> "physics.Walker":
        """What a candidate builds; by default, the best."""
        if (task := self.settings["task"]) != "sodarace":
            raise UsageError(f"a run of {task} has no walkers")
        candidate = self.best if id is None else self[id]
        return _walker(candidate.program, read_settings(self.settings))

    def animate(self, id: int | None = None) -> "Animation":
        """A candidate's race, under the run's rules."""
        walker, settings = self.walker(id), read_settings(self.settings)
        race = settings.sodarace
        with closing(tasks.make_task(settings)) as task:
            rules: Any = {"constants": race.constants, "steps_per_second": race.steps_per_second}
            return physics.animate(walker, task.terrain, race.seconds, **rules)

    def to_dataframe(self, programs: bool = True) -> Any:
        """A pandas frame with a row for each candidate, and a column for each descriptor."""
        with stored.read_database(self.folder) as database:
            rows = list(database.rows(programs))
        return data_frame(rows, "id")

    def _repr_png_(self) -> bytes:
        from elmjax.report.pictures import of_run

        try:
            champion = physics.picture(self.walker(), (360, 270))
        except UsageError:
            champion = None
        return of_run(self.folder.name, self.history, champion)


def _walker(program: str, settings: Settings) -> "physics.Walker":
    if not isinstance(program, str):
        raise UsageError("give a program's text, such as run.best.program")
    with closing(tasks.make_task(replace(settings, workers=1))) as task:
        (made,) = task.build([tidy(program)])
    if not isinstance(made, Artifact):
        raise UsageError(f"the program makes no walker ({made.status}): {made.detail}")
    return made.data.plain()
