"""The role of a task whose scores may be noisy, and which children it is asked about again."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

from elmjax.core import Outcome
from elmjax.search.pareto import Pareto
from elmjax.search.population import BasePopulation
from elmjax.search.screening import gain_of

Leads = Callable[[Outcome], bool]


@runtime_checkable
class Noisy(Protocol):
    def rescore(self, program: str, outcome: Outcome, leads: Leads, /) -> Outcome:
        """A more trustworthy outcome than this first one, with which it would take the lead."""

    def estimate(self, program: str, is_noisy: bool, /) -> dict[str, float | None]:
        """Its `fitness` on seeds that chose nothing, with an interval.

        It is empty if the program shows no noise, unless the run already knows that it `is_noisy`.
        """


def would_lead(population: BasePopulation, best: float, outcome: Outcome) -> bool:
    """Whether it would be the run's best, the champion of a niche, or on the Pareto front."""
    if isinstance(population, Pareto) and population.screen(outcome).fitness is not None:
        return not population.covers(outcome)
    return gain_of(population, outcome, best) > 0
