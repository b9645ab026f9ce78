"""The life of a training of any kind: start it in a folder, stop it, resume it."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from elmjax import config as configuration
from elmjax.config import flatten
from elmjax.core import PathLike, UsageError
from elmjax.runs.settings import read_settings
from elmjax.runtime import job, models
from elmjax.runtime.checkpointer import Checkpointer
from elmjax.runtime.hosts import exchange
from elmjax.store import folder as files
from elmjax.store.run import Run

if TYPE_CHECKING:
    from elmjax.train.trainer import Trainer

Runs = Iterable[PathLike | Run] | PathLike | Run
# Each has `advance(folder, manifest, progress)`, which does what is left and returns the summary.
KINDS = {
    "diff": "invention.diff_model",
    "stage2": "invention.stage2",
    "stage3": "invention.stage3",
    "pipeline": "invention.pipeline",
    "elmer": "elmer_training.training",
}
STEMS = {"diff": "diff-model"}  # Of a new folder's name, where it is not the kind.
FREE = ("mesh.model", "workers")


def open_runs(runs: Runs) -> list[Run]:
    """Each once."""
    listed = [runs] if isinstance(runs, str | os.PathLike | Run) else runs
    opened = [run if isinstance(run, Run) else Run(run) for run in listed]
    if not opened:
        raise UsageError("name at least one run folder")
    return list({run.folder.resolve(): run for run in opened}.values())


class Sources(NamedTuple):
    """What a new training takes from other folders."""

    settings: Any  # With whatever those decide.
    data: Mapping[str, Iterable[Any]] | None = None
    run_settings: dict[str, Any] | None = None
    source: str | None = None


def begin(
    kind: str, settings: Any, progress: bool, gather: Callable[[], Sources] | None = None
) -> Path:
    """`gather` runs on the writing host, and only if the training is new."""
    folder = job.choose_folder(settings, STEMS.get(kind, kind))

    def create() -> tuple[files.Training, job.Data]:
        chosen, data, run_settings, source = gather() if gather else Sources(settings)
        chosen = models.with_batches(chosen, models.count_copies(chosen.mesh))
        stored, versions = configuration.to_stored(chosen), files.current_versions()
        manifest = files.Training(
            stored, versions, kind=kind, run_settings=run_settings, source=source
        )
        return _launched(manifest, configuration.to_plain(settings)), data or {}

    def reopen(manifest: files.Training) -> files.Training:
        asked = configuration.to_stored(settings)
        unset = [name for name, value in flatten(asked) if value is None]
        configuration.require_unchanged({"kind": manifest.kind}, {"kind": kind}, ())
        stored = configuration.completed(manifest.settings, type(settings))
        configuration.require_unchanged(stored, asked, [*FREE, *unset])
        return _launched(_checked(folder, manifest), configuration.to_plain(settings))

    with job.open_job(folder, settings, files.Training, create=create, reopen=reopen) as opened:
        return _advance(opened, progress)


def resume_training(folder: PathLike, *, progress: bool = True, **settings: Any) -> Path:
    """Go on with a training or a pipeline. It comes out as it would have without the stop.

    The keywords may be `mesh`, `workers`, `mirror` and `mirror_seconds`.
    """
    if fixed := settings.keys() - {"mesh", "workers", "mirror", "mirror_seconds"}:
        raise UsageError(
            f"a training or a pipeline resumes with its own settings; leave out {min(fixed)}"
        )
    place, launch = Path(folder).expanduser(), read_settings(settings, {"resume": True})

    def reopen(manifest: files.Training) -> files.Training:
        return _launched(_checked(place, manifest), settings)

    with job.open_job(place, launch, files.Training, reopen=reopen) as opened:
        return _advance(opened, progress)


def _checked(folder: Path, manifest: files.Training) -> files.Training:
    configuration.require_one_of("kind of training", manifest.kind, KINDS)
    if not (folder / files.SUMMARY).exists():
        files.warn_of_versions(manifest.versions)
    return manifest


def _launched(manifest: files.Training, given: configuration.Layer) -> files.Training:
    """With the devices and the workers of this launch."""
    settings = dict(manifest.settings)
    settings["mesh"] = settings["mesh"] | dict(given.get("mesh") or {})
    if "workers" in settings and given.get("workers"):
        settings["workers"] = given["workers"]
    return replace(manifest, settings=settings)


def _advance(opened: job.Job[files.Training], progress: bool) -> Path:
    folder, manifest = opened.folder, opened.manifest
    if not (folder / files.SUMMARY).exists():
        method = import_module(f"elmjax.methods.{KINDS[manifest.kind]}")
        summary = method.advance(folder, manifest, progress and exchange.writes())
        (folder / files.REPORT).unlink(missing_ok=True)  # It showed unfinished work.
        files.write_json(folder / files.SUMMARY, summary)
    if manifest.kind not in ("diff", "elmer") and not (folder / files.REPORT).exists():
        from elmjax.methods.invention.report import write_report

        write_report(folder)
    return folder.absolute()


def settle(folder: Path, manifest: files.Training, settings: Any, checksum: str | None) -> None:
    """To be replaced by the calls on the open job."""
    opened = job.Job(folder, manifest, None)  # type: ignore[arg-type]
    opened.require_same("model", checksum)
    opened.begin(settings)


def follow(
    course: "Trainer",
    folder: Path,
    every: int,
    progress: bool,
    measure: Callable[[int], Mapping[str, float]] = lambda step: {},
) -> None:
    """Take the steps that are left. `measure` is called before each regular checkpoint."""
    from elmjax.report.progress import show_training
    from elmjax.store.events import Events

    with (
        Checkpointer(folder) as checkpointer,
        closing(Events(folder / files.EVENTS, checkpointer.step)) as events,
    ):
        course.optimizer.state = checkpointer.restored(course.optimizer.state)
        show = show_training(course.steps, progress)
        for step, figures in enumerate(course.run(checkpointer.step), checkpointer.step + 1):
            events.add(figures, step)
            show(step, {"loss": figures["loss"]})
            if due := step % every == 0 or step == course.steps:
                events.add(measure(step), step)
            checkpointer.reach(step, course.optimizer.state, save=due)
