"""Stage 1 of Evolution through Large Models (Lehman et al. 2022, section 5)."""

from elmjax.core import Journal, Task
from elmjax.methods.parts import operator_weights
from elmjax.methods.settings import Settings
from elmjax.search.loop import Search
from elmjax.search.map_elites import MapElites


def elm(settings: Settings, task: Task, journal: Journal) -> Search:
    """Mutate the champion of a random niche; keep the child if it wins a niche."""
    assert settings.batch and settings.siblings, "resolve the settings first"
    parents = 2 if "crossover" in operator_weights(settings) else 1
    population = MapElites(settings.map.bounds, settings.map.bins, parents)
    return Search(task, population, journal, settings.seed, settings.batch, settings.siblings)
