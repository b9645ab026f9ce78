"""From the settings to a population, and to the search around it."""

from functools import partial

from elmjax.core import Ledger, Population, Task
from elmjax.methods import llm_gp
from elmjax.methods.operators import count_parents, groups_asked, operator_weights
from elmjax.methods.settings import Settings
from elmjax.mutate.answers import Writer
from elmjax.search.generations import Generations, elitist, tournaments
from elmjax.search.loop import Search
from elmjax.store.database import Database

MAPS = ("map-elites", "cvt")


def make_search(
    settings: Settings, task: Task, database: Database, writer: Writer | None = None
) -> Search:
    assert settings.batch and settings.siblings, "resolve the settings first"
    weights = operator_weights(settings)
    return Search(
        task,
        make_population(settings, database, writer),
        database,
        settings.seed,
        settings.batch,
        settings.siblings,
        whole_batches=not settings.server or "gp" in weights,
        warns=bool(groups_asked(settings) - {"gp", "elmer"}),
        token_budget=settings.token_budget,
    )


def make_population(
    settings: Settings, ledger: Ledger | None = None, writer: Writer | None = None
) -> Population:
    """The ledger and the writer are for a model's choices, which reading a run never needs."""
    from elmjax.search.ga import Ga
    from elmjax.search.islands import Islands
    from elmjax.search.map_elites import MapElites

    parents, map = count_parents(settings), settings.map
    if settings.population == "islands":
        return Islands(settings.islands, parents, partial(family_of, settings))
    if settings.population == "generations":
        return llm_gp.make_generations(settings, parents, writer, ledger)
    if settings.population in ("es-comma", "es-plus"):
        mu, size = settings.es.mu, settings.batch or 1
        survive = elitist(mu if settings.population == "es-plus" else 0, mu)
        return Generations(size, parents, tournaments(1, settings.seed), survive, fresh=False)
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
