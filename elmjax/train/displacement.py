"""How far a mutation moved behaviour, and what to prefer for an asked strength (Siper et al. 2026).

A trace is any array with one action for each step.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

# A bin, and the indices of the chosen and the rejected child among a parent's children.
Pair = tuple[int, int, int]


def displacement(parent: np.ndarray, child: np.ndarray) -> float:
    """The share of steps on which the actions differ. An action may have several parts."""
    return float(np.not_equal(parent, child).reshape(len(parent), -1).any(axis=1).mean())


class Bins(NamedTuple):
    """Of equal frequency. Each holds its upper edge."""

    edges: tuple[float, ...]

    @classmethod
    def of(cls, displacements: Sequence[float], count: int) -> "Bins":
        return cls(tuple(np.quantile(displacements, np.linspace(0, 1, count + 1)).tolist()))

    @property
    def targets(self) -> list[float]:
        return [(low + high) / 2 for low, high in pairwise(self.edges)]

    def find(self, displacement: float) -> int:
        return bisect_left(self.edges[1:-1], displacement)


def preferred(displacements: Sequence[float], bins: Bins) -> Iterator[Pair]:
    """For each bin that has a child: the one nearest its target beats each of another bin."""
    own = list(map(bins.find, displacements))
    for bin, target in enumerate(bins.targets):
        inside = [
            (abs(d - target), child) for child, d in enumerate(displacements) if own[child] == bin
        ]
        if inside:
            miss, chosen = min(inside)
            for rejected, d in enumerate(displacements):
                if own[rejected] != bin and abs(d - target) > miss:
                    yield bin, chosen, rejected


def margins(gaps: Sequence[float]) -> np.ndarray:
    """min(1, gap / the 95th percentile of gaps), from each pair's |d_chosen - d_rejected|."""
    return np.minimum(np.divide(gaps, np.percentile(gaps, 95)), 1)
