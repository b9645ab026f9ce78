"""Counts the niches of a map whose champions walk."""

from typing import TYPE_CHECKING, cast

from elmjax.core import Population, Task
from elmjax.programs.terrain_line import IN_PROGRAM
from elmjax.runs import tasks
from elmjax.runs.settings import Settings
from elmjax.search.map_elites import MapElites
from elmjax.store.run import WALKING, Run

if TYPE_CHECKING:
    from elmjax.tasks.sodarace.task import SodaraceTask


def walking_niches(
    run: Run, settings: Settings, population: Population, task: Task | None
) -> dict[str, int]:
    """The entry for the summary. It is empty unless the run keeps a map of walkers."""
    is_map = isinstance(population, MapElites) and settings.sodarace.terrain != IN_PROGRAM
    if not (tasks.spec_of(settings).races and is_map):
        return {}
    from elmjax.tasks.sodarace.walking import count_walking

    if (count := run.summary.get(WALKING)) is None:
        programs = [champion.program for champion in population.members]
        count = count_walking(cast("SodaraceTask", task), programs)
    return {WALKING: count}
