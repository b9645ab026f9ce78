"""Reads bin-packing instances in the format of Beasley's OR-Library (binpack1.txt and the rest).

The number of instances; then for each its name, a line `capacity items best`, and the items.
"""

import re
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from elmjax.core import UsageError
from elmjax.tasks.heuristics.settings import MAX_ITEMS
from elmjax.tasks.text_files import read_text

MAX_BYTES = 20 * MAX_ITEMS
NUMBER = re.compile(r"[0-9]{1,9}(\.[0-9]{0,6})?")


class Instance(NamedTuple):
    capacity: int
    items: list[int]


def read_instances(path: Path) -> list[Instance]:
    """Sizes with decimals are counted in their smallest unit, so that sums are exact."""
    lines, instances, total = _Lines(path), list[Instance](), 0
    (count,) = lines.numbers("the number of instances", most=1)
    for _ in range(lines.whole(count)):
        name = " ".join(lines.words("an instance's name"))[:40]
        capacity, *rest = lines.numbers(f"the capacity of {name!r}", most=3)
        if not rest:
            raise lines.error("expected the capacity and the number of items")
        wanted, items = lines.whole(rest[0]), list[Decimal]()
        if (total := total + wanted) > MAX_ITEMS:
            raise lines.error(f"past the limit of {MAX_ITEMS:,} items")
        while len(items) < wanted:
            sizes = lines.numbers(f"item {len(items) + 1} of {name!r}", most=wanted - len(items))
            if not all(0 < size <= capacity for size in sizes):
                raise lines.error(f"an item must be above 0 and at most the capacity, {capacity}")
            items += sizes
        unit = next(10**n for n in range(7) if not any(x * 10**n % 1 for x in {capacity, *items}))
        instances.append(Instance(int(capacity * unit), [int(size * unit) for size in items]))
    if lines.advance():
        raise lines.error(f"the file goes on after the {count} instances that it declares")
    return instances


class _Lines:
    """The lines that are not blank."""

    def __init__(self, path: Path) -> None:
        self._path, self._number = path, 1
        self._rest = enumerate(read_text(path, MAX_BYTES).splitlines(), 1)

    def advance(self) -> list[str]:
        for number, line in self._rest:
            if words := line.split():
                self._number = number
                return words
        return []

    def words(self, what: str) -> list[str]:
        if not (words := self.advance()):
            raise self.error(f"the file ends before {what}")
        return words

    def numbers(self, what: str, most: int) -> list[Decimal]:
        words = self.words(what)
        if len(words) > most or not all(map(NUMBER.fullmatch, words)):
            raise self.error(f"expected {what}, not {' '.join(words)[:40]!r}")
        return list(map(Decimal, words))

    def whole(self, count: Decimal) -> int:
        if count < 1 or count % 1:
            raise self.error(f"a count must be a whole number above 0, not {count}")
        return int(count)

    def error(self, message: str) -> UsageError:
        return UsageError(f"{self._path}, line {self._number}: {message} (OR-Library format)")
