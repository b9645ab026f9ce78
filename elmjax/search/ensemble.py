"""Shares the children among several models, by what each has lately gained for its cost.

The rule is probability matching, as in `bandit`. It keeps no state: the shares follow from the
journal, as far as that went when the parents were chosen.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from random import Random

from elmjax.core import Journal, Request, TokenUsage

MEMORY = 200  # So many of the latest children count.
EXPLORATION = 0.2  # The part of the children that is shared by weight, whatever is gained.


class EnsembleBandit:
    def __init__(
        self,
        weights: Mapping[str, float],
        cost_of: Callable[[str, TokenUsage], float],
        journal: Journal,
    ) -> None:
        total = sum(weights.values())
        self._weights = {model: weight / total for model, weight in weights.items() if weight}
        self._cost_of, self._journal = cost_of, journal

    def shares(self, known: int) -> dict[str, float]:
        """Of the children, when the run has so many candidates."""
        children, gains, costs = Counter[str](), dict[str, float](), dict[str, float]()
        for model, gain, usage in self._journal.gains(known, MEMORY):
            children[model] += 1
            gains[model] = gains.get(model, 0) + min(gain, 1e200)
            costs[model] = costs.get(model, 0) + self._cost_of(model, usage)
        # A model that is free is taken to cost a hundredth of the average.
        least = sum(costs.values()) / max(children.total(), 1) / 100 or 1
        prices = {model: max(costs[model] / count, least) for model, count in children.items()}
        # Its share of the cost is its gain for that cost. That buys fewer children if it is dear.
        claims = {m: gains[m] / children[m] / prices[m] ** 2 for m in self._weights if children[m]}
        if not (total := sum(claims.values())):
            return self._weights
        return {
            model: EXPLORATION * weight + (1 - EXPLORATION) * claims.get(model, 0) / total
            for model, weight in self._weights.items()
        }

    def assign(self, requests: dict[int, Request], known: int) -> dict[int, Request]:
        models, shares = zip(*self.shares(known).items(), strict=True)
        return {
            id: request.with_model(Random(f"model {request.seed}").choices(models, shares)[0])
            for id, request in requests.items()
        }
