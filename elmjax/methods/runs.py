"""The life of a run: start it, stop it, resume it, write up its results."""

import contextlib
import logging
import os
import shlex
import time
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from elmjax.core import UsageError
from elmjax.methods import config as configuration
from elmjax.methods import parts
from elmjax.methods.elm import elm
from elmjax.methods.settings import Settings
from elmjax.methods.signals import stoppable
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
    chosen = parts.resolve(configuration.merge(_read_config(config), settings))
    folder = Path(chosen.out).expanduser() if chosen.out else _new_folder(chosen.task)
    start, program = parts.find_start(chosen.start)
    chosen = replace(chosen, start=start, out=None)  # A folder can move: it does not name itself.
    manifest = files.Manifest(configuration.to_plain(chosen), program, files.current_versions())
    existed = folder.exists()
    with files.create(folder, manifest):
        try:
            return _advance(folder, manifest, chosen, progress)
        except UsageError:
            if not (folder / files.SETTINGS).exists():  # Written once the seed and model are good.
                files.discard(folder)
                with contextlib.suppress(OSError):
                    if not existed:
                        folder.rmdir()
            raise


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
    files.read_manifest(folder)  # Only a run folder gets a lock file.
    with files.hold(folder):
        manifest = files.read_manifest(folder)
        edited = folder / files.SETTINGS
        chosen = configuration.merge(
            manifest.settings,
            _read_config(edited if edited.exists() else None),
            _read_config(config),
            settings if evaluations is None else {**settings, "evaluations": evaluations},
        )
        chosen = replace(parts.resolve(chosen), out=None)
        _require_same_run(manifest, chosen)
        now = files.current_versions()
        if changed := [name for name, old in manifest.versions.items() if now.get(name) != old]:
            log.warning(
                "Versions differ from the run's, so results may too: %s", ", ".join(changed)
            )
        return _advance(folder, manifest, chosen, progress)


def write_report(folder: PathLike) -> Path:
    """Write a run's report.html afresh, and return its path. The run may still be going."""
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
            log.warning(
                "Stopped with %d of %d evaluations saved. To go on: elmjax resume %s",
                max(len(database) - 1, 0),
                settings.evaluations,
                shlex.quote(str(folder)),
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
        files.write_text(folder / files.SETTINGS, configuration.to_yaml(settings))
        files.write_json(folder / files.MANIFEST, manifest)

        with (
            closing(Events(folder / files.EVENTS, done)) as events,
            show_progress(open_run(folder).summary, settings.evaluations, progress) as show,
        ):
            for step in search.run(parts.make_mutator(settings, model), settings.evaluations):
                events.write(step)
                show(step)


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


def _read_config(path: PathLike | None) -> configuration.Layer:
    return {} if path is None else configuration.read_yaml(Path(path).expanduser())


def _new_folder(task: str) -> Path:
    stem = f"{task}-{time.strftime('%Y%m%d-%H%M%S')}"
    names = (Path("runs", f"{stem}-{n}" if n > 1 else stem) for n in count(1))
    return next(folder for folder in names if not folder.exists())
