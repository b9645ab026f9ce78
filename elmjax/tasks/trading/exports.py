"""Bars from a CSV file, as Yahoo, MetaTrader, TradingView or a spreadsheet wrote it."""

from pathlib import Path

import numpy as np

from elmjax.core import UsageError
from elmjax.tasks.tables import Table, plain_name, read_table
from elmjax.tasks.trading.bars import Bars
from elmjax.tasks.trading.times import read_times

DATES = (
    "date",
    "datetime",
    "date time",
    "timestamp",
    "time",
    "gmt time",
    "local time",
    "open time",
    "datum",
    "day",
)
PRICES = {
    "open": ("open", "o", "open price", "opening price"),
    "high": ("high", "h", "high price"),
    "low": ("low", "l", "low price"),
    "close": ("close", "c", "close price", "closing price", "close last", "last", "price"),
}
VOLUMES = ("volume", "vol", "v", "tickvol", "tick volume")


def read_bars(path: Path, dates: str) -> Bars:
    table = _with_names(read_table(path, ["open", "high", "close"]))
    values = _values(table)
    times = _times(table, dates)
    order = np.argsort(times)
    return Bars(times[order], np.ascontiguousarray(values[:, order]))


def _values(table: Table) -> np.ndarray:
    """[5, rows]"""
    columns = [_column(table, name, spellings) for name, spellings in PRICES.items()]
    for column in map(table.find, VOLUMES):
        if column is not None and any(row.cells[column][:1].isdigit() for row in table.rows):
            columns.append(column)
    numbers = np.array(table.numbers(columns))
    high, low = numbers[1:3]

    def refuse(wrong: np.ndarray, place: int, problem: str) -> None:
        for row in np.flatnonzero(wrong)[:1]:
            raise table.fault(row, columns[place], problem.format(numbers[place, row], low[row]))

    for place, values in enumerate(numbers):
        least, kind = (1e-12, "a price above 0") if place < 4 else (0, "a volume")
        refuse((values < least) | (values > 1e18), place, f"{{:g}} is not {kind}")
    refuse(high < low, 1, "the high, {:.10g}, is below the low, {:.10g}")
    for place in (0, 3):  # A settlement may lie a little outside.
        far = (numbers[place] > 2 * high) | (2 * numbers[place] < low)
        refuse(far, place, "{:g} lies far outside the low and the high")
    # MetaTrader leaves the real volume 0 where it has only that of ticks.
    return np.vstack([numbers[:4], next((row for row in numbers[4:] if row.any()), 0 * low)])


def _times(table: Table, dates: str) -> np.ndarray:
    day, clock = _column(table, "date", DATES), table.find("time")
    times = np.array(read_times(table, day, None if clock == day else clock, dates), np.int64)
    order = np.argsort(times, kind="stable")
    for at in np.flatnonzero(np.diff(times[order]) == 0)[:1]:
        earlier = table.rows[order[at]].number
        raise table.fault(order[at + 1], day, f"its time is also that of row {earlier}")
    rising = np.diff(times) > 0  # Disorder is the sign of a date that was misread.
    for at in np.flatnonzero(rising != (2 * rising.sum() > len(rising)))[:1]:
        problem = "it is out of order; sort the rows by time, or check --trading.dates"
        raise table.fault(at + 1, day, problem)
    return times


def _with_names(table: Table) -> Table:
    header, rows = table.header, table.rows
    if not any(header):  # MetaTrader
        clock = ["time"] if ":" in "".join(rows[0].cells[1:2]) else []
        names = ["date", *clock, *PRICES, "volume"]
        if not len(names) - 1 <= len(header) <= len(names) + 2:
            raise UsageError(f"{table.path} has no header; name its columns: {', '.join(names)}")
        return table._replace(header=[*names, "", ""][: len(header)])
    below = [plain_name(row.cells[0]) for row in rows[:2]]
    if "date" in below or "datetime" in below:  # yfinance has three header rows.
        rows = rows[1 + (below[0] == "ticker") :]
        if not rows:
            raise UsageError(f"{table.path} holds no rows below its header")
        return table._replace(header=["date", *header[1:]], rows=rows)
    if not header[0] and table.find(*DATES) is None:  # A data frame's index.
        return table._replace(header=["date", *header[1:]])
    return table


def _column(table: Table, name: str, spellings: tuple[str, ...]) -> int:
    if (column := table.find(*spellings)) is None:
        names = ", ".join(filter(None, table.header))
        raise UsageError(f"{table.path} has no column for the {name}; it has: {names:.400}")
    return column
