"""A generational population: each batch of children, with some of their elders, is the next."""

from collections.abc import Callable, Sequence
from random import Random
from statistics import median_low

from elmjax.core import Candidate
from elmjax.search.population import BasePopulation
from elmjax.search.schedule import Schedule

# From the members, how many parents are wanted, and the generation's number.
Select = Callable[[Sequence[Candidate], int, int], Sequence[Candidate]]
# From the members, their children, and the generation's number.
Replace = Callable[[Sequence[Candidate], Sequence[Candidate], int], Sequence[Candidate]]


def tournaments(size: int, seed: int) -> Select:
    """Each parent is the fittest of `size` draws; in a tie the shorter."""

    def select(members: Sequence[Candidate], count: int, generation: int) -> list[Candidate]:
        rng, ranked = Random(f"selection {seed} {generation}"), fittest(members, len(members))
        draws = rng.choices(range(len(ranked)), k=size * count)
        return [ranked[min(draws[at : at + size])] for at in range(0, len(draws), size)]

    return select


def elitist(elites: int, survivors: int) -> Replace:
    """The best of the children and of a few of their elders. With no elites, a (mu, lambda)-ES."""
    return lambda members, children, _: fittest([*fittest(members, elites), *children], survivors)


def fittest(candidates: Sequence[Candidate], count: int) -> list[Candidate]:
    """The best first. In a tie the shorter; then the older."""
    return sorted(candidates, key=lambda c: (c.sort_key, -c.id), reverse=True)[:count]


class Generations(BasePopulation):
    """Generation 0 is the starting programs. `select` of None gives no child a parent.

    A generation takes the place of the last only once a later child is met, since a replay does
    not see the failed child with which one may end. One in which every child failed is skipped.
    """

    def __init__(
        self, schedule: Schedule, parents: int, select: Select | None, replace: Replace, fresh: bool
    ) -> None:
        """If `fresh`, generation 1 has no parents."""
        self._schedule, self._parents, self._fresh = schedule, parents, fresh
        self._select, self._replace = select, replace
        self._members: Sequence[Candidate] = []
        self._children: list[Candidate] = []
        self._chosen: Sequence[Candidate] = []
        self._generation = 0

    def sample(self, rng: Random, child: int) -> tuple[Candidate, ...]:
        self._reach(child)
        if not self._select or (self._fresh and self._generation == 1):
            return ()
        size, place = self._schedule.batch, child - self._schedule.seeds
        if not self._chosen:
            self._chosen = self._select(self._members, size, self._generation)
        return tuple(self._chosen[(place + n) % size] for n in range(self._parents))

    def add(self, candidate: Candidate) -> bool:
        """Every child is admitted to its generation."""
        self._reach(candidate.id)
        self._children.append(candidate)
        return True

    @property
    def members(self) -> list[Candidate]:
        """The latest children, and their elders."""
        return [*self._members, *self._children]

    def metrics(self) -> dict[str, float]:
        latest = [candidate.sort_key[0] for candidate in self._children or self._members]
        return {"median_fitness": median_low(latest)}

    def _reach(self, id: int) -> None:
        if (generation := self._schedule.generation(id)) > self._generation:
            if self._children:
                elders, born = self._members, self._children
                self._members = self._replace(elders, born, self._generation) if elders else born
            self._generation, self._children, self._chosen = generation, [], []
