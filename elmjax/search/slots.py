"""Divides a batch into slots of equal size, and gives each to one operator.

A slot of the tuner has one parent, and its trials are drawn here. The other slots get their parents
from the loop, child by child.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from random import Random
from typing import NamedTuple

from elmjax.core import CONSTANTS, Candidate, Mutator, Proposal, Request
from elmjax.search.bandit import Bandit
from elmjax.search.population import BasePopulation
from elmjax.trials import Race, Trials, Tuner


class Operators(NamedTuple):
    """What fills the slots."""

    mutators: Mapping[str, Mutator]  # By name, but for the tuner.
    tuner: Tuner | None
    race: Race | None  # The task's, if it can score trials with no text.
    bandit: Bandit
    size: int  # Of a slot.
    tournament: int  # Half of the tuner's parents are the fittest of so many.
    fresh: float  # The share of the tuner's parents that are edits of the last batch.
    aiming: Collection[str] = ()  # The mutators whose requests have aims.


class Slot(NamedTuple):
    """The last three fields are for a slot of the tuner, which makes vectors or else texts."""

    ids: range
    operator: str
    request: Request | None = None
    trials: Trials | None = None
    proposals: Sequence[Proposal] = ()

    def within(self, ids: range) -> "Slot":
        """The part of a slot of vectors that has these ids."""
        assert self.trials
        rows = slice(max(ids.start - self.ids.start, 0), max(ids.stop - self.ids.start, 0))
        trials = self.trials._replace(vectors=self.trials.vectors[rows])
        return self._replace(ids=self.ids[rows], trials=trials)


def plan_slots(
    batch: range,
    operators: Operators,
    population: BasePopulation,
    edits: list[Candidate],
    rng_of: Callable[[int], Random],
) -> list[Slot]:
    """`edits` are the last batch's. A slot with nothing to tune goes to another operator.

    It keeps its request, so that the slots which have one line up with the tuner's last `ask`.
    """
    bandit, tuner = operators.bandit, operators.tuner
    spans = [batch[at : at + operators.size] for at in range(0, len(batch), operators.size)]
    slots = list(map(Slot, spans, bandit.choose(list(map(len, spans)))))
    tuned = [index for index, slot in enumerate(slots) if slot.operator == CONSTANTS]
    if not (tuner and tuned):
        return slots
    ids = [spans[index].start for index in tuned]
    requests, idle = list(_requests(ids, operators, population, edits, rng_of)), []
    made = tuner.ask(requests, [len(spans[index]) for index in tuned], population.members)
    for index, request, trials in zip(tuned, requests, made, strict=True):
        slot = slots[index] = slots[index]._replace(request=request)
        if isinstance(trials, Trials):
            slots[index] = slot._replace(trials=trials)
        elif trials or not operators.mutators:
            slots[index] = slot._replace(proposals=trials or tuner([request] * len(slot.ids)))
        else:
            idle.append(index)
    others = bandit.choose([len(spans[index]) for index in idle], without=CONSTANTS)
    for index, name in zip(idle, others, strict=True):
        slots[index] = slots[index]._replace(operator=name)
    return slots


def _requests(
    ids: list[int],
    operators: Operators,
    population: BasePopulation,
    edits: list[Candidate],
    rng_of: Callable[[int], Random],
) -> Iterator[Request]:
    for id in ids:
        rng = rng_of(id)
        if edits and rng.random() < operators.fresh:
            parent = edits.pop(rng.randrange(len(edits)))
        else:
            size = rng.choice((1, operators.tournament))
            draws = (population.sample(rng, id) for _ in range(size))
            # A population may give no parent, for an operator that writes a program from nothing.
            rivals = [(drawn or [rng.choice(population.members)])[0] for drawn in draws]
            parent = max(rivals, key=lambda rival: rival.sort_key)
        yield Request((parent,), rng.getrandbits(64))
