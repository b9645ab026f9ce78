"""A Pareto archive: the candidates that no other beats in every objective."""

import math
from collections.abc import Mapping
from random import Random

from elmjax.core import Candidate, Outcome, Status
from elmjax.search.population import BasePopulation
from elmjax.search.settings import ParetoSettings

FITNESS = "fitness"
Point = tuple[float, ...]  # Higher is better on each axis.


def objectives_of(settings: ParetoSettings) -> dict[str, str]:
    """A single objective is weighed against the fitness."""
    named = dict[str, str](settings.objectives)
    return named if len(named) > 1 else {FITNESS: "max"} | named


def values_of(outcome: Outcome) -> Mapping[str, float]:
    return {**outcome.descriptors, FITNESS: outcome.fitness or 0.0}


class Pareto(BasePopulation):
    """Parents are chosen, and a full archive is thinned, by NSGA-II's crowding distance."""

    def __init__(self, settings: ParetoSettings, parents: int) -> None:
        self.objectives, self._size, self._parents = objectives_of(settings), settings.size, parents
        self._front: dict[Point, Candidate] = {}
        self._distances: dict[Point, float] = {}  # Empty until they are needed.

    def screen(self, outcome: Outcome) -> Outcome:
        values = values_of(outcome)
        if lacking := [name for name in self.objectives if name not in values]:
            has = ", ".join(values)
            detail = f"the Pareto front needs {lacking[0]}, and it has only {has}"
            return Outcome(Status.INVALID, detail=f"{detail}\n{outcome.detail}".strip())
        return outcome

    def covers(self, outcome: Outcome) -> bool:
        """Whether a member is at least as good in every objective."""
        point = self._point(outcome)
        return any(_is_no_worse(member, point) for member in self._front)

    def add(self, candidate: Candidate) -> bool:
        """Of two at one point, the fitter stays; then the shorter; then the incumbent."""
        if self.screen(candidate.outcome).fitness is None:
            return False
        point = self._point(candidate.outcome)
        twin = self._front.get(point)
        if candidate.sort_key <= twin.sort_key if twin else self.covers(candidate.outcome):
            return False
        front = {p: c for p, c in self._front.items() if not _is_no_worse(point, p)}
        front[point] = candidate
        if len(front) > self._size:
            distances = crowding_distances(list(front))
            del front[min(reversed(front), key=distances.__getitem__)]
        if point in front:
            self._front, self._distances = front, {}
        return point in front

    def sample(self, rng: Random, child: int) -> tuple[Candidate, ...]:
        """Each is the less crowded of two draws."""
        points = list(self._front)
        self._distances = self._distances or crowding_distances(points)
        pairs = (rng.choices(points, k=2) for _ in range(self._parents))
        return tuple(self._front[max(pair, key=self._distances.__getitem__)] for pair in pairs)

    @property
    def members(self) -> list[Candidate]:
        """The best in the first objective comes first."""
        return [self._front[point] for point in sorted(self._front, reverse=True)]

    def metrics(self) -> dict[str, float]:
        return {"front": len(self._front)}

    def _point(self, outcome: Outcome) -> Point:
        values = values_of(outcome)
        return tuple(
            values[n] if way == "max" else -values[n] for n, way in self.objectives.items()
        )


def crowding_distances(points: list[Point]) -> dict[Point, float]:
    """The sum over the axes of the gap between a point's neighbours, as a share of the range."""
    distances = dict.fromkeys(points, 0.0)
    for axis in range(len(points[0])):
        line = sorted(points, key=lambda point: point[axis])
        if extent := line[-1][axis] / 2 - line[0][axis] / 2:  # Halves cannot overflow.
            distances[line[0]] = distances[line[-1]] = math.inf
            for before, point, after in zip(line, line[1:], line[2:], strict=False):
                distances[point] += (after[axis] / 2 - before[axis] / 2) / extent
    return distances


def _is_no_worse(one: Point, other: Point) -> bool:
    return all(a >= b for a, b in zip(one, other, strict=True))
