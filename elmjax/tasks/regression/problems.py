"""The named problems: that of Hemberg et al. 2024, and some of Nguyen's and Keijzer's."""

from collections.abc import Callable
from itertools import product
from random import Random
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, log, sin, sqrt

NGUYEN = ("+", "-", "*", "/", "sin", "cos", "exp", "log"), (1.0,)
KEIJZER = ("+", "-", "*", "/", "sqrt"), None


class Problem(NamedTuple):
    truth: Callable[..., np.ndarray]
    span: tuple[float, float]  # The range of each variable.
    points: int  # How many are drawn uniformly. With 0, every integer point in the range is used.
    functions: tuple[str, ...]
    constants: tuple[float, ...] | None  # None allows any number.

    def inputs(self, rng: Random) -> np.ndarray:
        """[points, variables]"""
        count, (low, high) = self.truth.__code__.co_argcount, self.span
        if not self.points:
            return np.array(list(product(range(int(low), int(high) + 1), repeat=count)), float)
        return np.reshape([rng.uniform(low, high) for _ in range(self.points * count)], (-1, count))


def _harmonic(x: np.ndarray) -> np.ndarray:
    return np.cumsum(1 / np.arange(1, x.max() + 1))[x.astype(int) - 1]


def _damped(x: np.ndarray) -> np.ndarray:
    return x**3 * exp(-x) * cos(x) * sin(x) * (sin(x) ** 2 * cos(x) - 1)


# At the usual shares, 36 points leave the customary 20 for the search, and 180 leave 100.
PROBLEMS = {
    "squares": Problem(lambda x, y: x**2 + y**2, (-5, 5), 0, ("+", "-", "*"), (0.0, 1.0)),
    "nguyen-1": Problem(lambda x: x**3 + x**2 + x, (-1, 1), 36, *NGUYEN),
    "nguyen-3": Problem(lambda x: x**5 + x**4 + x**3 + x**2 + x, (-1, 1), 36, *NGUYEN),
    "nguyen-5": Problem(lambda x: sin(x**2) * cos(x) - 1, (-1, 1), 36, *NGUYEN),
    "nguyen-7": Problem(lambda x: log(x + 1) + log(x**2 + 1), (0, 2), 36, *NGUYEN),
    "nguyen-8": Problem(lambda x: sqrt(x), (0, 4), 36, *NGUYEN),
    "nguyen-10": Problem(lambda x, y: 2 * sin(x) * cos(y), (-1, 1), 180, *NGUYEN),
    "keijzer-4": Problem(_damped, (0, 10), 360, *KEIJZER),
    "keijzer-6": Problem(_harmonic, (1, 120), 0, *KEIJZER),
    "keijzer-11": Problem(lambda x, y: x * y + sin((x - 1) * (y - 1)), (-3, 3), 36, *KEIJZER),
    "keijzer-14": Problem(lambda x, y: 8 / (2 + x**2 + y**2), (-3, 3), 36, *KEIJZER),
}
