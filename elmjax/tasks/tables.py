"""Reads a table from a CSV file, however a spreadsheet or an exporter saved it."""

import codecs
import csv
import gzip
import io
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from elmjax.core import UsageError
from elmjax.tasks.numerals import Unreadable, is_numeral, read_numerals

MAX_BYTES, MAX_COLUMNS = 64 << 20, 4096
FIRST_ROWS = 100  # The header is among these, and they decide the separator.
SEPARATORS = "\t;|, "  # The first that fits is taken, since a comma may be a decimal one.
MISSING = re.compile(r"#?n/a|nan|null|[-?]|#[a-z/0]+[!?]", re.I)  # No column is named so.


class Row(NamedTuple):
    number: int  # As a spreadsheet shows it.
    cells: list[str]


class Table(NamedTuple):
    path: Path
    separator: str
    header: list[str]  # Blank where a column has no name.
    rows: list[Row]  # Each is as wide as the header.

    def find(self, *names: str) -> int | None:
        """The column with the first of these names that any has, in any spelling."""
        spellings = list(map(plain_name, self.header))
        if exact := [n for n in names[:1] if self.header.count(n) == 1]:
            return self.header.index(exact[0])
        for name in map(plain_name, names):
            if spellings.count(name) > 1:
                raise UsageError(f"{self.path} has more than one column named {name!r}")
            if name in spellings:
                return spellings.index(name)
        return None

    def numbers(self, columns: Sequence[int]) -> list[list[float]]:
        """The values of each of these columns."""
        cells = [[row.cells[column] for row in self.rows] for column in columns]
        try:
            return read_numerals(cells, self.separator)
        except Unreadable as error:
            raise self.fault(error.row, columns[error.column], str(error)) from None

    def fault(self, row: int, column: int, problem: str) -> UsageError:
        name = f" ({self.header[column]:.60})" if self.header[column] else ""
        place = f"row {self.rows[row].number}, column {column + 1}{name}"
        return UsageError(f"{self.path}, {place}: {problem}")


def plain_name(name: str) -> str:
    """`Wind Speed (m/s)` as `wind_speed_m_s`."""
    letters = unicodedata.normalize("NFKD", name).casefold()
    return "_".join(re.findall(r"[^\W_]+", re.sub("[\u0300-\u036f]", "", letters)))


def read_table(path: Path, expected: Collection[str] = ()) -> Table:
    """`expected` holds names that the header may have, which tell it from a title."""
    text = _decode(path)
    if declared := re.match(r'"?sep=(.)"?[\r\n]', text, re.I):  # Excel hides this line.
        separator, text = declared[1], text[declared.end() :].removeprefix("\n")
    else:
        separator = next((s for s in SEPARATORS if _divides(s, text)), ",")
    rows = list(_rows(text, separator, path))
    if not rows:
        raise UsageError(f"{path} holds no rows")
    at = _find_header(rows[:FIRST_ROWS], set(map(plain_name, expected)))
    header, rows = ([], rows) if at is None else (rows[at].cells, rows[at + 1 :])
    header = (
        header[1:] if separator == " " and header[:1] == ["#"] else header
    )  # As numpy saves it.
    if not rows:
        raise UsageError(f"{path} holds no rows below its header")
    width = len(header) or _usual_width(rows[:FIRST_ROWS])
    for number, cells in rows:
        if len(cells) > width:
            raise UsageError(
                f"{path}, row {number}: it has {len(cells)} cells, and the table {width} columns"
            )
    if width * len(rows) > MAX_BYTES:
        raise UsageError(f"{path} is past the limit of {MAX_BYTES:,} cells")
    for _, cells in rows:
        cells += [""] * (width - len(cells))
    return Table(path, separator, header or [""] * width, rows)


def _decode(path: Path) -> str:
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', '') or error}") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is past the limit of {MAX_BYTES >> 20} MB for a table")
    encodings = ["utf-8-sig", "cp1252", "latin-1"]
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings = ["utf-32"]
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    for encoding in encodings:
        try:
            if "\0" not in (text := data.decode(encoding)):
                return text.rstrip("\x1a")
        except UnicodeError:
            continue
    raise UsageError(f"{path} is not text; save it as CSV, in UTF-8")


def _rows(text: str, separator: str, path: Path | None = None) -> Iterator[Row]:
    """Those that are not blank, without the empty cells at their ends."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    number = 0
    try:
        for number, written in enumerate(reader, 1):
            cells = [cell.strip() for cell in written]
            while cells and not cells[-1]:
                cells.pop()
            if len(cells) > MAX_COLUMNS:
                raise UsageError(
                    f"{path or 'the table'} is past the limit of {MAX_COLUMNS:,} columns"
                )
            if cells:
                yield Row(number, cells)
    except csv.Error as error:
        if path:
            raise UsageError(f"{path}, row {number + 1}: {error}; is a quote left open?") from None


def _divides(separator: str, text: str) -> bool:
    """Whether it parts most of the last rows that are looked at, which lie below any title."""
    last = list(islice(_rows(text[: 1 << 22], separator), FIRST_ROWS))[-5:]
    return 2 * sum(len(row.cells) > 1 for row in last) > len(last)


def _usual_width(rows: Sequence[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows[len(rows) // 2 :])
    return max(counts, key=lambda width: (counts[width], width))


def _find_header(rows: Sequence[Row], expected: set[str]) -> int | None:
    """The first row with an expected name; or else the first row of names that is no title."""
    width, names = _usual_width(rows), list[int]()
    for at, (_, cells) in enumerate(rows):
        if len(cells) < min(width, 2):
            continue
        if len(cells) >= width and expected.intersection(map(plain_name, cells)):
            return at
        if not any(map(_is_value, cells)):
            names.append(at)
        elif names and len(rows[names[-1]].cells) >= width:
            break  # The data have begun.
    if not (full := [at for at in names if len(rows[at].cells) >= width]):
        return next(iter(names[-1:]), None)  # The rows below will be found too wide.
    # A title may have a comma, or be parted from the header by a blank row.
    untitled = (a for a, b in pairwise(full) if width > 2 and rows[b][0] == rows[a][0] + 1)
    return next(untitled, full[-1])


def _is_value(cell: str) -> bool:
    return is_numeral(cell) or bool(MISSING.fullmatch(cell))
