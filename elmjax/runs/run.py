"""Runs, maps and walkers as a notebook shows them."""

from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import physics
from elmjax.core import CONSTANTS, Artifact, Candidate, PathLike, UsageError
from elmjax.programs.files import files_of
from elmjax.runs import populations, tasks
from elmjax.runs.settings import Settings, read_settings
from elmjax.search.map_elites import MapElites, shape_of
from elmjax.store import run as stored
from elmjax.tasks.source import tidy

if TYPE_CHECKING:
    import pandas

    from physics.drawing import Animation


def open_run(folder: PathLike) -> "Run":
    """Open a run's folder for reading. The run may still be going.

    Raises:
        UsageError: If the folder holds no run.
    """
    return Run(folder)


def make_walker(program: str, *, pieces: str = "largest") -> "physics.Walker":
    """Run a Sodarace program in the sandbox, and return the walker that it builds.

    Args:
        program: Its text.
        pieces: `"largest"` gives the largest linked piece, which is what a run races by default.
            `"all"` gives every joint. For a run's candidate, `Run.walker` follows the run's rule.

    Raises:
        UsageError: If the program fails, with the reason.
    """
    return _walker(program, read_settings({"sodarace": {"pieces": pieces}}))


@dataclass(frozen=True)
class Map:
    """A run's map. A notebook shows it as a picture.

    Attributes:
        bounds: The lowest and the highest value of each axis, by descriptor.
        bins: Along every axis, or by axis if they were given so. None for the `cvt` population.
        champions: The best candidate of each occupied niche. A niche is a tuple that holds a bin
            for each axis, or for `cvt` the number of a centroid.
    """

    bounds: dict[str, tuple[float, float]]
    bins: int | dict[str, int] | None
    champions: dict[tuple[int, ...], Candidate] = field(repr=False)

    def _repr_png_(self) -> bytes:
        from elmjax.report.pictures import of_map

        shape = shape_of(self.bounds, self.bins) if self.bins else None
        return of_map(self.bounds, shape, self.champions)


class Run(stored.Run):
    """A run, read from its folder. A notebook shows its progress and its champion.

    It is a sequence of candidates: `run[id]` is one, `run[0]` is the first starting program, and
    slices, `len` and iteration work too.

    Attributes:
        folder: Its absolute path.
        settings: Every setting of the run, with its default filled in.
    """

    @property
    def map(self) -> Map:
        """The champions by niche. Raises `UsageError` if the population is no map."""
        settings = read_settings(self.settings)
        if not isinstance(archive := populations.read_population(self, settings), MapElites):
            raise UsageError(f"this run has no map: its population is {settings.population}")
        bins = archive.bins if type(archive) is MapElites else None
        return Map(archive.bounds, bins, archive.champions)

    @property
    def front(self) -> list[Candidate]:
        """The Pareto front, from the best in the first objective to the worst.

        Raises `UsageError` if the population is not `pareto`.
        """
        if (settings := read_settings(self.settings)).population != "pareto":
            raise UsageError(f"this run has no front: its population is {settings.population}")
        return list(populations.read_population(self, settings).members)

    def files(self, id: int | None = None) -> dict[str, str]:
        """Return the texts of a candidate's files, by their names; by default, the best one's."""
        candidate, settings = self.best if id is None else self[id], read_settings(self.settings)
        return files_of(candidate.program, tasks.task_prompt(settings).file)

    def walker(self, id: int | None = None) -> "physics.Walker":
        """Return the walker that a candidate builds; by default, the best one's."""
        if not tasks.spec_of(settings := read_settings(self.settings)).races:
            raise UsageError(f"a run of {settings.task} has no walkers")
        if not (candidate := self.best if id is None else self[id]).program:
            is_trial = candidate.operator == CONSTANTS
            why = "it is a trial whose text was not kept" if is_trial else candidate.outcome.detail
            raise UsageError(f"candidate {id} has no program, and so makes no walker: {why}")
        return _walker(candidate.program, settings)

    def animate(self, id: int | None = None) -> "Animation":
        """Return a candidate's race under the run's rules, as `physics.animate` does."""
        walker, race = self.walker(id), read_settings(self.settings).sodarace
        with closing(tasks.make_race(read_settings(self.settings))) as task:
            rules: Any = {"constants": race.constants, "steps_per_second": race.steps_per_second}
            ground = task.terrain_of((self.best if id is None else self[id]).program)
            return physics.animate(walker, ground, race.seconds, **rules)

    def to_dataframe(self, programs: bool = True) -> "pandas.DataFrame":
        """Return a row for each candidate, with a column for each descriptor.

        Args:
            programs: Whether to include the programs and the prompts, which take most memory.
        """
        import pandas

        with stored.read_database(self.folder) as database:
            return pandas.DataFrame(database.rows(programs)).set_index("id")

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
    with closing(tasks.make_race(replace(settings, workers=1))) as task:
        (made,) = task.build([tidy(program)])
    if not isinstance(made, Artifact):
        raise UsageError(f"the program makes no walker ({made.status}): {made.detail}")
    return made.data.plain()
