"""The prompt of the `steer` operator: a parent, how it did, and the change that is wanted.

    <NOW> height=7 width=7 mass=3 fitness=2 ...the parent... <AIM> height+4 width+0 mass-3 <DFF>

Each number counts steps of a fixed size, so that a small model needs no arithmetic, and each word
is one token. The aim comes last, so that siblings with different aims share all that precedes it.
"""

import re
from bisect import bisect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from elmjax.core import Outcome, UsageError

LEVELS = 24  # Of a descriptor, between its bounds.
STEPS, FARTHEST = 48, 16  # A change counts in 48ths of that range, and up to so many.
WORD = r" ?\S+"  # The tokens of a task's notation.
HEADER_WORD = r" \w+[=+-]\d+(?= )"  # Those of the outcome and the aim, beside a program's text.


@dataclass(frozen=True)
class SteerFormat:
    """What a model was trained to read and write. Its config.json keeps this."""

    edits: Literal["notation", "diff"]
    bounds: dict[str, tuple[float, float]]
    fitness_edges: tuple[float, ...]  # They divide the training's parents into equal classes.
    task: dict[str, Any]  # The settings under which `elmjax.steer` scores a parent.

    @classmethod
    def of(cls, notes: Mapping[str, Any]) -> "SteerFormat":
        if "steer" not in notes:
            raise UsageError(
                "this model has not learned to steer; `elmjax train steer` makes one that has, "
                "and its folder is then the --model"
            )
        try:
            return msgspec.convert(notes["steer"], cls)
        except msgspec.ValidationError as error:
            raise UsageError(f"the model's config.json has a bad `steer`: {error}") from None

    def aim(self, outcome: Outcome, wanted: Mapping[str, float]) -> str:
        """The words for the change to these descriptors. One that is left out is to stay."""
        words = []
        for name, word, value, low, high in self._axes(outcome):
            steps = STEPS * (wanted.get(name, value) - value) / (high - low)
            words.append(f"{word}{round(min(max(steps, -FARTHEST), FARTHEST)):+}")
        return " ".join(words)

    def prompt(self, parent: str, outcome: Outcome, aim: str) -> str:
        now = "".join(
            f" {word}={round(LEVELS * min(max((value - low) / (high - low), 0), 1))}"
            for _, word, value, low, high in self._axes(outcome)
        )
        rank = 0 if outcome.fitness is None else bisect(self.fitness_edges, outcome.fitness)
        shown = parent if self.edits == "notation" else f" \n{parent}"
        return f"<NOW>{now} fitness={rank}{shown} <AIM> {aim} <DFF>"

    def _axes(self, outcome: Outcome) -> Iterator[tuple[str, str, float, float, float]]:
        """Each descriptor's name, that as one word, its value, and its bounds."""
        for name, bounds in self.bounds.items():
            if name not in outcome.descriptors:
                raise UsageError(
                    f"the model steers by {', '.join(self.bounds)}, and the program has no {name}; "
                    "train one for this task with `elmjax train steer`"
                )
            yield name, re.sub(r"\W", "_", name), outcome.descriptors[name], *bounds
