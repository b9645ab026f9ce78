"""What no population takes."""

import math

from elmjax.core import Outcome, Status


def finite(outcome: Outcome) -> Outcome:
    """The outcome itself, or a failure if one of its numbers is not finite."""
    if outcome.fitness is None:
        return outcome
    if all(map(math.isfinite, [outcome.fitness, *outcome.descriptors.values()])):
        return outcome
    return Outcome(Status.INVALID, detail="its fitness or a descriptor is not finite")
