"""Reads a CSV file into a data frame. It imports pandas, so import it only to read a file."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, dropwhile, islice, pairwise
from pathlib import Path
from statistics import multimode
from typing import NamedTuple

import numpy as np
import pandas as pd

from elmjax.core import UsageError
from elmjax.tasks.numerals import PATTERNS, TO_PYTHON, is_numeral
from elmjax.tasks.text_files import read_text

MAX_BYTES, MAX_COLUMNS = 64 << 20, 4096
FIRST_ROWS = 100  # The header is among these, and they decide the separator.
SEPARATORS = "\t;|, "  # The earlier wins a tie, since a comma may be a decimal mark.
MISSING = re.compile(r"#?n/a|nan|null|[-?]|#[a-z/0]+[!?]", re.I)

Row = tuple[int, list[str]]  # Its number in a spreadsheet, and its cells.


class Table(NamedTuple):
    path: Path
    separator: str
    header: list[str]  # Blank where a column has no name.
    cells: pd.DataFrame  # Text. Columns count from 0; the index is a spreadsheet's row number.

    def find(self, *names: str) -> int | None:
        """The column with the first of these names that any has, in any spelling."""
        if self.header.count(names[0]) == 1:
            return self.header.index(names[0])
        spellings = list(map(snake_case, self.header))
        for name in map(snake_case, names):
            if spellings.count(name) > 1:
                raise UsageError(f"{self.path} has more than one column named {name!r}")
            if name in spellings:
                return spellings.index(name)
        return None

    def require(self, *names: str) -> int:
        """As `find`, but a missing column raises `UsageError`."""
        if (column := self.find(*names)) is None:
            known = ", ".join(filter(None, self.header))
            raise UsageError(f"{self.path} has no column {names[0]!r}; it has: {known:.400}")
        return column

    def refuse(self, wrong: pd.Series | np.ndarray, column: int, problem: str) -> None:
        """Raises `UsageError` for the column's first cell at which `wrong`, [rows], is true."""
        if wrong.any():
            row, cell = next(iter(self.cells[column][wrong].items()))
            name = f" ({self.header[column]:.60})" if self.header[column] else ""
            problem = f"{cell!r:.60} {problem}" if cell else "the cell is empty"
            raise UsageError(f"{self.path}, row {row}, column {column + 1}{name}: {problem}")

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """[columns, rows]. A column that can be read two ways is read as the others are."""
        texts = list(zip(columns, self.cells[list(columns)].to_numpy().T, strict=True))
        marks, values = [self._decimal_mark(*text) for text in texts], []
        shared = max(marks) if len({*marks} - {""}) == 1 else ""
        for (column, cells), mark in zip(texts, marks, strict=True):
            to_python = TO_PYTHON[mark or shared or self._usual_mark(column, cells)]
            # Python's own `float` rounds correctly, which pandas' parser does not.
            values.append([float(cell.translate(to_python)) for cell in cells])
            self.refuse(np.isinf(values[-1]), column, "is too large")
        return np.array(values)

    def _decimal_mark(self, column: int, cells: np.ndarray) -> str:
        """The mark of the first cell that fits only one. Blank if either fits every cell."""
        point, comma = (np.fromiter(map(PATTERNS[mark].fullmatch, cells), bool) for mark in ".,")
        self.refuse(~point & ~comma, column, "is not a number")
        mark, fits = (".", point) if point[(point != comma).argmax()] else (",", comma)
        self.refuse(~fits, column, f"does not have the decimal {mark!r} of the cells above it")
        return "" if (point == comma).all() else mark

    def _usual_mark(self, column: int, cells: np.ndarray) -> str:
        """For a column such as 1,234 or 1.234, about which no other cell tells."""
        points, commas, zeros = np.array([("." in c, "," in c, c[-1] == "0") for c in cells]).T
        points &= not points.all()  # Beside a bare 950, 1.050 is hardly a decimal padded with 0.
        doubtful = {";": points, ",": commas}.get(self.separator, commas | (points & zeros))
        problem = "has a mark that may be decimal, or separate thousands; save plain numbers"
        self.refuse(doubtful, column, problem)
        return "," if commas.any() else "."


