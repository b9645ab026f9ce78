"""The life of a run: start it, stop it, resume it, write up its results."""

import logging
import os
import shlex
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elmjax.core import Candidate, Unavailable, UsageError
from elmjax.methods import choosing, llm_gp, models, operators, populations, servers, tasks
from elmjax.methods import config as configuration
from elmjax.methods.held_out import write_held_out
from elmjax.methods.settings import Settings
from elmjax.methods.signals import is_nested, stoppable
from elmjax.mutate.answers import Writer
from elmjax.search.stopwatch import Stopwatch
from elmjax.store import folder as files
from elmjax.store.database import Database
from elmjax.store.run import Run, open_run, read_database
from elmjax.tasks.own.settings import FUNCTION_TASK, Problem

if TYPE_CHECKING:
    from elmjax.lm.model import Model

log = logging.getLogger("elmjax")

PathLike = str | os.PathLike[str]
FREE_ON_RESUME = (
    *("evaluations", "token_budget", "workers", "trading.test"),
    *(f"remote.{name}" for name in ("concurrency", "retries", "seconds", "key_variable")),
)


def evolve(
    *,
    config: PathLike | None = None,
    preset: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Start a run in a new folder, and return it when it has ended.

    The keywords are the settings, with groups as dicts. They beat the YAML file `config`, which
    beats the preset: `evolve(mutator="ast", evaluations=10_000, map={"bins": 8})`.
    """
    problem, layers = tasks.split_problem(settings)
    given = choosing.choose(configuration.read_config(config), *layers, preset=preset)
    chosen = choosing.resolve(given)
    folder = (
        Path(chosen.out).expanduser() if chosen.out else files.new_folder(Path(chosen.task).name)
    )
    start, program = tasks.find_start(chosen)
    chosen = tasks.fit_to(chosen, program, chosen.population in populations.MAPS)
    chosen = replace(chosen, start=start, out=None)  # A folder can move: it does not name itself.
    manifest = files.Manifest(configuration.to_plain(chosen), program, files.current_versions())
    with files.create(folder, manifest):
        return _advance(folder, manifest, chosen, problem, progress)


def resume(
    folder: PathLike,
    evaluations: int | None = None,
    *,
    config: PathLike | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Go on with a run, to its own total of evaluations or to a new one.

    `FREE_ON_RESUME` may differ from the run's, and the model, server, task folder and data may
    have moved. Any other change is refused. A run of a `Problem` needs it again, as `task`.
    """
    folder = Path(folder).expanduser()
    if "out" in settings:
        raise UsageError("a run resumes in its own folder; to have it elsewhere, move the folder")
    problem, _ = tasks.split_problem(settings)
    settings = {
        name: value for name, value in settings.items() if value is not problem or not problem
    }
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
        chosen = replace(choosing.resolve(chosen), out=None)
        _require_same_run(manifest, chosen)
        files.warn_of_versions(manifest.versions)
        return _advance(folder, manifest, chosen, problem, progress)


def write_report(folder: PathLike) -> Path:
    """Write report.html afresh, and return its path. The run or pipeline may still be going."""
    if (Path(folder).expanduser() / files.TRAINING).exists():
        from elmjax.methods.invention import results

        return results.write_report(Path(folder).expanduser().absolute())
    run = open_run(folder)
    from elmjax.report.page import render

    settings = configuration.merge(run.settings)
    with ExitStack() as stack:
        races = settings.task == "sodarace"  # Other tasks have nothing to replay.
        task = stack.enter_context(closing(tasks.make_task(settings))) if races else None
        ledger = stack.enter_context(read_database(run.folder))
        page = render(run, populations.make_population(settings, ledger), task)
    files.write_text(run.folder / files.REPORT, page)
    return run.folder / files.REPORT


def _advance(
    folder: Path,
    manifest: files.Manifest,
    settings: Settings,
    problem: Problem | None,
    progress: bool,
) -> Run:
    with closing(Database(folder / files.DATABASE)) as database:

        def where() -> str:
            how = f"elmjax resume {shlex.quote(str(folder))}"
            how = f"elmjax.resume({str(folder)!r}, task=problem)" if problem else how
            saved = f"{max(len(database) - 1, 0)} of {settings.evaluations} evaluations saved"
            return f"Stopped with {saved}. To go on: {how}"

        try:
            with stoppable(), closing(tasks.make_task(settings, problem)) as task:
                named = _search(folder, manifest, settings, database, task, progress)
                write_held_out(open_run(folder), settings, named)
                _write_results(folder)
                write_report(folder)
        except Unavailable as error:
            _write_results(folder)
            raise Unavailable(f"{error}\n{where()}") from None
        except (KeyboardInterrupt, SystemExit):
            if len(database):
                _write_results(folder)
            if not is_nested():
                log.warning("%s", where())
            raise
    return open_run(folder)


def _search(
    folder: Path,
    manifest: files.Manifest,
    settings: Settings,
    database: Database,
    task: Any,
    progress: bool,
) -> Candidate | None:
    """Gives the candidate that the model names as the best, if it is asked."""
    from elmjax.report.progress import say, show_progress
    from elmjax.store.events import Events

    if (done := max(len(database) - 1, 0)) > settings.evaluations:
        raise UsageError(
            f"the run already has {done} evaluations; --evaluations is its new total, "
            f"so {settings.evaluations} is too few"
        )
    if manifest.task_checksum not in (None, task_checksum := getattr(task, "checksum", None)):
        raise UsageError("cannot resume with another task: its evaluator or its data has changed")
    if not (resumed := len(database)):
        populations.make_search(settings, task, database).plant(manifest.program)
    seed = next(database.candidates(0, 1)).outcome
    if resumed and settings.task == FUNCTION_TASK:  # It has no checksum, and may be noisy.
        (now,) = task.build([manifest.program])
        if now.fitness != seed.fitness:
            doubt = "The starting program scored %s, and now %s. Is it the same function?"
            log.warning(doubt, seed.fitness, now.fitness)
    if unknown := sorted(settings.map.bounds.keys() - seed.descriptors.keys()):
        log.warning("map.bounds names %s, which the task does not give.", ", ".join(unknown))
    with (stopwatch := Stopwatch())("load"):
        model = models.make_model(settings)
    if model and manifest.model_checksum not in (None, model.checksum):
        raise UsageError(
            f"cannot resume with another model: {settings.model} is not the one "
            "that the run began with"
        )
    manifest = replace(
        manifest,
        settings=configuration.to_plain(settings),
        model_checksum=model.checksum if model else None,
        task_checksum=task_checksum,
    )
    with ExitStack() as stack:
        writer = _writer(settings, model, stack)
        search = populations.make_search(settings, task, database, writer)
        search.stopwatch = stopwatch
        mutate = operators.make_mutator(settings, writer, task, database)
        learning = _learning(settings, model, database, folder)
        files.write_text(folder / files.SETTINGS, configuration.to_yaml(settings))
        files.write_json(folder / files.MANIFEST, manifest)
        events = stack.enter_context(closing(Events(folder / files.EVENTS, done)))
        if about := getattr(task, "about", ""):
            say(about, progress)
        summary = open_run(folder).summary
        show = stack.enter_context(show_progress(summary, settings.evaluations, progress))
        for step in search.run(mutate, settings.evaluations, learning):
            events.write(step)
            show(step)
        named = llm_gp.name_best(settings, database, writer)
    if len(database) <= settings.evaluations:
        log.warning("The token budget is spent. To go on, resume with a larger --token-budget.")
    if learning:
        learning.finish()
    return named


def _writer(settings: Settings, model: "Model | None", stack: ExitStack) -> Writer | None:
    if not model:
        return stack.enter_context(closing(servers.connect(settings))) if settings.server else None
    from elmjax.mutate.local import LocalWriter

    return LocalWriter(model)


def _learning(settings: Settings, model: "Model | None", database: Database, folder: Path) -> Any:
    if not (model and settings.retrain_every):
        return None
    from elmjax.methods.evotune import Tuning
    from elmjax.methods.retraining import Retraining

    kind = Tuning if settings.method == "evotune" else Retraining
    return kind(model, settings, database, folder)


def _write_results(folder: Path) -> None:
    run = open_run(folder)
    files.write_text(folder / files.BEST, run.best.program)
    files.write_json(folder / files.SUMMARY, run.summary)


def _require_same_run(manifest: files.Manifest, settings: Settings) -> None:
    # What has a checksum is known by that, wherever it now lies.
    free = [*FREE_ON_RESUME]
    free += ["model"] if manifest.model_checksum else []
    free += ["server"] if manifest.settings.get("server") and settings.server else []
    free += ["data"] if manifest.task_checksum else []
    free += ["task"] if manifest.task_checksum and settings.task not in tasks.BUILT_IN else []
    before = dict(
        configuration.flatten(configuration.to_plain(configuration.merge(manifest.settings)))
    )
    for name, value in configuration.flatten(configuration.to_plain(settings)):
        if name not in free and value != before.get(name):
            raise UsageError(
                f"cannot resume with another {name}: the run has {before.get(name)!r:.80}, "
                f"not {value!r:.80}"
            )
