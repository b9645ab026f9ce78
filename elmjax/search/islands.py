"""The program database of FunSearch and EvoTune: islands that each hold clusters of one score."""

import math
from bisect import bisect_left
from random import Random

import numpy as np

from elmjax.core import SEED, Candidate
from elmjax.search.population import BasePopulation
from elmjax.search.schedule import Schedule
from elmjax.search.settings import IslandSettings

SOFT_CLUSTER = 64  # If any but its shortest can be drawn, a cluster keeps so many of its newest.


class Island:
    def __init__(self, settings: IslandSettings) -> None:
        self._settings = settings
        self.scores: list[float] = []  # Rising.
        self.clusters: list[list[Candidate]] = []  # One for each score: the shortest, then by age.

    def add(self, candidate: Candidate) -> bool:
        score, full = candidate.sort_key[0], len(self.scores) == self._settings.capacity
        at = bisect_left(self.scores, score)
        if self.scores[at : at + 1] == [score]:
            return self._join(self.clusters[at], candidate)
        if full and not at:
            return False
        self.scores.insert(at, score)
        self.clusters.insert(at, [candidate])
        if full:
            del self.scores[0], self.clusters[0]
        return True

    def sample(self, rng: Random, share: float, count: int) -> list[Candidate]:
        """From distinct clusters, if there are enough; the best first."""
        kept = min(max(math.ceil(share * len(self.scores)), count), len(self.scores))
        scores = np.array(self.scores[-kept:], float)
        scores /= (scale := np.abs(scores).max() or 1)  # So that no square overflows.
        given = self._settings.temperature
        temperature = max(given / scale if given else scores.std(), 1e-300)
        left, drawn = list(range(kept)), []
        for _ in range(min(count, kept)):
            weights = np.exp((scores - scores[-1]) / temperature).cumsum()
            index = int(weights.searchsorted(rng.random() * weights[-1], "right"))
            drawn.append(left.pop(index))
            scores = np.delete(scores, index)
        chosen = [self._choose(self.clusters[i - kept], rng) for i in sorted(drawn, reverse=True)]
        return (chosen * count)[:count]

    def _join(self, cluster: list[Candidate], candidate: Candidate) -> bool:
        if any(member.program == candidate.program for member in cluster):
            return False
        soft = self._settings.choice == "soft"
        if shortest := len(candidate.program) < len(cluster[0].program):
            cluster[0], candidate = candidate, cluster[0]
        if soft:
            cluster[1:] = [*cluster[1:], candidate][-SOFT_CLUSTER:]
        return shortest or soft

    def _choose(self, cluster: list[Candidate], rng: Random) -> Candidate:
        lengths = [len(member.program) for member in cluster]
        longest = max(lengths) or 1
        return rng.choices(cluster, [math.exp(-length / longest) for length in lengths])[0]


class Islands(BasePopulation):
    """A starting program is on every island, and a child on the one that its parents came from.

    That island is drawn from the name of the child's family, so a resumed run needs no record.
    """

    def __init__(self, settings: IslandSettings, parents: int, schedule: Schedule) -> None:
        self._settings, self._parents, self._schedule = settings, parents, schedule
        self.islands = [Island(settings) for _ in range(settings.count)]

    def home(self, child: int) -> Island:
        return Random(f"island {self._schedule.family(child)}").choice(self.islands)

    def sample(self, rng: Random, child: int) -> tuple[Candidate, ...]:
        first, last = self._settings.top_share
        progress = min((child - self._schedule.seeds) / self._settings.horizon, 1)
        return tuple(self.home(child).sample(rng, first + (last - first) * progress, self._parents))

    def add(self, candidate: Candidate) -> bool:
        homes = self.islands if candidate.operator == SEED else [self.home(candidate.id)]
        return sum(island.add(candidate) for island in homes) > 0

    @property
    def members(self) -> list[Candidate]:
        return [cluster[0] for island in self.islands for cluster in island.clusters]

    def metrics(self) -> dict[str, float]:
        return {"clusters": sum(len(island.scores) for island in self.islands)}