def snake_case(name: str) -> str:
    """`Wind Speed (m/s)` as `wind_speed_m_s`."""
    letters = unicodedata.normalize("NFKD", name).casefold()
    return "_".join(re.findall(r"[^\W_]+", re.sub("[\u0300-\u036f]", "", letters)))


def read_table(path: Path, expected: Collection[str] = ()) -> Table:
    """Reads the cells below the header. `expected` holds names that tell it from a title."""
    text = read_text(path, MAX_BYTES)
    if declared := re.match(r'"?sep=([^"\r\n])"?(\r\n?|\n)', text, re.I):  # Excel hides this line.
        separator, text = declared[1], text[declared.end() :]
    else:
        separator = _separator(text[: 1 << 22])
    rows = _rows(text, separator, path)
    if not (first := list(islice(rows, FIRST_ROWS))):
        raise UsageError(f"{path} holds no rows")
    width = max(multimode(len(cells) for _, cells in first[len(first) // 2 :]))
    above, header = _header(first, width, set(map(snake_case, expected))) or (0, [""] * width)
    if separator == " " and header[0] == "#":  # As numpy saves it.
        header = header[1:]
    body: dict[int, list[str]] = {}
    for number, cells in dropwhile(lambda row: row[0] <= above, chain(first, rows)):
        if len(cells) > len(header):
            problem = f"it has {len(cells)} cells, and the table {len(header)} columns"
            raise UsageError(f"{path}, row {number}: {problem}")
        if len(body) * len(header) >= MAX_BYTES:
            raise UsageError(f"{path} is past the limit of {MAX_BYTES:,} cells")
        body[number] = cells
    if not body:
        raise UsageError(f"{path} holds no rows below its header")
    grid = [cells + [""] * (len(header) - len(cells)) for cells in body.values()]
    return Table(path, separator, header, pd.DataFrame(grid, list(body), dtype=object))


def _rows(text: str, separator: str, path: Path | None = None) -> Iterator[Row]:
    """The rows that are not blank, less trailing empty cells. With no `path`, errors end them."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    number = line = 0
    try:
        for written in reader:
            if reader.line_num > line + 1 and _spans_rows(written, separator):
                raise csv.Error("a quoted cell takes in the rows below it; is a quote left open?")
            cells, number, line = [cell.strip() for cell in written], number + 1, reader.line_num
            while cells and not cells[-1]:
                cells.pop()
            if len(cells) > MAX_COLUMNS:
                raise csv.Error(f"it is past the limit of {MAX_COLUMNS:,} columns")
            if cells:
                yield number, cells
    except csv.Error as error:
        if path:
            raise UsageError(f"{path}, row {number + 1}: {error}") from None


def _spans_rows(cells: list[str], separator: str) -> bool:
    """Whether a record of several lines is rather several rows, joined by a stray quote."""
    lines = (line.split(separator) for line in separator.join(cells).splitlines())
    return sum(len(row) >= len(cells) and sum(map(is_numeral, row)) > 1 for row in lines) > 1


def _separator(text: str) -> str:
    """The one that finds two numbers, as every table has, in each of five rows below any title."""
    text = re.sub(r"[\r\n]{2,}", "\n", text)  # Or each separator would walk every blank line.
    last = (list(islice(_rows(text, s), FIRST_ROWS))[-5:] for s in SEPARATORS)
    found = [sum(min(2, _count_values(row)) for row in rows) for rows in last]
    return SEPARATORS[found.index(max(found))] if any(found) else ","


def _header(rows: list[Row], width: int, expected: set[str]) -> Row | None:
    """The first row with an expected name; or else the first row of names that is no title."""
    names, full = list[Row](), [row for row in rows if len(row[1]) >= width]
    for row in full:
        if expected.intersection(map(snake_case, row[1])):
            return row
        if not _count_values(row):
            names.append(row)
        elif names:
            break  # The data have begun.
    if names:  # A title may have commas, or be set off from the header by a blank row.
        return next((a for a, b in pairwise(names) if width > 2 and b[0] == a[0] + 1), names[-1])
    if len(full) > 1 and _count_values(full[0]) < _count_values(full[1]):
        return full[0]  # A column is named by a number, such as a year.
    return next((row for row in reversed(rows) if row[1][1:] and not _count_values(row)), None)


def _count_values(row: Row) -> int:
    return sum(is_numeral(cell) or bool(MISSING.fullmatch(cell)) for cell in row[1])
