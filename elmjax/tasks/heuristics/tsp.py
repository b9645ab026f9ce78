"""The travelling salesman. Fitness is minus the mean gap to a reference tour, in per cent.

A program rates the edges, and the host runs a guided local search with those ratings. The reference
is the tour that a far longer search finds.
"""

import base64
import contextlib
import hashlib
import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from elmjax.core import Outcome, Status
from elmjax.tasks.heuristics import local_search
from elmjax.tasks.heuristics.settings import TspSettings
from physics.cache import cache_folder


class Baseline(NamedTuple):
    distance: np.ndarray
    start: np.ndarray  # The first local optimum, which is the same for every program.
    reference: float


class Tsp:
    """Cities are uniform in the unit square.

    The `perturbed` split moves each city by about half the spacing between cities.
    """

    def __init__(self, settings: TspSettings, split: str) -> None:
        self._settings, noise = settings, Random("tsp noise")
        rng = Random(f"tsp {'test' if split == 'test' else 'search'}")

        def place(cities: int) -> float:
            moved = noise.gauss(0, 0.5 / math.sqrt(cities)) if split == "perturbed" else 0
            return rng.random() + moved

        self.instances = [
            ([(place(cities), place(cities)) for _ in range(cities)],)
            for cities in settings.cities
            for _ in range(settings.instances)
        ]

    def check(self, instance: tuple[list[tuple[float, float]]], decisions: Any) -> np.ndarray:
        try:
            matrix = np.frombuffer(base64.b64decode(decisions), "<f4").reshape([len(*instance)] * 2)
        except (ValueError, TypeError):
            raise ValueError("its matrix has the wrong shape") from None
        matrix = np.where(np.eye(len(matrix), dtype=bool), 0, matrix)
        if not np.isfinite(matrix).all():
            raise ValueError("heuristics() gave an edge a badness that is not finite")
        return matrix / 2 + matrix.T / 2

    def score(self, decisions: Sequence[np.ndarray]) -> Outcome:
        rounds, rows = self._settings.rounds, []
        for (distance, start, reference), badness in zip(self.baselines, decisions, strict=True):
            found = local_search.guided_search(distance, badness, start, rounds)
            gap = 100 * (_length(distance, found.tour) / reference - 1)
            rows.append((-gap, _correlation(distance, badness), int(found.round) / rounds))
        fitness, correlation, progress = np.mean(rows, axis=0).tolist()
        return Outcome(Status.OK, fitness, {"correlation": correlation, "progress": progress})

    @cached_property
    def baselines(self) -> list[Baseline]:
        baselines = []
        for (points,) in self.instances:
            distance = np.linalg.norm(np.array(points)[:, None] - np.array(points), axis=-1)
            start = np.asarray(local_search.first_optimum(distance))
            reference = _reference_tour(distance, start, self._settings.reference_rounds)
            baselines.append(Baseline(distance, start, _length(distance, reference)))
        return baselines


def _reference_tour(distance: np.ndarray, start: np.ndarray, rounds: int) -> np.ndarray:
    """The search takes about a second, so its result is cached on disk."""
    inputs = distance.tobytes() + Path(local_search.__file__).read_bytes() + rounds.to_bytes(8)
    name = f"tour-{hashlib.blake2b(inputs, digest_size=12).hexdigest()}"
    path = (folder := cache_folder()) and folder / name
    with contextlib.suppress(OSError, ValueError):
        if path and sorted(cached := np.fromfile(path, "<i4")) == list(range(len(start))):
            return cached
    tour = np.asarray(local_search.guided_search(distance, distance, start, rounds).tour)
    with contextlib.suppress(OSError):
        if path:
            tour.astype("<i4").tofile(path)
    return tour


def _length(distance: np.ndarray, tour: ArrayLike) -> float:
    return math.fsum(distance[np.asarray(tour), np.roll(tour, -1)])


def _correlation(distance: np.ndarray, badness: np.ndarray) -> float:
    """The correlation of badness with length over all edges, or 0 if the badness is constant."""
    edges = np.triu_indices(len(distance), 1)
    if not np.ptp(ratings := badness[edges].astype(float)):
        return 0.0
    return float(np.corrcoef(distance[edges], ratings)[0, 1])
