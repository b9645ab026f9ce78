"""MAP-Elites (Mouret and Clune 2015): a grid over descriptors, with a champion in each niche."""

import math
from collections.abc import Mapping
from random import Random

from elmjax.core import Candidate, Outcome, Status

Niche = tuple[int, ...]


class MapElites:
    """Bins are equal and fixed. Each holds its lower edge, and the last its upper edge too.

    A value past the bounds is never pressed into an edge bin, where ever larger bodies would
    crowd out those that belong there.
    """

    def __init__(
        self, bounds: Mapping[str, tuple[float, float]], bins: int, parents: int = 1
    ) -> None:
        self.bounds, self.bins, self._parents = bounds, bins, parents
        self.champions: dict[Niche, Candidate] = {}
        self._niches: list[Niche] = []

    def sample(self, rng: Random) -> tuple[Candidate, ...]:
        """The champions of occupied niches, drawn uniformly; distinct, if there are enough."""
        niches = rng.sample(self._niches, min(self._parents, len(self._niches)))
        return tuple(self.champions[niche] for niche in (niches * self._parents)[: self._parents])

    def screen(self, outcome: Outcome) -> Outcome:
        if outcome.fitness is None:
            return outcome
        if not all(map(math.isfinite, [outcome.fitness, *outcome.descriptors.values()])):
            return Outcome(Status.INVALID, detail="its fitness or a descriptor is not finite")
        for name, (low, high) in self.bounds.items():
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

    def metrics(self) -> dict[str, float]:
        fitnesses = [champion.merit[0] for champion in self.champions.values()]
        return {
            "best_fitness": max(fitnesses),
            "niches": len(fitnesses),
            "qd_score": math.fsum(fitnesses),
        }
