"""Chooses a fit parent, and a weak or empty niche near it, for an operator that aims."""

import math
from collections.abc import Sequence
from random import Random

from elmjax.core import Candidate, Request, UsageError
from elmjax.search.map_elites import MapElites, shape_of
from elmjax.search.population import BasePopulation, OwnPopulation
from elmjax.search.settings import AimSettings, MapSettings


class Aimer:
    """It keeps no state. Under a population that is no map, every niche is as weak as any other."""

    def __init__(
        self, population: BasePopulation, grid: MapSettings, settings: AimSettings
    ) -> None:
        if not grid.bounds:
            raise UsageError("an operator that aims needs descriptors; name some with map.bounds")
        self._population, self._settings = population, settings
        self._axes = list(zip(grid.bounds.items(), shape_of(grid.bounds, grid.bins), strict=True))
        inner = population.given if isinstance(population, OwnPopulation) else population
        self._map = inner if isinstance(inner, MapElites) else None

    def sample(self, rng: Random, child: int) -> Sequence[Candidate]:
        size = rng.choice((1, self._settings.tournament))
        draws = [self._population.sample(rng, child) for _ in range(size)]
        return max(draws, key=lambda parents: parents[0].sort_key if parents else (-math.inf, 0))

    def aimed(self, request: Request) -> Request:
        if not request.parents:
            return request
        rng, start = Random(f"aim {request.seed}"), request.parents[0].outcome.descriptors
        near = [self._near(start, rng) for _ in range(self._settings.draws)]
        return request.with_aim(min(near, key=self._fitness_at))

    def _near(self, start: dict[str, float], rng: Random) -> dict[str, float]:
        """The centre of a niche. Near ones are likelier, since short steps keep more fitness."""
        reach, centre = rng.randint(1, self._settings.reach), {}
        for (name, (low, high)), bins in self._axes:
            width = (high - low) / bins
            own = int(min(max((start.get(name, low) - low) / width, 0), bins - 1))
            chosen = rng.randint(max(own - reach, 0), min(own + reach, bins - 1))
            centre[name] = low + (chosen + 0.5) * width
        return centre

    def _fitness_at(self, descriptors: dict[str, float]) -> float:
        champion = self._map and self._map.champions.get(self._map.niche(descriptors))
        return champion.sort_key[0] if champion else -math.inf
