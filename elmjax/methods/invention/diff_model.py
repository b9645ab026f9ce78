"""`train diff`: tune a model on the diffs of finished runs (Lehman et al. 2022, section 3.3)."""

import shlex
import time
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from elmjax.config import merge_into, read_config
from elmjax.core import PathLike, UsageError
from elmjax.methods.invention.settings import DiffTraining
from elmjax.mutate.commits import Commit
from elmjax.runs import operators, servers, tasks
from elmjax.runs.diff_examples import commits, tokenise
from elmjax.runs.settings import DEFAULT_MODEL, read_settings
from elmjax.runtime import models, room, training
from elmjax.runtime.commands import deferred
from elmjax.store import folder as files
from elmjax.store.disk import Write
from elmjax.store.run import Run, read_database


def train_diff(
    runs: training.Runs,
    *,
    config: PathLike | None = None,
    progress: bool = True,
    **settings: Any,
) -> Path:
    """Train a model to write diffs, on those of finished runs.

    Args:
        runs: One run or several, as `Run` objects or folders.
        config: A YAML file of settings.
        progress: Whether to show progress on stderr.
        **settings: Those of `elmjax train diff`, with groups as dicts. They beat the file. `model`
            is a name on the Hub, a folder, or a model that was loaded from one.

    Returns:
        The new folder, which loads as the trained model.

    Raises:
        UsageError: If a setting is wrong, or the runs hold no diff to learn from.
    """
    given = choose(config, **settings)

    def gather() -> training.Sources[DiffTraining]:
        opened = training.open_runs(runs)
        chosen = replace(given, model=starting_model(given, opened))
        return training.Sources(chosen, {files.COMMITS: _gather(opened, chosen)})

    return training.begin("diff", given, progress, gather)


def choose(config: PathLike | None = None, **keywords: Any) -> DiffTraining:
    given = merge_into(DiffTraining(), read_config(config), models.with_names(keywords))
    return replace(given, model=given.model and models.lasting_name(given.model))


def starting_model(settings: DiffTraining, runs: list[Run]) -> str | None:
    if settings.from_scratch:
        if settings.model or settings.train.lora_rank:
            raise UsageError("from_scratch makes a new model: it takes no model and no lora_rank")
        return None
    if settings.scratch != DiffTraining().scratch:
        raise UsageError("the scratch settings shape a new model; add --from-scratch")
    if settings.model:
        return settings.model
    each = [read_settings(run.settings) for run in runs]
    if any(own.server for own in each):
        raise UsageError(f"{servers.NO_TRAINING}; name a local --model to learn from its diffs")
    used = {own.model for own in each if operators.uses_model(own)}
    if len(used) > 1:
        raise UsageError(f"the runs used several models; name one: {', '.join(sorted(used))}")
    return used.pop() if used else DEFAULT_MODEL


def _gather(runs: list[Run], settings: DiffTraining) -> list[Commit]:
    found: list[Commit] = []
    for run in runs:
        task_prompt, accepted = (
            tasks.task_prompt(read_settings(run.settings)),
            settings.diffs == "accepted",
        )
        with read_database(run.folder) as database:
            found += commits(database, task_prompt, 1, len(database), accepted=accepted)
    if not found:
        raise UsageError(f"the runs hold no {settings.diffs} diffs; evolve for longer first")
    return found


def advance(job: training.TrainingJob, settings: DiffTraining, progress: bool) -> training.Summary:
    from elmjax.lm.tensors import SAFETENSORS
    from elmjax.runtime.sizes import bytes_of
    from elmjax.train.learner import Learner
    from elmjax.train.sft import SftTrainer

    folder, started = job.folder, time.perf_counter()
    learned, held_out = _split(files.read_lines(folder / files.COMMITS, Commit), settings)
    texts = [commit.text for commit in learned]
    start = settings.model or models.new_model(folder, texts, settings.scratch, settings.seed)
    model = models.open_model(start, settings.dtype, settings.mesh)
    if not (examples := tokenise(model, learned)):
        raise UsageError("no diff, with its file, fits the model's context")
    tests = tokenise(model, held_out)
    learner = Learner(model.transformer, settings.train, settings.seed)
    job.require_same("model", model.checksum)
    trainer = SftTrainer(learner, examples, seed=settings.seed)
    saves = training.saves_of(trainer, folder, settings.train.checkpoint_every)
    room.require(lambda: [*saves, Write(folder / SAFETENSORS, bytes_of(model.transformer))])
    job.begin(replace(settings, train=learner.settings))

    before = trainer.evaluate(tests) if tests else None
    training.train(trainer, folder, settings.train.checkpoint_every, progress)
    model.transformer, model.writes_diffs = learner.model(), True
    model.export(folder)
    return {
        "examples": len(examples),
        "held_out": len(tests),
        "left_out": len(learned) + len(held_out) - len(examples) - len(tests),
        "trained_parameters": sum(array.size for array in learner.weights.values()),
        "steps": trainer.steps,
        "held_out_loss_before": before,
        "held_out_loss": trainer.evaluate(tests) if tests else None,
        "seconds": round(time.perf_counter() - started, 1),
    }


def _split(found: list[Commit], settings: DiffTraining) -> tuple[list[Commit], list[Commit]]:
    """Whole parents are held out, since one parent's diffs are much alike."""
    parents = sorted({c.before for c in found}, key=lambda text: zlib.crc32(text.encode()))
    held = set(parents[: int(settings.held_out * len(parents))])
    return [c for c in found if c.before not in held], [c for c in found if c.before in held]


def _announce(folder: Path) -> list[str]:
    summary = files.read_result(folder, files.SUMMARY)
    said = f"{summary['steps']:,} steps on {summary['examples']:,} diffs."
    if summary["held_out"]:
        before, after = summary["held_out_loss_before"], summary["held_out_loss"]
        said += f" The loss on held-out diffs went from {before:.3f} to {after:.3f}."
    return [said, f"To use it: elmjax evolve --mutator diff --model {shlex.quote(str(folder))}"]


COMMAND = training.TrainingCommand(
    settings=DiffTraining,
    inputs=training.RUNS,
    stem="diff-model",
    check=choose,
    start=train_diff,
    advance=advance,
    trace=deferred("elmjax.methods.invention.dry_run:trace_diff"),
    announce=_announce,
    metric="held_out_loss",
)
