"""The two functions, their bugs, and their test cases."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple


class Problem(NamedTuple):
    function: str
    program: str
    bugs: tuple[tuple[str, str], ...]  # Each is (right, wrong), and replaces the last occurrence.
    cases: tuple[tuple[int, ...], ...]
    truth: Callable[..., int]

    @property
    def seeds(self) -> dict[str, str]:
        """By name, the program with each number of bugs; the most first."""
        seeds, program = {"bugs-0": self.program}, self.program
        for count, (right, wrong) in enumerate(self.bugs, 1):
            before, _, after = program.rpartition(right)
            seeds[f"bugs-{count}"] = program = before + wrong + after
        return dict(reversed(seeds.items()))


PARITY = Problem(
    "parity",
    '''\
def parity(b1, b2, b3, b4):
    """The parity of four bits: 0 if an even number of them are set, and 1 if an odd number."""
    total = sum([b1, b2, b3, b4])
    return total % 2
''',
    (("b1", "c1"), ("b2", "c2"), ("b3", "c3"), ("b4", "c4"), ("% 2", "% 3")),
    tuple(product((0, 1), repeat=4)),
    lambda *bits: bits.count(1) & 1,
)
QUADRATIC = Problem(
    "quadratic",
    '''\
def quadratic(a, b, c, x):
    """The value at x of the quadratic polynomial with the coefficients a, b and c."""
    return a * pow(x, 2) + b * x + c
''',
    (("+ b", "- b"), ("+ c", "- c")),
    tuple(product((-2, 3), (-5, 7), (-4, 11), (-3, 0, 5))),
    lambda a, b, c, x: (a * x + b) * x + c,
)
PROBLEMS = {problem.function: problem for problem in (PARITY, QUADRATIC)}
