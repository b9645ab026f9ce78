"""Numbers and their text. A table's cells may be written 1,234.5 or 1.234,5."""

import math
import re
from collections.abc import Sequence

GAPS = " '\u00a0\u2009\u202f\u2019"  # They part thousands in either style.
MARKS = ".,"


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}{GAPS}]\d{{3}})+)"
    number = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    return re.compile(rf"[-+\u2212]?[$€£]?{number}", re.A)


PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
PLAIN = {
    mark: str.maketrans({**dict.fromkeys(f"{GAPS}{MARKS}$€£"), mark: ".", "\u2212": "-"})
    for mark in MARKS
}


class Unreadable(ValueError):
    def __init__(self, column: int, row: int, problem: str) -> None:
        super().__init__(problem)
        self.column, self.row = column, row


def is_numeral(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in PATTERNS.values())


def read_numerals(columns: Sequence[Sequence[str]], separator: str) -> list[list[float]]:
    """A column such as 1,234 and 5,678 can be read two ways: it is read as the others are."""
    own = [_decimal_mark(index, cells) for index, cells in enumerate(columns)]
    shown = {mark for mark in own if mark}
    values = []
    for index, (cells, mark) in enumerate(zip(columns, own, strict=True)):
        mark = mark or (min(shown) if len(shown) == 1 else _guess(index, cells, separator))
        values.append([float(cell.translate(PLAIN[mark])) for cell in cells])
        for row, value in enumerate(values[-1]):
            if math.isinf(value):
                raise Unreadable(index, row, f"{cells[row]!r:.40} is too large")
    return values


def _decimal_mark(column: int, cells: Sequence[str]) -> str:
    """Empty if every cell can be read with either."""
    mark = ""
    for row, cell in enumerate(cells):
        if mark and PATTERNS[mark].fullmatch(cell):
            continue
        if not (fitting := [mark for mark in MARKS if PATTERNS[mark].fullmatch(cell)]):
            problem = f"{cell!r:.40} is not a number" if cell else "the cell is empty"
            raise Unreadable(column, row, problem)
        if mark:
            problem = f"{cell!r:.40} does not have the decimal {mark!r} of the cells above it"
            raise Unreadable(column, row, problem)
        mark = fitting[0] if len(fitting) == 1 else ""
    return mark


def _guess(column: int, cells: Sequence[str], separator: str) -> str:
    """Between semicolons a comma is decimal; and a point is, unless whole numbers stand by it."""
    commas, points = ([row for row, cell in enumerate(cells) if m in cell] for m in ",.")
    doubtful = points * (len(points) < len(cells)) if separator == ";" else commas
    for row in doubtful[:1]:
        problem = f"in {cells[row]!r} the mark may be decimal, or part the thousands"
        raise Unreadable(column, row, f"{problem}; save the file with plain numbers")
    return "," if commas else "."


def numeral(value: float) -> str:
    """The shortest text that gives the number back."""
    return repr(float(value) + 0.0).removesuffix(".0")
