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
    columns = [_column(table, name, spellings) for name, spellings in PRICES.items()]
    volumes = [column for name in VOLUMES if (column := table.find(name)) is not None]
    volumes = [column for column in volumes if any(row.cells[column] for row in table.rows)]
    numbers = np.array(table.numbers(columns + volumes))
    # MetaTrader leaves the real volume 0 where it has only that of ticks.
    volume = next((row for row in numbers[4:] if row.any()), np.zeros(len(table.rows)))
    for place, column in enumerate(columns + volumes):
        least = 1e-12 if place < 4 else 0
        for row in np.flatnonzero((numbers[place] < least) | (numbers[place] > 1e18))[:1]:
            kind = "a price above 0" if place < 4 else "a volume"
            raise table.fault(row, column, f"{numbers[place, row]:g} is not {kind}")
    for row in np.flatnonzero(numbers[1] < numbers[2])[:1]:
        high, low = (table.rows[row].cells[column] for column in columns[1:3])
        raise table.fault(row, columns[1], f"the high, {high}, is below the low, {low}")

    day, clock = _column(table, "date", DATES), table.find("time")
    times = np.array(read_times(table, day, None if clock == day else clock, dates), np.int64)
    order = np.argsort(times, kind="stable")
    for at in np.flatnonzero(np.diff(times[order]) == 0)[:1]:
        earlier = table.rows[order[at]].number
        raise table.fault(order[at + 1], day, f"its time is also that of row {earlier}")
    return Bars(times[order], np.ascontiguousarray(np.vstack([numbers[:4], volume])[:, order]))


def _with_names(table: Table) -> Table:
    header, rows = table.header, table.rows
    if not any(header):  # MetaTrader 4
        clock = ["time"] if ":" in "".join(rows[0].cells[1:2]) else []
        names = ["date", *clock, *PRICES, "volume"]
        if len(header) not in (len(names) - 1, len(names)):
            raise UsageError(f"{table.path} has no header; name its columns: {', '.join(names)}")
        return table._replace(header=names[: len(header)])
    if (
        plain_name(rows[0].cells[0]) == "ticker" and len(rows) > 2
    ):  # yfinance has three header rows.
        rows = rows[2:] if plain_name(rows[1].cells[0]) in DATES else rows[1:]
        return table._replace(header=["date", *header[1:]], rows=rows)
    if not header[0] and table.find(*DATES) is None:  # A data frame's index.
        return table._replace(header=["date", *header[1:]])
    return table


def _column(table: Table, name: str, spellings: tuple[str, ...]) -> int:
    if (column := table.find(*spellings)) is None:
        names = ", ".join(filter(None, table.header))
        raise UsageError(f"{table.path} has no column for the {name}; it has: {names:.400}")
    return column
