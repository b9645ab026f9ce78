"""A weighted mixture of operators is itself an operator."""

import threading
from collections.abc import Sequence
from random import Random

from elmjax.core import Mutator, Proposal, Request


def mixture(parts: Sequence[tuple[float, Mutator]]) -> Mutator:
    """Each child goes to one part, drawn by weight. Each part gets its share as one batch."""
    if len(parts) == 1:
        return parts[0][1]
    weights = [weight for weight, _ in parts]

    def mutate(requests: Sequence[Request]) -> list[Proposal]:
        # Seeded apart from the part's own draws, which would otherwise follow from this choice.
        chosen = [
            Random(f"mixture {r.seed}").choices(range(len(parts)), weights)[0] for r in requests
        ]
        answers = [
            iter(part([r for r, choice in zip(requests, chosen, strict=True) if choice == number]))
            for number, (_, part) in enumerate(parts)
        ]
        return [next(answers[choice]) for choice in chosen]

    return mutate


def one_at_a_time(mutate: Mutator) -> Mutator:
    """The same operator, for several threads."""
    lock = threading.Lock()

    def locked(requests: Sequence[Request]) -> Sequence[Proposal]:
        if not requests:
            return []
        with lock:
            return mutate(requests)

    return locked
