"""Tests of a model: does it compile what is described, and move behaviour as far as is asked?"""

from collections.abc import Sequence
from random import Random
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import spearmanr

from elmjax.core import Candidate, Outcome, Request, Status
from elmjax.methods.elmer_training.task import TracedTask
from elmjax.mutate.elmer import NAME, Elmer
from elmjax.mutate.elmer_prompts import STRENGTHS
from elmjax.train.chains import Link
from elmjax.train.displacement import displacement

AT_ONCE = 256  # Programs whose traces are held.


class Mutation(NamedTuple):
    parent: int  # Its place among the parents.
    strength: str
    text: str  # What the model wrote.
    program: str
    unchanged: bool
    displacement: float | None  # None if the child is unchanged, or does not run.
    fitness: float | None


def sample_mutations(
    elmer: Elmer,
    task: TracedTask,
    parents: Sequence[tuple[Link, str]],
    strengths: Sequence[str],
    seed: int | str,
) -> list[Mutation]:
    """A child of each parent, which comes with its description, at each of the strengths."""
    rng, found = Random(f"trials {seed}"), []
    for start in range(0, len(parents), step := max(AT_ONCE // len(strengths), 1)):
        some = [
            Candidate(at, (), NAME, link.program, Outcome(Status.OK, detail=link.feedback), text)
            for at, (link, text) in enumerate(parents[start : start + step], start)
        ]
        requests = [Request((parent,), rng.getrandbits(64)) for parent in some for _ in strengths]
        children = elmer.propose(requests, asked := [*strengths] * len(some))
        before = task.observe([parent.program for parent in some])
        after = task.observe(["" if child.failure else child.program for child in children])
        for ((parent,), _, _), strength, child, seen in zip(
            requests, asked, children, after, strict=True
        ):
            own = before[parent.id - start]
            same = bool(child.failure and child.failure.status == Status.UNCHANGED)
            moved = displacement(own.trace, seen.trace) if own and seen else None
            result = moved, seen.fitness if own and seen else None
            found.append(Mutation(parent.id, strength, child.reply, child.program, same, *result))
    return found


def calibration(found: Sequence[Mutation]) -> dict[str, Any]:
    """Spearman's correlation is over all the children that are new and run, of all parents."""
    ran = [
        (STRENGTHS.index(t.strength), t.displacement) for t in found if t.displacement is not None
    ]
    asked, moved = np.array(ran).reshape(-1, 2).T
    varied = len(set(asked)) > 1 and len(set(moved)) > 1
    return {
        "children": len(found),
        "runnable_share": len(ran) / max(len(found), 1),
        "unchanged_share": sum(one.unchanged for one in found) / max(len(found), 1),
        "spearman": float(spearmanr(asked, moved).statistic) if varied else None,
        "median_displacement": {
            name: float(np.median(moved[asked == n]))
            for n, name in enumerate(STRENGTHS)
            if n in asked
        },
    }


def conversion(
    elmer: Elmer, task: TracedTask, known: Sequence[tuple[Link, str]]
) -> dict[str, float]:
    """Shares of these programs and descriptions."""
    valid = same = translated = 0
    for start in range(0, len(known), AT_ONCE):
        programs, texts = zip(
            *((link.program, t) for link, t in known[start : start + AT_ONCE]), strict=True
        )
        compiled = task.observe(["" if code.error else code.text for code in elmer.compile(texts)])
        for wanted, made in zip(task.observe(programs), compiled, strict=True):
            valid += bool(made)
            same += bool(wanted and made and not displacement(wanted.trace, made.trace))
        translated += sum(
            w.text == t for w, t in zip(elmer.translate(programs), texts, strict=True)
        )
    counts = {"valid_share": valid, "same_signals_share": same, "translated_share": translated}
    return {"programs": len(known)} | {name: n / max(len(known), 1) for name, n in counts.items()}
