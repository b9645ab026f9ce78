"""MAP-Elites (Mouret and Clune 2015): a grid over descriptors, with a champion in each niche."""

import math
from collections.abc import Mapping
from random import Random

from elmjax.core import Candidate, Outcome, Status
from elmjax.search.screening import finite

Niche = tuple[int, ...]
Bounds = Mapping[str, tuple[float, float]]


class MapElites:
    """Bins are equal and fixed. Each holds its lower edge, and the last its upper edge too.

    A value past the bounds is never pressed into an edge bin, where ever larger bodies would
    crowd out those that belong there.
    """

    def __init__(self, bounds: Bounds, bins: int, parents: int = 1, floor: float = 0.0) -> None:
        self.bounds, self.bins, self._parents, self._floor = bounds, bins, parents, floor
        self.champions: dict[Niche, Candidate] = {}
        self._niches: list[Niche] = []

    def sample(self, rng: Random, child: int = 0) -> tuple[Candidate, ...]:
        """The champions of occupied niches, drawn uniformly; distinct, if there are enough."""
        niches = rng.sample(self._niches, min(self._parents, len(self._niches)))
        return tuple(self.champions[niche] for niche in (niches * self._parents)[: self._parents])

    def screen(self, outcome: Outcome) -> Outcome:
        if (outcome := finite(outcome)).fitness is None:
            return outcome
        for name, (low, high) in self.bounds.items():
            if name not in outcome.descriptors:
                detail = f"the map needs {name}, and it has only {', '.join(outcome.descriptors)}"
                return Outcome(Status.INVALID, detail=f"{detail}\n{outcome.detail}".strip())
            if not low <= (value := outcome.descriptors[name]) <= high:
                detail = f"{name} {value:.4g} is outside the map's {low:g} to {high:g}"
                return Outcome(Status.OUT_OF_RANGE, None, outcome.descriptors, detail)
        return outcome

    def add(self, candidate: Candidate) -> bool:
        """Higher fitness wins a niche; then the shorter program; then the incumbent."""
        if self.screen(candidate.outcome).status != Status.OK:
            return False
        niche = self.niche(candidate.outcome.descriptors)
        if niche not in self.champions:
            self._niches.append(niche)
        elif candidate.merit <= self.champions[niche].merit:
            return False
        self.champions[niche] = candidate
        return True

    def niche(self, descriptors: Mapping[str, float]) -> Niche:
        return tuple(
            min(int((descriptors[name] - low) * self.bins / (high - low)), self.bins - 1)
            for name, (low, high) in self.bounds.items()
        )

    @property
    def members(self) -> list[Candidate]:
        return list(self.champions.values())

    def metrics(self) -> dict[str, float]:
        fitnesses = [champion.merit[0] for champion in self.champions.values()]
        return {
            "best_fitness": max(fitnesses),
            "niches": len(fitnesses),
            "qd_score": math.fsum(fitness - self._floor for fitness in fitnesses),
        }
