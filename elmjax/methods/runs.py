"""The life of a run: start it, stop it, resume it, write up its results."""

import logging
import os
import shlex
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from elmjax.core import UsageError
from elmjax.methods import config as configuration
from elmjax.methods import parts
from elmjax.methods.elm import elm
from elmjax.methods.settings import Settings
from elmjax.methods.signals import is_nested, stoppable
from elmjax.store import folder as files
from elmjax.store.database import Database
from elmjax.store.run import Run, open_run

log = logging.getLogger("elmjax")

PathLike = str | os.PathLike[str]
FREE_ON_RESUME = ("evaluations", "workers")


def evolve(*, config: PathLike | None = None, progress: bool = True, **settings: Any) -> Run:
    """Start a run in a new folder, and return it when it has ended.

    The keywords are the settings, with groups as dicts, and they beat the YAML file `config`:
    `evolve(mutator="ast", evaluations=10_000, map={"bins": 8}, out="runs/first")`.
    """
    chosen = parts.resolve(configuration.merge(configuration.read_config(config), settings))
    folder = Path(chosen.out).expanduser() if chosen.out else files.new_folder(chosen.task)
    start, program = parts.find_start(chosen)
    chosen = replace(chosen, start=start, out=None)  # A folder can move: it does not name itself.
    manifest = files.Manifest(configuration.to_plain(chosen), program, files.current_versions())
    with files.create(folder, manifest):
        return _advance(folder, manifest, chosen, progress)


def resume(
    folder: PathLike,
    evaluations: int | None = None,
    *,
    config: PathLike | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Go on with a run, to its own total of evaluations or to a new one.

    `workers` may differ from the run's, and `model` may name another copy of the same weights.
    Any other change is refused.
    """
    folder = Path(folder).expanduser()
    if "out" in settings:
        raise UsageError("a run resumes in its own folder; to have it elsewhere, move the folder")
    files.read_manifest(folder, files.Manifest)  # Only a run folder gets a lock file.
    with files.hold(folder):
        manifest = files.read_manifest(folder, files.Manifest)
        edited = folder / files.SETTINGS
        chosen = configuration.merge(
            manifest.settings,
            configuration.read_config(edited if edited.exists() else None),
            configuration.read_config(config),
            settings if evaluations is None else {**settings, "evaluations": evaluations},
        )
        chosen = replace(parts.resolve(chosen), out=None)
        _require_same_run(manifest, chosen)
        files.warn_of_versions(manifest.versions)
        return _advance(folder, manifest, chosen, progress)


def write_report(folder: PathLike) -> Path:
    """Write report.html afresh, and return its path. The run or pipeline may still be going."""
    if (Path(folder).expanduser() / files.TRAINING).exists():
        from elmjax.methods.invention import results

        return results.write_report(Path(folder).expanduser().absolute())
    run = open_run(folder)
    from elmjax.report.page import render

    settings = configuration.merge(run.settings)
    with closing(parts.make_task(settings)) as task:
        files.write_text(run.folder / files.REPORT, render(run, task))
    return run.folder / files.REPORT


def _advance(folder: Path, manifest: files.Manifest, settings: Settings, progress: bool) -> Run:
    with closing(Database(folder / files.DATABASE)) as database:
        try:
            with stoppable():
                _search(folder, manifest, settings, database, progress)
                _write_results(folder)
                write_report(folder)
        except (KeyboardInterrupt, SystemExit):
            if len(database):
                _write_results(folder)
            if not is_nested():
                log.warning(
                    "Stopped with %d of %d evaluations saved. To go on: elmjax resume %s",
                    *(max(len(database) - 1, 0), settings.evaluations, shlex.quote(str(folder))),
                )
            raise
    return open_run(folder)


def _search(
    folder: Path,
    manifest: files.Manifest,
    settings: Settings,
    database: Database,
    progress: bool,
) -> None:
    from elmjax.report.progress import show_progress
    from elmjax.store.events import Events

    if (done := max(len(database) - 1, 0)) > settings.evaluations:
        raise UsageError(
            f"the run already has {done} evaluations; --evaluations is its new total, "
            f"so {settings.evaluations} is too few"
        )
    with closing(parts.make_task(settings)) as task:
        if not len(database):
            elm(settings, task, database).plant(manifest.program)
        search = elm(settings, task, database)
        with search.stopwatch("load"):
            model = parts.make_model(settings)
        if model and manifest.model_checksum not in (None, model.checksum):
            raise UsageError(
                f"cannot resume with another model: {settings.model} is not the one "
                "that the run began with"
            )
        manifest = replace(
            manifest,
            settings=configuration.to_plain(settings),
            model_checksum=model.checksum if model else None,
        )
        mutate, retraining = parts.make_mutator(settings, model), None
        if model and settings.retrain_every:
            from elmjax.methods.retraining import Retraining

            retraining = Retraining(model, settings, database, folder)
        files.write_text(folder / files.SETTINGS, configuration.to_yaml(settings))
        files.write_json(folder / files.MANIFEST, manifest)

        with (
            closing(Events(folder / files.EVENTS, done)) as events,
            show_progress(open_run(folder).summary, settings.evaluations, progress) as show,
        ):
            for step in search.run(mutate, settings.evaluations, retraining):
                events.write(step)
                show(step)
        if retraining:
            retraining.finish()


def _write_results(folder: Path) -> None:
    run = open_run(folder)
    files.write_text(folder / files.BEST, run.best.program)
    files.write_json(folder / files.SUMMARY, run.summary)


def _require_same_run(manifest: files.Manifest, settings: Settings) -> None:
    # A model is known by its checksum, once the run has loaded it.
    free = (*FREE_ON_RESUME, "model") if manifest.model_checksum else FREE_ON_RESUME
    before = dict(
        configuration.flatten(configuration.to_plain(configuration.merge(manifest.settings)))
    )
    for name, value in configuration.flatten(configuration.to_plain(settings)):
        if name not in free and value != before.get(name):
            raise UsageError(
                f"cannot resume with another {name}: the run has {before.get(name)!r:.80}, "
                f"not {value!r:.80}"
            )
