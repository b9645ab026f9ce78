"""Numbers as text. A table's cells may be written 1,234.5 or 1.234,5."""

import re

GAPS = " '\u00a0\u2009\u202f\u2019"  # They separate thousands in either style.


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}{GAPS}]\d{{3}})+)"
    number = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    return re.compile(rf"[-+\u2212]?[$€£]?{number}(?:[{GAPS}]?[$€£])?", re.A)


# Both by decimal mark. pandas' own `thousands=` checks no grouping, and would read 1,5 as 15.
PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
TO_PYTHON = {
    mark: str.maketrans({**dict.fromkeys(f"{GAPS}.,$€£"), mark: ".", "\u2212": "-"})
    for mark in PATTERNS
}


def is_numeral(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in PATTERNS.values())


def numeral(value: float) -> str:
    """The shortest text that gives the number back."""
    return repr(float(value) + 0.0).removesuffix(".0")
