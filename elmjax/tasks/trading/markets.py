"""Where bars come from: the user's file, the `arch` package, or a seed."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from elmjax.core import UsageError
from elmjax.tasks.trading.bars import DAY, Bars
from elmjax.tasks.trading.exports import read_bars
from elmjax.tasks.trading.settings import TradingSettings


def load(settings: TradingSettings, path: str | None) -> Bars:
    if path and settings.market:
        raise UsageError("give either trading.market or --data, not both")
    if path:
        return read_bars(Path(path), settings.dates)
    if settings.market in (None, "synthetic"):
        return synthetic(settings.bars, settings.data_seed)
    if not ((package := find_spec("arch")) and package.origin):
        raise UsageError(f"the {settings.market} bars need: pip install 'elmjax[trading]'")
    folder = Path(package.origin).parent / "data" / str(settings.market)
    return read_bars(folder / f"{settings.market}.csv.gz", "month-first")


def synthetic(count: int, seed: int) -> Bars:
    """Weekdays from 2000. Trend and volatility wander, and the price is drawn back towards 100."""
    noise = np.random.RandomState(seed % 2**32).standard_normal((count, 7))  # A frozen stream.
    level = trend = stress = 0.0
    rows = []
    for turn, shock, gap, move, up, down, crowd in noise.tolist():
        trend, stress = 0.97 * trend + 0.0003 * turn, 0.98 * stress + 0.07 * shock
        volatility = 0.009 * 2**stress
        start = level + 0.2 * volatility * gap
        level = start + trend - 0.0005 * level + volatility * move
        high, low = (
            max(start, level) + volatility * abs(up) / 2,
            min(start, level) - volatility * abs(down) / 2,
        )
        rows.append((start, high, low, level, 9 + stress + 0.2 * crowd))
    days = np.busday_offset(np.datetime64("2000-01-03"), np.arange(count)).astype(np.int64)
    return Bars(days * DAY, (100 * np.exp(np.array(rows).T)).round(2))
