"""From an evaluator's metrics to a fitness. Both the sandbox and the host use it."""

import math
from collections.abc import Collection, Mapping

SCORE = "combined_score"


def fitness_of(numbers: Mapping[str, float], unscored: Collection[str] = ()) -> float:
    """`combined_score`, else the mean of the other scored metrics. NaN if there is none."""
    if SCORE in numbers:
        return numbers[SCORE]
    scores = [value for name, value in numbers.items() if name not in unscored]
    scores = scores or list(numbers.values())
    mean = sum(scores) / len(scores) if scores else math.nan
    return sum(score / len(scores) for score in scores) if math.isinf(mean) else mean
