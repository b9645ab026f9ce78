"""Races many vectors of a program's numbers, from one run of the program in the sandbox."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from elmjax.core import Status
from elmjax.sandbox.pool import Returned, Sandbox
from elmjax.tasks.sodarace import numbers, tracer
from elmjax.tasks.sodarace.score import FITNESS
from elmjax.tasks.sodarace.settings import SodaraceSettings
from elmjax.tasks.sodarace.tape import Stack, Tape
from elmjax.tasks.sodarace.task import SodaraceTask
from elmjax.tasks.spec import TaskContext
from elmjax.trials import STATUS_TYPE, Raced, Scores, Space, Template, Trials
from physics.packing import pack_table
from physics.terrains import Terrain
from physics.walkers import WalkerTable

# What is remembered: nodes, links and numerals in all, and tapes of one structure. To forget a tape
# changes no result.
CACHE_SIZE, TAPES_FOR_EACH = 300_000, 8


class Traced(NamedTuple):
    """A program's tape, or None if it has none; and the numerals for which that holds."""

    tape: Tape | None
    indices: list[int]
    numerals: list[str]
    size: int


class TunableSodarace(SodaraceTask):
    """A `trials.RacesTrials` and `trials.ExpandsNumbers`."""

    expand, contract = staticmethod(numbers.expand), staticmethod(numbers.contract)

    def __init__(self, context: TaskContext[SodaraceSettings]) -> None:
        super().__init__(context)
        self._tracer = Sandbox(tracer.__name__, context.limits, context.workers, given=True)
        self._traced: dict[Hashable, list[Traced]] = {}  # The last used comes last.
        self._cached = 0
        self._engine = ThreadPoolExecutor(1)

    def spaces(self, templates: Sequence[Template]) -> list[Space | None]:
        return list(map(_space, templates, self._tapes(templates)))

    def race_trials(
        self, trials: Sequence[Trials], terrain: Terrain | None = None
    ) -> Callable[[], Raced]:
        stacks, count = [], 0
        for each, tape in zip(trials, self._tapes([t.template for t in trials]), strict=True):
            built = tape.build(each.vectors) if tape else ()
            stacks += [stack._replace(rows=count + stack.rows) for stack in built]
            count += len(each.vectors)
        status, fitness = np.full(count, Status.INVALID.value, STATUS_TYPE), np.full(count, np.nan)
        if not stacks:
            return lambda: Raced(Scores(status, fitness, {}), [None] * count)
        batch = pack_table(_as_table(stacks))
        racing = self._engine.submit(self.race, batch, terrain)

        def finish() -> Raced:
            rows, keys = np.concatenate([stack.rows for stack in stacks]), dict[int, bytes]()
            for stack in stacks:
                keys |= zip(stack.rows.tolist(), _keys(stack), strict=True)
            shapes = np.concatenate(list(map(_describe, stacks)), axis=1)
            race = racing.result()
            columns = dict(zip(("height", "width", "mass"), shapes, strict=True))
            columns |= {FITNESS: np.asarray(race.distance, float)}
            is_ok = np.asarray(race.fits) & np.isfinite(columns[FITNESS])
            columns |= {name: np.array(own) for name, own in self.own_scores(batch, race).items()}
            is_ok &= np.isfinite(list(columns.values())).all(axis=0)
            spread = {name: np.full(count, np.nan) for name in columns}
            for name, column in columns.items():
                spread[name][rows[is_ok]] = column[is_ok]
            status[rows[is_ok]] = Status.OK.value
            scores = Scores(status, spread.pop(FITNESS), spread)
            return Raced(scores, list(map(keys.get, range(count))))

        return finish

    def close(self) -> None:
        self._engine.shutdown()
        self._tracer.close()
        super().close()

    def _tapes(self, templates: Sequence[Template]) -> list[Tape | None]:
        known = list(map(self._recall, templates))
        new = {t[:2]: t for t, traced in zip(templates, known, strict=True) if not traced}
        results = self._tracer.run(list(map(_wrapped, new.values()))) if new else []
        made = dict(zip(new, map(self._remember, new.values(), results), strict=True))
        return [(k or made[t[:2]]).tape for t, k in zip(templates, known, strict=True)]

    def _recall(self, template: Template) -> Traced | None:
        if not (relatives := self._traced.pop(key := _structure(template), None)):
            return None
        self._traced[key], own = relatives, template.numerals
        return next((t for t in relatives if [own[i] for i in t.indices] == t.numerals), None)

    def _remember(self, template: Template, result: object) -> Traced:
        tape, is_fixed = None, np.ones(len(template.values), bool)
        if isinstance(result, Returned) and len(is_fixed) <= tracer.MAX_TAPE:
            with suppress(ValueError):
                tape = Tape(result.value, len(is_fixed), self.settings.pieces == "largest")
                is_fixed = ~template.is_literal
                is_fixed[tape.frozen] = True
        indices = np.flatnonzero(is_fixed).tolist()
        size = len(is_fixed) + (tape.size if tape else 0) + sum(map(len, template.pieces)) // 64
        traced = Traced(tape, indices, [template.numerals[index] for index in indices], size)
        relatives = self._traced.setdefault(_structure(template), [])
        relatives.insert(0, traced)
        self._cached += size - (relatives.pop().size if len(relatives) > TAPES_FOR_EACH else 0)
        while self._cached > CACHE_SIZE:
            self._cached -= sum(old.size for old in self._traced.pop(next(iter(self._traced))))
        return traced


def _space(template: Template, tape: Tape | None) -> Space | None:
    if not (tape and (wiring := tape.wiring_of(template.values))):
        return None
    wiring.space = wiring.space or numbers.space_of(tape, wiring, template.is_literal)
    return wiring.space


def _structure(template: Template) -> Hashable:
    return template.pieces, template.is_literal.tobytes()


def _wrapped(template: Template) -> str:
    numerals = enumerate(zip(template.numerals, template.is_literal.tolist(), strict=True))
    wrap = f"{tracer.WRAPPER}({{}}, {{}})".format
    return template.fill(
        [wrap(i, text) if is_literal else text for i, (text, is_literal) in numerals]
    )


def _as_table(stacks: Sequence[Stack]) -> WalkerTable:
    walkers = [len(stack.rows) for stack in stacks]
    return WalkerTable(
        np.repeat([stack.joints.shape[1] for stack in stacks], walkers),
        np.repeat([len(stack.ends) for stack in stacks], walkers),
        np.concatenate([stack.joints.reshape(-1, 2) for stack in stacks]),
        np.concatenate([stack.ends for stack in stacks for _ in stack.rows]),
        np.concatenate([stack.amplitude.ravel() for stack in stacks]),
        np.concatenate([stack.phase.ravel() for stack in stacks]),
    )


def _describe(stack: Stack) -> np.ndarray:
    """As `task.describe`, to the last bit: [height, width and mass, walkers]."""
    width, height = (stack.joints.max(axis=1) - stack.joints.min(axis=1)).T
    return np.array([height, width, stack.joints.shape[1] + stack.rest_length.sum(axis=1) / 2])


def _keys(stack: Stack) -> list[bytes]:
    """As those of `SodaraceTask.check`. If they differed, kept trials would only race twice."""
    start, ends = stack.joints.shape[1].to_bytes(4), stack.ends.tobytes()
    muscles = np.concatenate([stack.amplitude, stack.phase], axis=1) + 0
    return [
        hashlib.blake2b(start + joints.tobytes() + ends + own.tobytes(), digest_size=16).digest()
        for joints, own in zip(stack.joints + 0, muscles, strict=True)
    ]
