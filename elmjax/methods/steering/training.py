"""`train steer`: from nothing to a model for the `steer` operator, in rounds of search and SFT."""

import shlex
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elmjax.config import Layer, merge_into, read_config
from elmjax.core import PathLike, UsageError
from elmjax.methods.steering.settings import SEARCH, SEARCH_GROUPS, SteerTraining
from elmjax.runs import defaults, tasks
from elmjax.runs.objects import TASK_SETTINGS, split_objects
from elmjax.runs.settings import read_settings
from elmjax.runtime import models, training
from elmjax.store import folder as files

if TYPE_CHECKING:
    from jax.sharding import Mesh

    from elmjax.runtime.dry_run.memory import Need

# Defaults, by what the model writes; and those that only a new model gets.
USUAL: dict[str, Layer] = {
    "notation": {"evaluations": 80_000, "train": {"pack_tokens": 256, "epochs": 1.5}},
    "diff": {"evaluations": 8000, "train": {"epochs": 2}},
}
NEW: dict[str, Layer] = {
    "notation": {
        "scratch": {"width": 64, "context": 512},
        "train": {"batch": 4, "accumulate": 1, "checkpoint_every": 2000},
    },
    "diff": {"scratch": {"copying": True}},
}


def train_steer(*, config: PathLike | None = None, progress: bool = True, **settings: Any) -> Path:
    """Train a model that edits a program so that the child has the descriptors that are asked for.

    It makes its own data, by searching the task, and downloads nothing unless you name a `model`.

    Args:
        config: A YAML file of settings.
        progress: Whether to show progress on stderr.
        **settings: Those of `elmjax train steer`, with groups as dicts. They beat the file. `task`
            also takes a `Problem`, a `Sodarace` or a `Task`.

    Returns:
        The new folder, which is the `model` for `steer` and for `evolve(mutator="steer")`.

    Raises:
        UsageError: If a setting is wrong, or no edit of the starting program runs.
    """
    return training.begin("steer", choose(config, **settings), progress, task=settings.get("task"))


def choose(config: PathLike | None = None, **keywords: Any) -> SteerTraining:
    """With the task's own defaults, so that every search of the training has the same rules."""
    of_the_task = [name for name in ("task", "start", *TASK_SETTINGS) if name in keywords]
    parts: Layer = {name: keywords.pop(name) for name in of_the_task}
    objects, named = split_objects(parts)
    if objects.start:
        raise UsageError("train steer starts from one program, or from the folder of a run")
    layers = [read_config(config), *named, models.with_names(keywords)]
    own = merge_into(SteerTraining(), *layers)
    shared = ({name: layer[name] for name in SEARCH_GROUPS if name in layer} for layer in layers)
    without_model = {"method": "hybrid", "population": "map-elites", "mutator": "ast"}
    search, _ = defaults.complete(defaults.choose(*shared, without_model))
    spec = tasks.spec_of(search)
    if own.edits == "notation" and not spec.has_notation:
        raise UsageError(f"the task {search.task} has no notation; leave out edits")
    edits = own.edits or ("notation" if spec.has_notation else "diff")
    chosen = merge_into(SteerTraining(), USUAL[edits], {} if own.model else NEW[edits], *layers)
    chosen.scratch.check()
    rules: dict[str, Any] = {name: getattr(search, name) for name in SEARCH_GROUPS}
    return replace(chosen, edits=edits, model=own.model and models.lasting_name(own.model), **rules)


def advance(
    job: training.TrainingJob,
    settings: SteerTraining,
    progress: bool,
    task: tasks.TaskObject | None = None,
) -> training.Summary:
    from elmjax.methods.steering.rounds import Rounds

    started, rounds = time.perf_counter(), Rounds(job, settings, task, progress)
    summaries = [rounds.take(number) for number in range(settings.rounds)]
    rounds.export()
    seconds = round(time.perf_counter() - started, 1)
    return {
        "rounds": summaries,
        "held_out_loss": summaries[-1]["held_out_loss"],
        "seconds": seconds,
    }


def _trace(settings: SteerTraining, mesh: "Mesh") -> Iterator["Need"]:
    from elmjax.runtime.dry_run import steps

    model = steps.model_of(settings.model or settings.scratch, settings.dtype, mesh)
    yield steps.sft_step("SFT", model, settings.train)
    yield steps.sampling("sampling", model, settings.steer, 256, 16)


def _announce(folder: Path) -> list[str]:
    rounds = files.read_result(folder, files.SUMMARY)["rounds"]
    edits, config = sum(each["edits"] for each in rounds), str(folder / SEARCH)
    usage = f"elmjax evolve {shlex.join(['--config', config, '--model', str(folder)])}"
    stored = files.read_manifest(folder, files.Training).settings
    if tasks.is_python(read_settings({name: stored[name] for name in SEARCH_GROUPS})):
        usage = f"elmjax.evolve(config={config!r}, model={str(folder)!r}, task=task)"
    return [f"It learned from {edits:,} edits.", f"To use it: {usage}"]


COMMAND = training.TrainingCommand(
    settings=SteerTraining,
    stem="steer-model",
    check=choose,
    start=train_steer,
    advance=advance,
    trace=_trace,
    announce=_announce,
    metric="held_out_loss",
)
