"""Indicators and their comparisons, over all bars at once. Each takes linear time, and is cached.

They are worked out on the host, in at least double precision, which a TPU lacks; and then rounded
to single, so that a flat price equals its own average.
"""

from functools import lru_cache

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d
from scipy.signal import lfilter

from elmjax.tasks.trading.bars import Bars
from elmjax.tasks.trading.gptl import FIELDS, Comparison, Numeric, Series

CACHE_BYTES = 1 << 30
COMPARE = {">": np.greater, "<": np.less, ">=": np.greater_equal, "<=": np.less_equal}


class Indicators:
    def __init__(self, bars: Bars) -> None:
        self._fields = dict(zip(FIELDS, bars.values, strict=True))
        capacity = max(CACHE_BYTES // (4 * len(bars.times)), 2)
        self.series = lru_cache(capacity)(self._series)
        self.holds = lru_cache(min(4 * capacity, 100_000))(self._holds)
        self._sums = lru_cache(None)(self._running_sums)

    def _holds(self, comparison: Comparison) -> np.ndarray:
        """Whether the comparison is true at each bar, as packed bits."""
        left, right = map(self._numeric, comparison[1:])
        bars = len(self._fields["close"])
        return np.packbits(np.broadcast_to(COMPARE[comparison.comparator](left, right), bars))

    def _numeric(self, value: Numeric) -> np.ndarray | np.float32:
        return self.series(value) if isinstance(value, Series) else np.float32(value)

    def _series(self, series: Series) -> np.ndarray:
        """Before the bar `series.period`, the values mean nothing."""
        with np.errstate(all="ignore"):
            return self._compute(*series).astype(np.float32)

    def _compute(self, field: str, indicator: str, period: int) -> np.ndarray:
        values = self._fields[field]
        if not indicator or period >= len(values):
            return values
        match indicator:
            case "sma":
                return values[0] + self._mean(field, period, 1)
            case "ema":
                return _exponential_average(values, 2 / (period + 1))
            case "highest" | "lowest":
                slide = maximum_filter1d if indicator == "highest" else minimum_filter1d
                return slide(values, period, mode="nearest", origin=(period - 1) // 2)
            case "rsi":
                changes = np.diff(values)
                rises = _exponential_average(changes.clip(0), 1 / period)
                moves = _exponential_average(abs(changes), 1 / period)
                return np.append(50, np.where(moves > 0, 100 * rises / moves, 50))
            case "roc":
                before = np.append(values[:period], values[:-period])
                return np.where(before != 0, 100 * (values / before - 1), 0)
        mean = self._mean(field, period, 1)
        variance = (self._mean(field, period, 2) - mean * mean).astype(float)
        varies = _window(self._sums(field, 0), period - 1) > 0  # Otherwise it is rounding error.
        deviation = np.sqrt(variance.clip(0)) * varies
        if indicator == "stdev":
            return deviation
        average = (values[0] + mean).astype(float)
        differs = (deviation > 0) & (values.astype(np.float32) != average.astype(np.float32))
        return np.where(differs, (values - average) / deviation, 0)

    def _mean(self, field: str, period: int, power: int) -> np.ndarray:
        return _window(self._sums(field, power), period) / period

    def _running_sums(self, field: str, power: int) -> np.ndarray:
        """Cumulative sums of (value - first) ** power. Power 0 counts the bars that changed."""
        values = self._fields[field]
        if not power:
            return np.cumsum(np.diff(values, prepend=values[0]) != 0)
        return np.cumsum((values - values[0]).astype(np.longdouble) ** power)


def _window(sums: np.ndarray, period: int) -> np.ndarray:
    window = sums.copy()
    window[period:] -= sums[: len(sums) - period]
    return window


def _exponential_average(values: np.ndarray, weight: float) -> np.ndarray:
    """It starts at the first value, and moves this share of the way to each next one."""
    return lfilter([weight], [1, weight - 1], values, zi=[(1 - weight) * values[0]])[0]
