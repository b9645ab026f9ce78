"""From a table's dates and times to seconds since 1970. One with no zone is taken as UTC."""

import math
import re
import warnings
from datetime import UTC, date, datetime

from dateutil import parser

from elmjax.tasks.tables import Table

WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +", re.I)
DATE = re.compile(r"(\d{1,4})([-./])(\d{1,2})\2(\d{1,4})(?!\d),?(.*)", re.A | re.S)
COMPACT = re.compile(r"((?:19|20)\d{6})((?:\d\d){1,3})", re.A)
SERIAL = re.compile(r"(\d{5}(?:[.,]\d+)?)(?: (0(?:[.,]\d+)?))?", re.A)
UNIX = re.compile(r"(-?\d{9,10}(?:\.\d+)?)|\d{11,13}", re.A)
SPREADSHEET_1970 = 25_569  # Spreadsheets count days from the end of 1899.
PLACES = {"day-first": (4, 3, 1), "month-first": (4, 1, 3), "year-first": (1, 3, 4)}
ZONES = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2}


def read_times(table: Table, column: int, clock: int | None, order: str) -> list[int]:
    """`clock` is a column for the time of day, if there is one."""
    cells = [WEEKDAY.sub("", row.cells[column]) for row in table.rows]
    order = _find_order(table, column, cells) if order == "auto" else order
    times = []
    for row, cell in enumerate(cells):
        text = cell if clock is None else f"{cell} {table.rows[row].cells[clock]}".strip()
        try:
            times.append(_seconds(text, order))
        except (ValueError, ArithmeticError, Warning):
            problem = f"{text!r:.60} is not a date" if text else "the cell is empty"
            raise table.fault(row, column, problem) from None
    return times


def _find_order(table: Table, column: int, cells: list[str]) -> str:
    """The first date with a number over 12 decides; but 15-01-02 may also begin with its year."""
    dates = [(row, d) for row, c in enumerate(cells) if (d := DATE.match(c)) and len(d[1]) <= 2]

    def span(order: str) -> float:
        try:
            days = [_day(found, order).toordinal() for _, found in dates]
        except ValueError:
            return math.inf
        return max(days, default=0) - min(days, default=0)

    if span("year-first") < min(span("day-first"), span("month-first")):
        return "year-first"
    for _, found in dates:
        if (int(found[1]) > 12) != (int(found[3]) > 12):
            return "day-first" if int(found[1]) > 12 else "month-first"
    for row, found in dates:
        if int(found[1]) != int(found[3]):
            problem = f"{cells[row]!r:.60} may begin with the day or with the month"
            raise table.fault(row, column, f"{problem}; say which with --trading.dates")
    return "day-first"


def _day(found: re.Match[str], order: str) -> date:
    year, month, day = map(int, found.group(*PLACES["year-first" if len(found[1]) > 2 else order]))
    return date(year + (0 if year > 99 else 2000 if year < 50 else 1900), month, day)


def _seconds(text: str, order: str) -> int:
    if found := SERIAL.fullmatch(text):
        days = sum(float(part.replace(",", ".")) for part in found.groups("0"))
        return round((days - SPREADSHEET_1970) * 86_400)
    if found := COMPACT.fullmatch(text):
        text = f"{found[1]}T{found[2]}"
    elif found := UNIX.fullmatch(text):
        return round(float(text) / (1 if found[1] else 1000))
    elif found := DATE.fullmatch(text):
        text = f"{_day(found, order)}{found[5]}"
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _in_words(text)
    return round((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())


def _in_words(text: str) -> datetime:
    """Such as `Jan 4, 1999 9:30 AM`. dateutil would fill in a missing part, and guess an order."""
    if len(text) > 100 or not re.search(r"[A-Za-z]{3}|^\d{4}-", text):
        raise ValueError(text)
    text = re.sub(r"(GMT|UTC)(?=[-+])", "", text)  # It would flip the sign.
    zones = {name: 3600 * hours for name, hours in ZONES.items()}
    with warnings.catch_warnings(action="error"):  # Of a zone that it does not know.
        one, other = (
            parser.parse(text, default=datetime(n + 1900, n, n), tzinfos=zones) for n in (1, 3)
        )
    if one != other:
        raise ValueError(text)
    return one
