"""EvoTune's preference pairs, from the replies to one prompt."""

from collections.abc import Sequence
from random import Random

from elmjax.core import Candidate


def preference_pairs(
    replies: Sequence[Candidate], pairing: str, rng: Random
) -> list[tuple[Candidate, Candidate]]:
    """(winner, loser): the better half against the worse, and a valid reply against each failure.

    Equal scores make no pair. With an odd number of valid replies, the middle one sits out.
    """
    valid = [reply for reply in replies if reply.outcome.fitness is not None]
    valid.sort(key=lambda reply: -reply.merit[0])
    half = len(valid) // 2
    worse = valid[len(valid) - half :]
    if pairing == "random":
        rng.shuffle(worse)
    pairs = [(a, b) for a, b in zip(valid, worse, strict=False) if a.merit[0] > b.merit[0]]
    failures = [reply for reply in replies if reply.outcome.fitness is None and valid]
    return pairs + [(rng.choice(valid), failure) for failure in failures]
