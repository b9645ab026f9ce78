"""`train diff`: tune a model on the diffs of finished runs (Lehman et al. 2022, section 3.3)."""

import logging
import os
import shlex
import time
import zlib
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from elmjax.core import UsageError
from elmjax.methods import config as configuration
from elmjax.methods import parts
from elmjax.methods.examples import commits, tokenise
from elmjax.methods.settings import DEFAULT_MODEL, DiffTraining
from elmjax.methods.signals import stoppable
from elmjax.mutate.commits import Commit
from elmjax.store import folder as files
from elmjax.store.checkpoints import Checkpoints
from elmjax.store.run import Run, open_run, read_database

if TYPE_CHECKING:
    from elmjax.lm.model import Model
    from elmjax.train.supervised import Course

log = logging.getLogger("elmjax")

PathLike = str | os.PathLike[str]
TOKENIZER_TEXTS = 10_000


def train_diff(
    runs: Iterable[PathLike | Run] | PathLike | Run,
    *,
    config: PathLike | None = None,
    progress: bool = True,
    **settings: Any,
) -> Path:
    """Train a model on the runs' diffs, in a new folder, which then loads as that model.

    The keywords are the settings, with groups as dicts, and they beat the YAML file `config`.
    """
    given = configuration.merge_into(DiffTraining(), configuration.read_config(config), settings)
    listed = [runs] if isinstance(runs, str | os.PathLike | Run) else runs
    opened = [run if isinstance(run, Run) else open_run(run) for run in listed]
    folder = Path(given.out).expanduser() if given.out else files.new_folder("diff-model")
    files.require_vacant(folder)
    chosen = replace(given, model=_starting_model(given, opened), out=None)
    found = _gather(opened, chosen)
    manifest = files.Training(configuration.to_plain(chosen), files.current_versions())
    with files.create(folder, manifest, msgspec.json.Encoder().encode_lines(found)):
        return _advance(folder, manifest, progress)


def resume_training(folder: PathLike, *, progress: bool = True) -> Path:
    """Go on from the last checkpoint. The model comes out as it would have without the stop."""
    folder = Path(folder).expanduser()
    files.read_manifest(folder, files.Training)
    with files.hold(folder):
        manifest = files.read_manifest(folder, files.Training)
        if (folder / files.SUMMARY).exists():
            return folder.absolute()
        files.warn_of_versions(manifest.versions)
        return _advance(folder, manifest, progress)


def _starting_model(settings: DiffTraining, runs: list[Run]) -> str | None:
    if settings.from_scratch:
        if settings.model or settings.train.lora_rank:
            raise UsageError("from_scratch makes a new model: it takes no model and no lora_rank")
        return None
    if settings.scratch != DiffTraining().scratch:
        raise UsageError("the scratch settings shape a new model; add --from-scratch")
    if settings.model:
        return parts.lasting_name(settings.model)
    used = {r.settings["model"] for r in runs if parts.uses_model(configuration.merge(r.settings))}
    if len(used) > 1:
        raise UsageError(f"the runs used several models; name one: {', '.join(sorted(used))}")
    return used.pop() if used else DEFAULT_MODEL


def _gather(runs: list[Run], settings: DiffTraining) -> list[Commit]:
    if not runs:
        raise UsageError("name at least one run folder")
    found: list[Commit] = []
    for run in {run.folder.resolve(): run for run in runs}.values():
        brief, accepted = parts.TASKS[run.settings["task"]].brief, settings.diffs == "accepted"
        with read_database(run.folder) as database:
            found += commits(database, brief, 1, len(database), accepted=accepted)
    if not found:
        raise UsageError(f"the runs hold no {settings.diffs} diffs; evolve for longer first")
    return found


def _advance(folder: Path, manifest: files.Training, progress: bool) -> Path:
    try:
        with stoppable():
            _train(folder, manifest, progress)
    except (KeyboardInterrupt, SystemExit):
        log.warning(
            "Stopped with %d steps saved. To go on: elmjax resume %s",
            Checkpoints(folder / files.CHECKPOINTS).latest,
            shlex.quote(str(folder)),
        )
        raise
    return folder.absolute()


def _train(folder: Path, manifest: files.Training, progress: bool) -> None:
    from elmjax.train.supervised import Course, Learner

    started = time.perf_counter()
    settings = configuration.merge_into(DiffTraining(), manifest.settings)
    learned, held_out = _split(_read_commits(folder / files.COMMITS), settings)
    model = _load(folder, settings, learned)
    if manifest.model_checksum not in (None, model.checksum):
        raise UsageError(
            f"cannot resume: {settings.model} is not the model that training began with"
        )
    if not (examples := tokenise(model, learned)):
        raise UsageError("no diff, with its file, fits the model's context")
    tests = tokenise(model, held_out)
    learner = Learner(model.transformer, settings.train, settings.seed)
    settings = replace(settings, train=learner.settings)
    manifest = replace(
        manifest, settings=configuration.to_plain(settings), model_checksum=model.checksum
    )
    files.write_text(folder / files.SETTINGS, configuration.to_yaml(settings))
    files.write_json(folder / files.TRAINING, manifest)

    before = learner.loss(tests) if tests else None
    course = Course(learner, examples, settings.seed)
    _follow(course, folder, settings.train.checkpoint_every, progress)
    model.transformer, model.writes_diffs = learner.model(), True
    model.export(folder)
    summary = {
        "examples": len(examples),
        "held_out": len(tests),
        "left_out": len(learned) + len(held_out) - len(examples) - len(tests),
        "trained_parameters": sum(array.size for array in learner.weights.values()),
        "steps": course.steps,
        "held_out_loss_before": before,
        "held_out_loss": learner.loss(tests) if tests else None,
        "seconds": round(time.perf_counter() - started, 1),
    }
    files.write_json(folder / files.SUMMARY, summary)


def _follow(course: "Course", folder: Path, every: int, progress: bool) -> None:
    from elmjax.report.progress import show_training
    from elmjax.store.events import Events

    checkpoints = Checkpoints(folder / files.CHECKPOINTS)
    if done := checkpoints.latest:
        course.state = checkpoints.load(course.state)
    show = show_training(course.steps, progress)
    with closing(Events(folder / files.EVENTS, done)) as events:
        for step, figures in enumerate(course.run(done), done + 1):
            events.add(figures, step)
            show(step, figures["loss"])
            if step % every == 0 or step == course.steps:
                checkpoints.save(step, course.state)


def _read_commits(path: Path) -> list[Commit]:
    try:
        return msgspec.json.Decoder(Commit).decode_lines(path.read_bytes())
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None


def _split(found: list[Commit], settings: DiffTraining) -> tuple[list[Commit], list[Commit]]:
    """Whole parents are held out, since one parent's diffs are much alike."""
    parents = sorted({c.before for c in found}, key=lambda text: zlib.crc32(text.encode()))
    held = set(parents[: int(settings.held_out * len(parents))])
    return [c for c in found if c.before not in held], [c for c in found if c.before in held]


def _load(folder: Path, settings: DiffTraining, learned: list[Commit]) -> "Model":
    from elmjax.train.scratch import write_new_model

    start = folder / files.START
    if settings.from_scratch and not start.exists():
        texts = (commit.text for commit in learned[:: 1 + len(learned) // TOKENIZER_TEXTS])
        with files.staged(start) as stage:
            write_new_model(stage, texts, settings.scratch, settings.seed)
    return parts.open_model(settings.model or str(start), settings)
