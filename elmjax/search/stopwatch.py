"""Seconds by phase. Time is only ever reported: no decision depends on it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._seconds[phase] = self._seconds.get(phase, 0.0) + time.perf_counter() - started

    def lap(self) -> dict[str, float]:
        """The seconds since the last lap."""
        seconds, self._seconds = self._seconds, {}
        return seconds
