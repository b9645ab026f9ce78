"""From the settings to a population, and to the search around it."""

from functools import partial

from elmjax.core import Journal, Population, Task
from elmjax.methods.operators import operator_weights
from elmjax.methods.settings import Settings
from elmjax.mutate.prompting import TWO_PARENTS
from elmjax.search.loop import Search

MAPS = ("map-elites", "cvt")


def make_search(settings: Settings, task: Task, journal: Journal) -> Search:
    assert settings.batch and settings.siblings, "resolve the settings first"
    return Search(
        task,
        make_population(settings),
        journal,
        settings.seed,
        settings.batch,
        settings.siblings,
        whole_batches=not settings.server,
        token_budget=settings.token_budget,
    )


def make_population(settings: Settings) -> Population:
    from elmjax.search.ga import Ga
    from elmjax.search.islands import Islands
    from elmjax.search.map_elites import MapElites

    parents, map = (
        1 if operator_weights(settings).keys().isdisjoint(TWO_PARENTS) else 2,
        settings.map,
    )
    if settings.population == "islands":
        return Islands(settings.islands, parents, partial(family_of, settings))
    if settings.population == "ga":
        return Ga(settings.ga, parents)
    if settings.population == "cvt":
        from elmjax.search.cvt import CvtMapElites

        return CvtMapElites(map.bounds, map.centroids, parents, map.floor)
    return MapElites(map.bounds, map.bins, parents, map.floor)


def family_of(settings: Settings, child: int) -> str:
    """A name that a child shares with its siblings, and with no other of any run."""
    assert settings.batch and settings.siblings
    return f"{settings.seed} {child - (child - 1) % settings.batch % settings.siblings}"
