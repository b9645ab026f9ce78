"""EvoTune's preference pairs, from the children of one prompt."""

from collections.abc import Sequence
from random import Random

from elmjax.core import Candidate


def preference_pairs(
    siblings: Sequence[Candidate], pairing: str, rng: Random
) -> list[tuple[Candidate, Candidate]]:
    """(chosen, rejected): the better half against the worse, and a valid one against each failure.

    Equal scores make no pair. With an odd number of valid siblings, the middle one is unused.
    """
    valid = [child for child in siblings if child.outcome.fitness is not None]
    valid.sort(key=lambda child: -child.sort_key[0])
    half = len(valid) // 2
    worse = valid[len(valid) - half :]
    if pairing == "random":
        rng.shuffle(worse)
    pairs = [(a, b) for a, b in zip(valid, worse, strict=False) if a.sort_key[0] > b.sort_key[0]]
    failures = [child for child in siblings if child.outcome.fitness is None and valid]
    return pairs + [(rng.choice(valid), failure) for failure in failures]
