"""From a table's dates and times to seconds since 1970. One with no zone is taken as UTC."""

import re
import warnings
from datetime import UTC, datetime

from dateutil import parser

from elmjax.tasks.tables import Table

DATE = re.compile(r"(\d{1,4})([-./])(\d{1,2})\2(\d{1,4})(?!\d),?(.*)", re.A | re.S)
COUNT = re.compile(r"\d{5}(?:[.,]\d+)?|-?\d{9,10}(?:\.\d+)?|\d{11,13}", re.A)
SPREADSHEET_1970 = 25_569  # Spreadsheets count days from the end of 1899.


def read_times(table: Table, column: int, clock: int | None, order: str) -> list[int]:
    """`clock` is a column for the time of day, if there is one."""
    cells = [row.cells[column] for row in table.rows]
    day_first = order == "day-first" or (order == "auto" and _is_day_first(table, column, cells))
    times = []
    for row, cell in enumerate(cells):
        text = cell if clock is None else f"{cell} {table.rows[row].cells[clock]}".strip()
        try:
            times.append(_seconds(text, day_first))
        except (ValueError, OverflowError):
            problem = f"{text!r:.60} is not a date" if text else "the cell is empty"
            raise table.fault(row, column, problem) from None
    return times


def _is_day_first(table: Table, column: int, cells: list[str]) -> bool:
    """The first date with a number over 12 decides."""
    doubtful = None
    for row, cell in enumerate(cells):
        if (date := DATE.match(cell)) and len(date[1]) <= 2:
            first, second = int(date[1]), int(date[3])
            if (first > 12) != (second > 12):
                return first > 12
            doubtful = row if doubtful is None and first != second else doubtful
    if doubtful is not None:
        problem = f"{cells[doubtful]!r:.60} may begin with the day or with the month"
        raise table.fault(doubtful, column, f"{problem}; say which with --trading.dates")
    return False


def _seconds(text: str, day_first: bool) -> int:
    if COUNT.fullmatch(text):
        count = float(text.replace(",", "."))
        if re.match(r"\d{5}(?!\d)", text):
            return round((count - SPREADSHEET_1970) * 86_400)
        return round(count / 1000 if text.isdecimal() and len(text) > 10 else count)
    if date := DATE.fullmatch(text):
        a, b, c = (int(date[n]) for n in (1, 3, 4))
        year, month, day = (a, b, c) if len(date[1]) > 2 else (c, b, a) if day_first else (c, a, b)
        year += 0 if year > 99 else 2000 if year < 69 else 1900
        text = f"{datetime(year, month, day).date()}{date[5]}"
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _in_words(text)
    return round((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())


def _in_words(text: str) -> datetime:
    """Such as `Jan 4, 1999 9:30 AM`. dateutil would fill in a missing part, and guess an order."""
    if len(text) > 100 or not re.search(r"[A-Za-z]{3}|^\d{4}-", text):
        raise ValueError(text)
    text = re.sub(r"(?<=GMT)(?=[-+])", " ", text).replace("GMT ", "")  # It would flip the sign.
    with warnings.catch_warnings(action="ignore"):
        one, other = (parser.parse(text, default=datetime(n + 1900, n, n)) for n in (1, 3))
    if one != other:
        raise ValueError(text)
    return one
