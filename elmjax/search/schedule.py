"""Which batch and which family each child belongs to. Both follow from its id alone."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from elmjax.core import Proposal, Request

# From a batch's ids to a method's own first children, and the races that it took to choose them.
Scheduled = Callable[[range], tuple[Sequence[tuple[Request, Proposal]], int]]


class Schedule(NamedTuple):
    seed: int  # The run's random seed.
    batch: int  # Children proposed from one state of the population.
    siblings: int  # Consecutive children that share their parents.
    seeds: int = 1  # Starting programs. The first child has this id.

    def generation(self, id: int) -> int:
        """0 for a starting program, and for a child the number of its batch, from 1."""
        return max((id - self.seeds) // self.batch + 1, 0)

    def batch_of(self, child: int) -> range:
        start = child - (child - self.seeds) % self.batch
        return range(start, start + self.batch)

    def first_sibling(self, child: int) -> int:
        return child - (child - self.seeds) % self.batch % self.siblings

    def family(self, child: int) -> str:
        """A name that a child shares with its siblings, and with no other of any run."""
        return f"{self.seed} {self.first_sibling(child)}"
