"""From the settings to a population, and to the search around it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from elmjax.core import Population, Task
from elmjax.lm.calls import Ledger
from elmjax.mutate.language_model import LanguageModel
from elmjax.runs import gp as llm_gp
from elmjax.runs.operators import count_parents, groups_asked, operator_weights
from elmjax.runs.settings import Settings
from elmjax.search.ga import Ga
from elmjax.search.generations import Generations, elitist, tournaments
from elmjax.search.islands import Islands
from elmjax.search.loop import Search
from elmjax.search.map_elites import MapElites
from elmjax.store.database import Database


class Parts(NamedTuple):
    """What a population may be made of."""

    settings: Settings
    parents: int  # That it gives for each child.
    writer: LanguageModel | None
    ledger: Ledger | None


def _grid(p: Parts) -> Population:
    map = p.settings.map
    return MapElites(map.bounds, map.bins, p.parents, map.floor)


def _cvt(p: Parts) -> Population:
    from elmjax.search.cvt import CvtMapElites

    map = p.settings.map
    return CvtMapElites(map.bounds, map.centroids, p.parents, map.floor)


def _strategy(p: Parts, plus: bool) -> Population:
    mu, size = p.settings.es.mu, p.settings.batch or 1
    survive = elitist(mu if plus else 0, mu)
    return Generations(size, p.parents, tournaments(1, p.settings.seed), survive, fresh=False)


MAPS = {"map-elites": _grid, "cvt": _cvt}
POPULATIONS: dict[str, Callable[[Parts], Population]] = {
    **MAPS,
    "islands": lambda p: Islands(p.settings.islands, p.parents, partial(family_of, p.settings)),
    "ga": lambda p: Ga(p.settings.ga, p.parents),
    "generations": lambda p: llm_gp.make_generations(*p),
    "es-comma": partial(_strategy, plus=False),
    "es-plus": partial(_strategy, plus=True),
}


def make_search(
    settings: Settings, task: Task, database: Database, writer: LanguageModel | None = None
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
    settings: Settings, ledger: Ledger | None = None, writer: LanguageModel | None = None
) -> Population:
    """The ledger and the writer are for a model's choices, which reading a run never needs."""
    assert settings.population, "resolve the settings first"
    return POPULATIONS[settings.population](
        Parts(settings, count_parents(settings), writer, ledger)
    )


def family_of(settings: Settings, child: int) -> str:
    """A name that a child shares with its siblings, and with no other of any run."""
    assert settings.batch and settings.siblings
    return f"{settings.seed} {child - (child - 1) % settings.batch % settings.siblings}"
