"""A plain genetic algorithm: tournaments choose parents, and a child displaces the worst."""

from bisect import insort
from random import Random
from statistics import fmean

from elmjax.core import Candidate, Outcome
from elmjax.search.screening import finite
from elmjax.search.settings import GaSettings


class Ga:
    def __init__(self, settings: GaSettings, parents: int) -> None:
        self._settings, self._parents = settings, parents
        self.members: list[Candidate] = []  # The worst first.
        self._programs: set[str] = set()

    def sample(self, rng: Random, child: int) -> tuple[Candidate, ...]:
        ranks, size = range(len(self.members)), self._settings.tournament
        return tuple(self.members[max(rng.choices(ranks, k=size))] for _ in range(self._parents))

    def screen(self, outcome: Outcome) -> Outcome:
        return finite(outcome)

    def add(self, candidate: Candidate) -> bool:
        """No program is held twice. In a tie the shorter stays; then the incumbent."""
        if finite(candidate.outcome).fitness is None or candidate.program in self._programs:
            return False
        if len(self.members) == self._settings.size:
            if candidate.merit <= self.members[0].merit:
                return False
            self._programs.remove(self.members.pop(0).program)
        insort(self.members, candidate, key=lambda member: member.merit)
        self._programs.add(candidate.program)
        return True

    def metrics(self) -> dict[str, float]:
        fitnesses = [member.merit[0] for member in self.members]
        return {"best_fitness": fitnesses[-1], "mean_fitness": fmean(fitnesses)}
