"""Degradation chains: from a fit program, edits that each make it worse. Read backwards, a chain
shows improving edits of known displacement.
"""

from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple, Protocol

import numpy as np

from elmjax.core import UsageError
from elmjax.train.displacement import displacement
from elmjax.train.settings import ChainSettings

LOOKBACKS = (1, 2, 4)
BATCH = 256  # Chains. Their traces are all that is held.
CLIMBS, TRIES = 150, 12  # Edits tried on the way to a start, and for each link.


class Behaviour(Protocol):
    """What a program does on the data that a model may learn from."""

    @property
    def fitness(self) -> float: ...

    @property
    def feedback(self) -> str:
        """A summary for a prompt."""

    @property
    def trace(self) -> np.ndarray:
        """[steps, ...]: its action at each step, on inputs that all programs share."""


class ChainTask(Protocol):
    """A task that can make, edit and observe its own programs."""

    def observe(self, programs: Sequence[str], /) -> Sequence[Behaviour | None]:
        """Each program's behaviour, or None if it fails."""

    def random_program(self, rng: Random, /) -> str: ...

    def edit(self, program: str, donor: str, rng: Random, /) -> tuple[str, str]:
        """Make a random edit, which may borrow from the donor. Returns its kind and the child."""


class Link(NamedTuple):
    program: str
    fitness: float
    feedback: str
    back: dict[int, float]  # The displacement to the link that lies so many edits before.


Chain = list[Link]
Point = tuple[str, Behaviour]


def degrade(task: ChainTask, settings: ChainSettings, seed: int) -> Iterator[Chain]:
    """`settings.count` chains of two links or more. No two have one start."""
    rng, starts, empty_rounds = Random(f"chains {seed}"), set[str](), 0
    while len(starts) < settings.count:
        wanted = settings.count - len(starts)
        lines = [[point] for point in _hill_climb(task, min(BATCH, 2 * wanted + 30), settings, rng)]
        _worsen(task, lines, settings, rng)
        before = len(starts)
        for line in lines:
            if line[1:] and line[0][0] not in starts and len(starts) < settings.count:
                starts.add(line[0][0])
                yield [_link(line, at) for at in range(len(line))]
        if (empty_rounds := empty_rounds + 1 if len(starts) == before else 0) == 3:
            raise UsageError(
                f"only {len(starts)} programs reached chains.start_fitness of "
                f"{settings.start_fitness} and could be made worse; lower it"
            )


def _hill_climb(task: ChainTask, count: int, settings: ChainSettings, rng: Random) -> list[Point]:
    """Random programs, edited for the better until they are fit enough."""
    programs = [task.random_program(rng) for _ in range(count)]
    observed = zip(programs, task.observe(programs), strict=True)
    points = [(program, behaviour) for program, behaviour in observed if behaviour]
    for _ in range(CLIMBS):
        low = [at for at, point in enumerate(points) if point[1].fitness <= settings.start_fitness]
        for at, point in _edits(task, points, low, rng):
            if point[1].fitness > points[at][1].fitness:
                points[at] = point
    return [point for point in points if point[1].fitness > settings.start_fitness]


def _worsen(
    task: ChainTask, lines: list[list[Point]], settings: ChainSettings, rng: Random
) -> None:
    failures = [0] * len(lines)
    while active := [
        at for at, n in enumerate(failures) if n < TRIES and len(lines[at]) <= settings.edits
    ]:
        for at in active:
            failures[at] += 1
        for at, (program, behaviour) in _edits(task, [line[-1] for line in lines], active, rng):
            last = lines[at][-1][1]
            is_worse = behaviour.fitness < last.fitness
            if is_worse and displacement(last.trace, behaviour.trace) >= settings.least:
                lines[at].append((program, behaviour))
                failures[at] = 0


def _edits(
    task: ChainTask, points: Sequence[Point], chosen: Sequence[int], rng: Random
) -> list[tuple[int, Point]]:
    programs = [task.edit(points[at][0], rng.choice(points)[0], rng)[1] for at in chosen]
    tried = zip(chosen, programs, task.observe(programs), strict=True)
    return [(at, (program, behaviour)) for at, program, behaviour in tried if behaviour]


def _link(line: Sequence[Point], at: int) -> Link:
    program, behaviour = line[at]
    back = {n: displacement(behaviour.trace, line[at - n][1].trace) for n in LOOKBACKS if n <= at}
    return Link(program, behaviour.fitness, behaviour.feedback, back)
