"""What a part of the benchmark reports, and how it is timed."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import jax

Result = TypeVar("Result")
REPEATS = 3


@dataclass(frozen=True)
class Rate:
    """Units of work a second, over the repeats."""

    median: float
    least: float
    most: float

    @classmethod
    def of(cls, work: float, seconds: list[float]) -> "Rate":
        return cls(work / statistics.median(seconds), work / max(seconds), work / min(seconds))


@dataclass(frozen=True)
class Figure:
    name: str
    work: str  # What was timed.
    unit: str
    rate: Rate
    baseline: str
    baseline_rate: Rate
    limit: str  # The one of the `Peaks` that this work comes nearest to.
    share_of_limit: float
    checks: dict[str, bool]  # Each claim, and whether it holds.


class Timed(NamedTuple, Generic[Result]):
    rate: Rate
    results: list[Result]  # Of every call.


def timed(work: float, call: Callable[[], Result]) -> Timed[Result]:
    """Times `call`, which does so much work, after a first call that compiles it."""
    results, seconds = [], []
    for _ in range(1 + REPEATS):
        started = time.perf_counter()
        results.append(jax.block_until_ready(call()))
        seconds.append(time.perf_counter() - started)
    return Timed(Rate.of(work, seconds[1:]), results)
