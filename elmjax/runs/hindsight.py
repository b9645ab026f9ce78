"""From a run's children to examples for `steer`, each aimed at where the child really landed.

An example weighs more the more fitness it kept or gained, and the more it added to the map, alone
or once its numbers were tuned. A lineage gives further examples, which go from an ancestor to a
descendant in one edit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from elmjax.core import CONSTANTS, Candidate, EditError, Outcome, Status, Task
from elmjax.mutate.body import BODY, Editables
from elmjax.mutate.hunks import short_diff
from elmjax.mutate.steer import STEER
from elmjax.mutate.steer_prompts import SteerFormat
from elmjax.notation import HasNotation
from elmjax.search.evaluator import evaluate
from elmjax.search.map_elites import MapElites
from elmjax.search.settings import MapSettings
from elmjax.store.database import Database
from elmjax.train.settings import HindsightSettings

if TYPE_CHECKING:
    from elmjax.lm.model import Model
    from elmjax.train.packing import Example

DISCOUNT = 0.9  # A trial's gain counts for the edit that it follows, less for each generation.
LINEAGE_STEPS = 8  # How far back an ancestor may lie.
LONGEST_REPLY = 600  # Characters.
WINDOW = 2048  # Edits that are weighed against each other, since a search gains less as it goes.
LIMIT = 3.0  # Deviations. A luckier edit weighs no more than this.


@dataclass(frozen=True)
class SteerExample:
    parent: str  # As the model is shown it.
    fitness: float
    before: dict[str, float]  # The parent's descriptors.
    after: dict[str, float]  # The child's.
    reply: str
    count: int = 1  # How often it is learned.

    def prompt(self, known: SteerFormat) -> str:
        outcome = Outcome(Status.OK, self.fitness, self.before)
        return known.prompt(self.parent, outcome, known.aim(outcome, self.after))


class Edit(NamedTuple):
    parent: Candidate
    reply: str
    outcome: Outcome
    gain: float  # What it added to the map's QD score, with its tuning.


def read_edits(
    database: Database,
    task: Task,
    grid: MapSettings,
    settings: HindsightSettings,
    in_notation: bool,
) -> list[Edit]:
    """Those that ran, in the run's order. Each lineage's edit follows its last step."""
    known = {c.id: c for c in database.runnable(0, len(database))}
    gains = gains_of(database, grid, len(database))
    edits: list[tuple[int, Edit]] = []
    long_paths = []
    for child in known.values():
        if not child.parents or child.parents[0] not in known:
            continue
        path = [known[child.parents[0]], child]
        if reply := _reply(path, in_notation):
            edits.append((child.id, Edit(path[0], reply, child.outcome, gains.get(child.id, 0))))
        if settings.lineages and child.operator != CONSTANTS and child.id in gains:
            long_paths += _from_an_ancestor(path, known)
    if in_notation:
        assert isinstance(task, HasNotation)
        edits += _replayed(long_paths, task, gains)
    else:
        ends = ((p[0], _reply(p, False), p[-1]) for p in long_paths)
        edits += [(c.id, Edit(a, reply, c.outcome, gains[c.id])) for a, reply, c in ends if reply]
    return [edit for _, edit in sorted(edits, key=lambda pair: pair[0])]


def gains_of(database: Database, grid: MapSettings, stop: int) -> dict[int, float]:
    """What each candidate before `stop` added to the map, or with no axes to the best fitness.

    An edit also has the gains of the trials that follow it.
    """
    archive, gains = MapElites(grid.bounds, grid.bins), dict[int, float]()
    origins: dict[int, tuple[int, int]] = {}  # For a trial, its edit and the generations since.
    for candidate in database.admitted(0, stop):
        if archive.screen(candidate.outcome).fitness is None:
            continue
        rival = archive.champions.get(archive.niche(candidate.outcome.descriptors))
        gain = max(candidate.sort_key[0] - (rival.sort_key[0] if rival else grid.floor), 0)
        archive.add(candidate)
        gains[candidate.id] = gain
        if candidate.operator == CONSTANTS:
            edit, depth = origins.get(parent := candidate.parents[0], (parent, 0))
            origins[candidate.id] = edit, depth + 1
            gains[edit] = gains.get(edit, 0) + gain * DISCOUNT**depth
    return gains


def _from_an_ancestor(path: list[Candidate], known: dict[int, Candidate]) -> list[list[Candidate]]:
    """The path from before the structural edit that precedes this one, if that is not far."""
    for _ in range(LINEAGE_STEPS):
        if not path[0].parents or path[0].parents[0] not in known:
            break
        path = [known[path[0].parents[0]], *path]
        if path[1].operator != CONSTANTS:
            return [path]
    return []


def _reply(path: Sequence[Candidate], in_notation: bool) -> str:
    """The one that leads from the first to the last, but in a notation without their tuning."""
    if in_notation:
        steps = [step for step in path[1:] if step.operator != CONSTANTS]
        is_known = all(step.operator in (BODY, STEER) for step in steps)
        reply = "".join(step.reply.split("\n")[-1] for step in steps) if is_known else ""
    else:
        reply = f" {short_diff(path[0].program, path[-1].program)}".rstrip(" ")
    return reply if len(reply) <= LONGEST_REPLY else ""


def _replayed(
    paths: list[list[Candidate]], task: HasNotation, gains: dict[int, float]
) -> Iterator[tuple[int, Edit]]:
    """Without the tuning between its steps an edit lands elsewhere, so it is scored anew."""
    editables, made = Editables(task), []
    editables.read(path[0].program for path in paths)
    for path in paths:
        try:
            ancestor, reply = editables[path[0].program], _reply(path, True)
            made.append((path, reply, ancestor.apply(reply, ancestor)[0]))
        except EditError:
            continue
    assert isinstance(task, Task)
    outcomes = evaluate(task, [program for *_, program in made])
    for (path, reply, _), outcome in zip(made, outcomes, strict=True):
        if outcome.fitness is not None:
            yield path[-1].id, Edit(path[0], reply, outcome, gains[path[-1].id])


def weigh(edits: Sequence[Edit], grid: MapSettings, settings: HindsightSettings) -> np.ndarray:
    """A weight for each edit, with a mean of 1."""
    # A child outside the map has no fitness. It shows where an edit leads, and is no gain.
    changes = np.array([(e.outcome.fitness or 0) - e.parent.sort_key[0] for e in edits])
    has_fitness = np.array([edit.outcome.fitness is not None for edit in edits])
    gains, weights = np.array([edit.gain for edit in edits]), np.zeros(len(edits))
    for start, stop in pairwise(np.linspace(0, len(edits), len(edits) // WINDOW + 2, dtype=int)):
        change, gain, counts = changes[start:stop], gains[start:stop], has_fitness[start:stop]
        mean, deviation = (change[counts].mean(), change[counts].std()) if counts.any() else (0, 0)
        advantage = np.where(counts, (change - mean) / (deviation or 1), -1).clip(-LIMIT, LIMIT)
        kept, gained = np.exp(settings.greed * advantage), np.sqrt(gain)
        weights[start:stop] = (1 - settings.gain) * kept / kept.mean()
        weights[start:stop] += settings.gain * gained / (gained.mean() or 1)
    # Chance seldom goes in some directions, such as taller but lighter. Those count for more.
    _, direction, sizes = np.unique(
        _directions(edits, grid), axis=0, return_inverse=True, return_counts=True
    )
    weights = weights / np.bincount(direction, weights).clip(1e-9)[direction]
    weights *= np.sqrt(sizes[direction])
    return weights / (weights.mean() or 1)


def _directions(edits: Sequence[Edit], grid: MapSettings) -> np.ndarray:
    """[edits, descriptors]: each change in twelfths of the range, up to two of them."""
    before, after = (
        np.array([[outcome.descriptors.get(name, 0) for name in grid.bounds] for outcome in side])
        for side in ([e.parent.outcome for e in edits], [e.outcome for e in edits])
    )
    return np.rint(12 * (after - before) / np.ptp(list(grid.bounds.values()), axis=1)).clip(-2, 2)


def choose_examples(
    edits: Sequence[Edit],
    task: Task,
    grid: MapSettings,
    settings: HindsightSettings,
    in_notation: bool,
    seed: int,
) -> list[SteerExample]:
    """Draws the edits by their weights. A heavy one is learned several times, at no more cost."""
    names = grid.bounds.keys()
    edits = [
        edit
        for edit in edits
        if edit.parent.outcome.fitness is not None
        and names <= edit.outcome.descriptors.keys() & edit.parent.outcome.descriptors.keys()
    ]
    if not edits:
        return []
    expected = (settings.share * weigh(edits, grid, settings)).clip(max=settings.most)
    counts = (expected + np.random.default_rng(seed).random(len(edits))).astype(int)
    chosen = [(edit, count) for edit, count in zip(edits, counts.tolist(), strict=True) if count]
    shown = {edit.parent.program: edit.parent.program for edit, _ in chosen}
    if in_notation:
        assert isinstance(task, HasNotation)
        read = zip(shown, task.editable(list(shown)), strict=True)
        shown = {program: editable.text for program, editable in read if editable}
    return [
        SteerExample(
            shown[parent.program],
            parent.sort_key[0],
            {name: parent.outcome.descriptors[name] for name in names},
            {name: outcome.descriptors[name] for name in names},
            reply,
            count,
        )
        for (parent, reply, outcome, _), count in chosen
        if parent.program in shown
    ]


def tokenise(model: "Model", examples: Sequence[SteerExample]) -> list["Example"]:
    """Each as often as it counts, unless it outgrows the model's context."""
    from elmjax.train.packing import Example

    known, tokenised = SteerFormat.of(model.notes), []
    for example in examples:
        prompt = model.encode(example.prompt(known))
        tokens = prompt + model.tokenizer.encode_completion(example.reply) + model.end_tokens[:1]
        if len(tokens) <= model.transformer.shape.context:
            tokenised += [Example(tokens, len(prompt))] * example.count
    return tokenised
