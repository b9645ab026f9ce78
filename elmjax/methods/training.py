"""The life of a training of any kind: start it in a folder, stop it, resume it."""

import json
import logging
import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elmjax.core import UsageError
from elmjax.methods import config as configuration
from elmjax.methods.signals import is_nested, stoppable
from elmjax.store import folder as files
from elmjax.store.checkpoints import Checkpoints
from elmjax.store.run import Run, open_run

if TYPE_CHECKING:
    from elmjax.train.schedule import Schedule

log = logging.getLogger("elmjax")

PathLike = str | os.PathLike[str]
Runs = Iterable[PathLike | Run] | PathLike | Run
# Each has `advance(folder, manifest, progress)`, which does what is left and returns the summary.
KINDS = {
    "diff": "diff_training",
    "stage2": "invention.stage2",
    "stage3": "invention.stage3",
    "pipeline": "invention.pipeline",
    "elmer": "elmer.teaching",
}


def open_runs(runs: Runs) -> list[Run]:
    """Each once."""
    listed = [runs] if isinstance(runs, str | os.PathLike | Run) else runs
    opened = [run if isinstance(run, Run) else open_run(run) for run in listed]
    if not opened:
        raise UsageError("name at least one run folder")
    return list({run.folder.resolve(): run for run in opened}.values())


def choose_folder(out: str | None, stem: str) -> Path:
    folder = Path(out).expanduser() if out else files.new_folder(stem)
    files.require_vacant(folder)
    return folder


def begin(
    folder: Path,
    kind: str,
    settings: Any,
    progress: bool,
    data: Mapping[str, Iterable[Any]] | None = None,
    **origin: Any,
) -> Path:
    plain = configuration.to_plain(replace(settings, out=None))
    manifest = files.Training(plain, files.current_versions(), kind=kind, **origin)
    with files.create(folder, manifest, data):
        return _advance(folder, manifest, progress)


def resume_training(folder: PathLike, *, progress: bool = True) -> Path:
    """Go on with a training or a pipeline. It comes out as it would have without the stop."""
    folder = Path(folder).expanduser()
    files.read_manifest(folder, files.Training)
    with files.hold(folder):
        manifest = files.read_manifest(folder, files.Training)
        configuration.require_one_of("kind of training", manifest.kind, KINDS)
        if not (folder / files.SUMMARY).exists():
            files.warn_of_versions(manifest.versions)
        return _advance(folder, manifest, progress)


def _advance(folder: Path, manifest: files.Training, progress: bool) -> Path:
    try:
        with stoppable():
            if not (folder / files.SUMMARY).exists():
                method = import_module(f"elmjax.methods.{KINDS[manifest.kind]}")
                summary = method.advance(folder, manifest, progress)
                (folder / files.REPORT).unlink(missing_ok=True)  # It showed unfinished work.
                files.write_json(folder / files.SUMMARY, summary)
            if (
                KINDS[manifest.kind].startswith("invention")
                and not (folder / files.REPORT).exists()
            ):
                from elmjax.methods.invention.results import write_report

                write_report(folder)
    except (KeyboardInterrupt, SystemExit):
        if not is_nested():
            log.warning("Stopped. To go on: elmjax resume %s", shlex.quote(str(folder)))
        raise
    return folder.absolute()


def settle(folder: Path, manifest: files.Training, settings: Any, checksum: str | None) -> None:
    """Record the resolved settings, once nothing in them can be a mistake."""
    if manifest.model_checksum not in (None, checksum):
        raise UsageError("cannot resume: the model is not the one that training began with")
    files.write_text(folder / files.SETTINGS, configuration.to_yaml(settings))
    plain = configuration.to_plain(settings)
    files.write_json(
        folder / files.TRAINING, replace(manifest, settings=plain, model_checksum=checksum)
    )


def follow(
    course: "Schedule",
    folder: Path,
    every: int,
    progress: bool,
    measure: Callable[[int], Mapping[str, float]] = lambda step: {},
) -> None:
    """Take the steps that are left. `measure` is called before each checkpoint."""
    from elmjax.report.progress import show_training
    from elmjax.store.events import Events

    checkpoints = Checkpoints(folder / files.CHECKPOINTS)
    if done := checkpoints.latest:
        course.descent.state = checkpoints.load(course.descent.state)
    show = show_training(course.steps, progress)
    with closing(Events(folder / files.EVENTS, done)) as events:
        for step, figures in enumerate(course.run(done), done + 1):
            events.add(figures, step)
            show(step, {"loss": figures["loss"]})
            if step % every == 0 or step == course.steps:
                events.add(measure(step), step)
                checkpoints.save(step, course.descent.state)


def read_result(folder: Path, name: str, default: Any = None) -> Any:
    """A JSON file that the training writes as it goes."""
    try:
        return json.loads((folder / name).read_bytes())
    except FileNotFoundError:
        return default
    except ValueError as error:
        raise UsageError(f"{folder / name} is damaged: {error}") from None
