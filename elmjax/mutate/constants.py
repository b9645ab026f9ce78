"""The `constants` operator: it keeps a program's text, and tries other numbers in it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from random import Random
from typing import TYPE_CHECKING, Any

import numpy as np

from elmjax.core import CONSTANTS, Candidate, Proposal, Request, Task
from elmjax.mutate import literals
from elmjax.mutate.edits import UNCHANGED, bad_edit, propose
from elmjax.mutate.hunks import line_by_line_diff
from elmjax.mutate.lexed_literals import LexedLiterals
from elmjax.mutate.settings import ConstantsSettings
from elmjax.mutate.steps import random_steps
from elmjax.trials import (
    ExpandsNumbers,
    Feedback,
    FitsNumbers,
    KnowsNumbers,
    RacesTrials,
    Space,
    Template,
    Trials,
)

if TYPE_CHECKING:
    from elmjax.mutate.cma_mae import Emitter

NOTHING_TO_TUNE = "it has no number to tune"


class Constants:
    """A `trials.Tuner`. `floor` is the fitness that an empty niche is taken to have.

    `suffix` is that of programs which are not Python alone, or else None.
    """

    def __init__(
        self, task: Task, settings: ConstantsSettings, floor: float, suffix: str | None = None
    ) -> None:
        self._literals: Any = literals if suffix is None else LexedLiterals(suffix)
        self._settings, self._floor = settings, floor
        self.learns = settings.optimiser == "cma-mae"
        self._expands = task if isinstance(task, ExpandsNumbers) else None
        self._fits = task if isinstance(task, FitsNumbers) else None
        self._knows = task if isinstance(task, KnowsNumbers) else None
        self._races = isinstance(task, RacesTrials)
        # The pieces and the numbers of the members, by their programs.
        self._members: dict[str, tuple[tuple[str, ...], np.ndarray]] = {}
        self._emitters: dict[int, Emitter] = {}  # By the place of the request that each serves.
        self._thresholds: dict[str, float] = {}

    def __call__(self, requests: Sequence[Request]) -> list[Proposal]:
        proposals = []
        for made in self.ask(requests, [1] * len(requests), ()):
            if isinstance(made, Trials):
                made = [self.propose(made, 0)]
            proposals.append(made[0] if made else bad_edit(CONSTANTS, NOTHING_TO_TUNE))
        return proposals

    def ask(
        self, requests: Sequence[Request], counts: Sequence[int], members: Sequence[Candidate]
    ) -> list[Trials | list[Proposal] | None]:
        if self._fits:
            return [_fitted(self._fits, *each) for each in zip(requests, counts, strict=True)]
        mates = self._by_structure(members if self._settings.optimiser == "iso-line" else ())
        parents = [(request.parents[0].id, request.parents[0].program) for request in requests]
        for place, live in self._emitters.items():
            if counts[place : place + 1] == [self._settings.trials]:
                parents[place] = live.record.parent, live.record.program
        templates = [self._lift(text) for _, text in parents]
        made: list[Trials | list[Proposal] | None] = []
        for place, (space, is_known) in enumerate(self._spaces(templates)):
            template, count, seed = templates[place], counts[place], requests[place].seed
            if not space.step.any():
                made.append(None)
                continue
            if emitter := self._emitter(place, parents[place], seed, template, space, count):
                vectors = emitter.ask()
            else:
                others, rng = mates.get(template.pieces, []), np.random.default_rng(seed)
                vectors = random_steps(template.values, space, others, count, rng)
            is_batched = is_known and self._races
            made.append(Trials(*parents[place], template, space, vectors, is_batched))
        return made

    def propose(self, trials: Trials, row: int) -> Proposal:
        is_whole = trials.space.decimals == 0
        program = self._literals.write(trials.template, trials.vectors[row], is_whole)
        program = self._expands.contract(program) if self._expands else program
        if not program.endswith("\n"):
            return propose(CONSTANTS, trials.program, program)
        if program == trials.program:  # A batched trial is scored all the same, as its vector is.
            return Proposal(CONSTANTS, program, failure=None if trials.batched else UNCHANGED)
        return Proposal(CONSTANTS, program, diff=line_by_line_diff(trials.program, program))

    def tell(self, feedback: Mapping[int, Feedback]) -> None:
        for place, told in feedback.items():
            if (emitter := self._emitters.get(place)) and len(
                told.fitness
            ) == self._settings.trials:
                emitter.tell(told, self._thresholds, self._floor)
                if emitter.has_ended:
                    del self._emitters[place]

    @property
    def state(self) -> Any:
        emitters = [[place, vars(emitter.record)] for place, emitter in self._emitters.items()]
        return {"emitters": emitters, "thresholds": self._thresholds}

    @state.setter
    def state(self, stored: Any) -> None:
        self._thresholds = stored["thresholds"]
        for place, fields in stored["emitters"]:
            from elmjax.mutate.cma_mae import Emitter, Record

            template = self._lift((record := Record(**fields)).program)
            ((space, _),) = self._spaces([template])
            self._emitters[place] = Emitter(record, template.values, space, self._settings.trials)

    def _lift(self, program: str) -> Template:
        return self._literals.lift(self._expanded(program))

    def _expanded(self, program: str) -> str:
        return self._expands.expand(program) if self._expands else program

    def _spaces(self, templates: Sequence[Template]) -> list[tuple[Space, bool]]:
        """Each with whether it is the task's own."""
        known = self._knows.spaces(templates) if self._knows else [None] * len(templates)
        pairs = zip(templates, known, strict=True)
        return [(space or self._literals.usual_space(t), space is not None) for t, space in pairs]

    def _by_structure(
        self, members: Sequence[Candidate]
    ) -> dict[tuple[str, ...], list[np.ndarray]]:
        """The members' numbers, by the text around them."""
        known, groups = self._members, defaultdict(list)
        self._members = {
            m.program: known.get(m.program) or self._literals.split(self._expanded(m.program))
            for m in members
        }
        for pieces, values in self._members.values():
            groups[pieces].append(values)
        return groups

    def _emitter(
        self,
        place: int,
        parent: tuple[int, str],
        seed: int,
        template: Template,
        space: Space,
        count: int,
    ) -> "Emitter | None":
        """The one that serves this place, begun at this parent if there is none yet."""
        if self._settings.optimiser != "cma-mae" or count != self._settings.trials or count == 1:
            return None
        from elmjax.mutate import cma_mae  # Its library is slow to load.

        if place not in self._emitters and cma_mae.suits(space, count):
            record = cma_mae.Record(*parent, seed)
            self._emitters[place] = cma_mae.Emitter(record, template.values, space, count)
        return self._emitters.get(place)


def _fitted(task: FitsNumbers, request: Request, count: int) -> list[Proposal] | None:
    parent = request.parents[0].program
    programs = task.fit(parent, count, Random(request.seed))
    repeat = Proposal(CONSTANTS, parent, failure=UNCHANGED)  # It is counted, but not scored again.
    return [
        repeat if program == last else propose(CONSTANTS, parent, program)
        for last, program in pairwise([parent, *programs])
    ] or None
