"""The seeds of an evaluator, and what several of its scores add up to."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random
from statistics import mean, stdev

from elmjax.core import Outcome

CONFIDENCE = 0.95
WIN, FEWEST_TO_WIN = 4.0, 4  # A clear win is by so many standard errors, of so many scores.
STANDARD_ERROR = "standard_error"  # The descriptor of a fitness that is a mean of unequal scores.


def draw_seeds(run_seed: int, program: str, purpose: str, count: int) -> list[int]:
    """They follow from the program's text, so a score does not depend on when it is asked for."""
    return Random(f"{purpose} {run_seed} {program}").sample(range(2**31), count)


def average(outcomes: Sequence[Outcome]) -> Outcome:
    """The means of the fitness and of the descriptors; or the first failure, if there is one."""
    if failure := next((outcome for outcome in outcomes if outcome.fitness is None), None):
        return failure
    if len(scores := _scores(outcomes)) == 1:
        return outcomes[0]
    descriptors = {
        name: mean(o.descriptors[name] for o in outcomes if name in o.descriptors)
        for name in outcomes[0].descriptors
    }
    spread = {STANDARD_ERROR: _standard_error(scores)} if len(set(scores)) > 1 else {}
    return replace(outcomes[0], fitness=mean(scores), descriptors=descriptors | spread)


def is_clear(mean: Outcome, count: int, leads: Callable[[Outcome], bool]) -> bool:
    """Whether a mean of so many scores falls short of the lead, or takes it by a wide margin.

    A wrong leader misleads the search for long, so only a win must be sure.
    """
    assert mean.fitness is not None
    error = mean.descriptors.get(STANDARD_ERROR, 0.0)
    if count >= FEWEST_TO_WIN and leads(replace(mean, fitness=mean.fitness - WIN * error)):
        return True
    return not leads(mean)


def estimate(outcomes: Sequence[Outcome]) -> dict[str, float | None]:
    """The mean fitness of those that have one, with Student's confidence interval."""
    from scipy.special import stdtrit

    scores = _scores(outcomes)
    counts = {"seeds": len(outcomes), "failures": len(outcomes) - len(scores)}
    if len(scores) < 2:
        return {"fitness": None, "low": None, "high": None, **counts}
    half = float(stdtrit(len(scores) - 1, (1 + CONFIDENCE) / 2)) * _standard_error(scores)
    centre = mean(scores)
    return {"fitness": centre, "low": centre - half, "high": centre + half, **counts}


def _scores(outcomes: Sequence[Outcome]) -> list[float]:
    return [outcome.fitness for outcome in outcomes if outcome.fitness is not None]


def _standard_error(scores: Sequence[float]) -> float:
    return 2 * (
        stdev(score / 2 for score in scores) / math.sqrt(len(scores))
    )  # Halves never overflow.
