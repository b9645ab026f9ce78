"""Checks and times a search, for `elmjax benchmark`."""

import math
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from elmjax.core import Candidate
from elmjax.runs.evaluation import evaluate
from elmjax.runs.run import make_walker
from elmjax.runs.search import Search, evolve
from elmjax.runtime.benchmark.engine import flops_of_a_race
from elmjax.runtime.benchmark.figures import Figure, Rate
from elmjax.runtime.benchmark.peaks import Peaks
from elmjax.runtime.hosts import exchange

EVALUATIONS = {"hybrid": 20_000, "elm": 2000}
SECONDS = 30  # A first run ends after this long, since on an accelerator it may mostly compile.
SAMPLE = 32  # Members that are scored again. Their size stands for that of the walkers raced.


class _Searched(NamedTuple):
    rate: Rate  # From the end of the first batch on.
    evaluations: int
    members: list[Candidate]
    best: list[float]  # After each batch.


def measure(peaks: Peaks) -> list[Figure]:
    (first, hybrid), (_, edits) = map(_search_twice, EVALUATIONS)
    sample = hybrid.members[:: math.ceil(len(hybrid.members) / SAMPLE)]
    flops = flops_of_a_race(make_walker(member.program) for member in sample)
    again = [outcome.fitness or 0.0 for outcome in evaluate(member.program for member in sample)]
    # Plain JAX may round otherwise in another batch, and then a few chaotic walkers go elsewhere.
    same = np.isclose(again, list(map(_fitness, sample)), rtol=0.01, atol=0.01)
    figure = Figure(
        "search",
        f"{hybrid.evaluations:,} evaluations of walkers by the hybrid method, with random edits",
        "evaluations",
        hybrid.rate,
        "random edits alone",
        edits.rate,
        *peaks.nearest("float32", flops * hybrid.rate.median / jax.process_count()),
        {
            "the best walker improves": hybrid.best[-1] > hybrid.best[0],
            "the kept programs get their scores again": bool(same.mean() >= 0.75),
            "one seed gives one run": first.members == hybrid.members,
        },
    )
    return [figure]


def _search_twice(method: str) -> tuple[_Searched, _Searched]:
    """The second has nothing left to compile."""
    first = _search(method, EVALUATIONS[method], SECONDS)
    return first, _search(method, first.evaluations, math.inf)


def _search(method: str, evaluations: int, seconds: float) -> _Searched:
    batches: list[tuple[float, int, float]] = []
    members: list[Candidate] = []

    def record(search: Search) -> bool:
        members[:] = search.population.members
        batches.append(
            (now := time.perf_counter(), search.evaluations, max(map(_fitness, members)))
        )
        is_late = exchange.from_writer(lambda: now - batches[0][0] > seconds)
        return len(batches) > 1 and (is_late or search.evaluations >= evaluations)

    with tempfile.TemporaryDirectory() as folder:
        limit, out = 10 * EVALUATIONS[method], Path(folder, "run")
        evolve(
            method=method,
            mutator="ast",
            evaluations=limit,
            out=out,
            callback=record,
            progress=False,
        )
    times, counts, best = zip(*batches, strict=True)
    rate = Rate.of(counts[-1] - counts[0], [times[-1] - times[0]])
    return _Searched(rate, counts[-1], members, list(best))


def _fitness(member: Candidate) -> float:
    return member.outcome.fitness or 0.0
