"""A plain genetic algorithm: tournaments choose parents, and a child displaces the worst."""

from bisect import insort
from random import Random
from statistics import fmean

from elmjax.core import Candidate
from elmjax.search.population import BasePopulation
from elmjax.search.settings import GaSettings


class Ga(BasePopulation):
    def __init__(self, settings: GaSettings, parents: int) -> None:
        self._settings, self._parents = settings, parents
        self._members: list[Candidate] = []  # The worst first.
        self._programs: set[str] = set()

    def sample(self, rng: Random, child: int) -> tuple[Candidate, ...]:
        ranks, size = range(len(self._members)), self._settings.tournament
        return tuple(self._members[max(rng.choices(ranks, k=size))] for _ in range(self._parents))

    def add(self, candidate: Candidate) -> bool:
        """No program is held twice. In a tie the shorter stays; then the incumbent."""
        if candidate.program in self._programs:
            return False
        if len(self._members) == self._settings.size:
            if candidate.sort_key <= self._members[0].sort_key:
                return False
            self._programs.remove(self._members.pop(0).program)
        insort(self._members, candidate, key=lambda member: member.sort_key)
        self._programs.add(candidate.program)
        return True

    @property
    def members(self) -> list[Candidate]:
        return list(self._members)

    def metrics(self) -> dict[str, float]:
        return {"mean_fitness": fmean(member.sort_key[0] for member in self._members)}
