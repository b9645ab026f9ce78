"""Bars from a CSV file, as Yahoo, MetaTrader, TradingView or a spreadsheet wrote it."""

from pathlib import Path

import numpy as np

from elmjax.core import UsageError
from elmjax.tasks.tables import MISSING, Table, read_table, snake_case
from elmjax.tasks.trading.bars import Bars
from elmjax.tasks.trading.timestamps import read_timestamps

DATES = ["date", "datetime", "date time", "timestamp", "time"]
DATES += ["gmt time", "local time", "open time", "datum", "day"]
PRICES = {
    "open": ("open", "o", "open price", "opening price"),
    "high": ("high", "h", "high price"),
    "low": ("low", "l", "low price"),
    "close": ("close", "c", "close price", "closing price", "close last", "last", "price"),
}
VOLUMES = ("volume", "vol", "v", "tickvol", "tick volume")
MULTIPLES = {"K$": "e3", "M$": "e6", "B$": "e9"}  # Of a volume.


def read_bars(path: Path, dates: str) -> Bars:
    """Reads the bars, oldest first. `dates` is the setting `trading.dates`."""
    table = _with_names(read_table(path, ["open", "high", "close"]))
    prices = [table.require(*spellings) for spellings in PRICES.values()]
    no_bar = table.cells[prices].map(MISSING.fullmatch).notna().all(axis=1)  # A market holiday.
    first, *others = table.cells.iloc[-1]
    no_bar.iloc[-1] |= not any(others) and not first[:1].isdigit()  # A footer.
    if no_bar.all():
        raise UsageError(f"{path} holds no prices below its header")
    table = table._replace(cells=table.cells[~no_bar])
    values, times = _values(table, prices), _times(table, dates)
    order = np.argsort(times)
    return Bars(times[order], np.ascontiguousarray(values[:, order]))


def _values(table: Table, prices: list[int]) -> np.ndarray:
    """[5, rows]"""
    found = (column for column in map(table.find, VOLUMES) if column is not None)
    volumes = [column for column in found if table.cells[column].str.match(r"\d").any()]
    table.cells[volumes] = table.cells[volumes].replace(MULTIPLES, regex=True)
    numbers = table.numbers(prices + volumes)
    high, low = numbers[1:3]
    for column, values in zip(prices + volumes, numbers, strict=True):
        least, kind = (1e-12, "a price above 0") if column in prices else (0, "a volume")
        table.refuse((values < least) | (values > 1e18), column, f"is not {kind}")
    table.refuse(high < low, prices[1], "is below the low")
    for at in (0, 3):  # A settlement may lie a little outside.
        far = (numbers[at] > 2 * high) | (2 * numbers[at] < low)
        table.refuse(far, prices[at], "lies far outside the low and the high")
    # MetaTrader leaves the real volume 0 where it has only that of ticks.
    return np.vstack([numbers[:4], next((row for row in numbers[4:] if row.any()), 0 * low)])


def _times(table: Table, dates: str) -> np.ndarray:
    day, clock = table.require(*DATES), table.find("time")
    times = read_timestamps(table, day, None if clock == day else clock, dates)
    _, first, same = np.unique(times, return_index=True, return_inverse=True)
    repeated, rows = first[same] != np.arange(len(times)), table.cells.index[first[same]]
    table.refuse(repeated, day, f"has the same time as row {rows[repeated.argmax()]}")
    rising = np.diff(times) > 0  # Disorder is the sign of a date that was misread.
    unsorted = np.append(False, rising != (2 * rising.sum() > len(rising)))
    table.refuse(unsorted, day, "is out of order; sort the rows by time, or check --trading.dates")
    return times


def _with_names(table: Table) -> Table:
    """Gives the usual header to the exports that lack it."""
    header, cells = table.header, table.cells
    if not any(header):  # MetaTrader
        clock = ["time"] if ":" in "".join(cells.iloc[0, 1:2]) else []
        names = ["date", *clock, *PRICES, "volume"]
        if not len(names) - 1 <= len(header) <= len(names) + 2:
            raise UsageError(f"{table.path} has no header; name its columns: {', '.join(names)}")
        return table._replace(header=[*names, "", ""][: len(header)])
    below = list(map(snake_case, cells.iloc[:2, 0]))
    if ("date" in below or "datetime" in below) and len(cells) > 2:  # yfinance's three header rows.
        cells = cells.iloc[1 + (below[0] == "ticker") :]
    elif header[0] or table.find(*DATES) is not None:  # Or else it is a data frame's index.
        return table
    return table._replace(header=["date", *header[1:]], cells=cells)
