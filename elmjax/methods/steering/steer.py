"""`elmjax.steer`: asks a trained model for children that have given descriptors."""

import logging
import math
import os
from collections.abc import Mapping
from contextlib import closing
from numbers import Integral, Real
from random import Random
from typing import TYPE_CHECKING

from elmjax.config import merge_into, require_one_of
from elmjax.core import SEED, Candidate, PathLike, Request, UsageError
from elmjax.mutate.settings import SteerSettings
from elmjax.mutate.steer import Steer
from elmjax.mutate.steer_prompts import SteerFormat
from elmjax.runs import defaults, tasks
from elmjax.runs.plan import read_keywords
from elmjax.search.evaluator import evaluate
from elmjax.tasks.registry import TASKS
from elmjax.tasks.sodarace.score import Sodarace
from elmjax.tasks.source import tidy

if TYPE_CHECKING:
    from elmjax.lm.model import Model

log = logging.getLogger("elmjax")

MAX_SAMPLES = 65_536


def steer(
    model: "Model | PathLike",
    program: str | Candidate,
    descriptors: Mapping[str, float],
    samples: int = 16,
    seed: int = 0,
    *,
    temperature: float = 0.4,
    task: "PathLike | tasks.TaskObject | None" = None,
) -> list[str]:
    """Edit a program so that the result has about these descriptors.

    ```python
    taller = elmjax.steer("runs/steer", run.best.program, {"height": 24})
    ```

    Args:
        model: What `train_steer` made, as a folder or as a loaded `Model`.
        program: The parent. A text is scored first, in the sandbox; a `Candidate` is not.
        descriptors: The values that are wanted. Any that you leave out are to stay as they are. The
            model is asked to go at most a third of a descriptor's range.
        samples: How many edits the model is asked for.
        seed: The same seed gives the same children.
        temperature: Higher gives more varied children, and lower better aimed ones.
        task: If the model was trained on a task of your own, that task.

    Returns:
        The children's programs, which have not been run. An edit that did not apply is left out, so
        there may be fewer than `samples`.

    Raises:
        UsageError: If the model has not learned to steer, a descriptor is not one of its own, or
            the program fails.
    """
    from elmjax.lm.model import Model, load_model
    from elmjax.mutate.local import LocalModel

    if not isinstance(model, Model | str | os.PathLike):
        raise UsageError(f"model is the folder that train_steer made, not {model!r:.60}")
    sampling = merge_into(SteerSettings(), {"temperature": temperature})
    loaded = model if isinstance(model, Model) else load_model(model)
    known = SteerFormat.of(loaded.notes)
    _check(known, program, descriptors, samples)
    settings, objects = read_keywords({"mutator": "ast", **_task_keywords(known, task)})
    settings, _ = defaults.complete(settings)
    with closing(tasks.make_task(settings, objects.task)) as made:
        if isinstance(program, str):
            program = Candidate(0, (), SEED, tidy(program), evaluate(made, [tidy(program)])[0])
        if not (outcome := program.outcome).descriptors:
            raise UsageError(f"the program has no descriptors ({outcome.status}): {outcome.detail}")
        seeds = (Random(f"{seed} {index}").getrandbits(64) for index in range(samples))
        requests = [Request((program,), own).with_aim(descriptors) for own in seeds]
        proposals = Steer(LocalModel(loaded), made, sampling)(requests)
    if all(proposal.failure for proposal in proposals) and (first := proposals[0].failure):
        log.warning("No edit applied; the first is %s: %r", first.status, first.detail)
    return [proposal.program for proposal in proposals if not proposal.failure]


def _check(known: SteerFormat, program: object, descriptors: object, samples: object) -> None:
    if not isinstance(program, str | Candidate):
        raise UsageError(f"program is a text or a Candidate, not {program!r:.60}")
    if not (isinstance(descriptors, Mapping) and descriptors):
        example = {next(iter(known.bounds)): 10}
        raise UsageError(f"descriptors gives the values that are wanted, as in {example}")
    for name, value in descriptors.items():
        require_one_of("descriptor", name, known.bounds)
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise UsageError(f"the wanted {name} must be a finite number, not {value!r:.40}")
    if not (isinstance(samples, Integral) and 1 <= int(samples) <= MAX_SAMPLES):
        raise UsageError(f"samples must be a whole number from 1 to {MAX_SAMPLES:,}")


def _task_keywords(known: SteerFormat, task: object) -> dict[str, object]:
    """A model may come from anyone, so it cannot name a folder whose evaluator is then run."""
    race = known.task.get("sodarace") or {}
    if isinstance(task, Sodarace):
        return {"task": task, "sodarace": {n: v for n, v in race.items() if n != "fitness"}}
    if task is not None:
        return {"task": task}
    if known.task.get("task") not in TASKS or race.get("fitness") == "python":
        raise UsageError("this model was trained on a task of your own; give that again as task=")
    return {name: known.task.get(name) for name in ("task", "data", "target")} | {"sodarace": race}
