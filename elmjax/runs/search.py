"""The life of a run: start it, stop it, resume it, write up its results."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elmjax import config as configuration
from elmjax.core import Candidate, PathLike, Unavailable, UsageError
from elmjax.mutate.language_model import LanguageModel
from elmjax.runs import defaults, gp, operators, populations, servers, tasks
from elmjax.runs.held_out import write_held_out
from elmjax.runs.objects import Own, split_own
from elmjax.runs.reports import write_report
from elmjax.runs.run import Run, open_run
from elmjax.runs.settings import Settings, read_settings
from elmjax.runtime import job, models
from elmjax.runtime.hosts import exchange
from elmjax.runtime.hosts.sharing import SharedModel, SharedTask
from elmjax.runtime.launch import Launch
from elmjax.search.stopwatch import Stopwatch
from elmjax.store import folder as files
from elmjax.store.database import Database
from elmjax.tasks.own.settings import FUNCTION_TASK

if TYPE_CHECKING:
    from elmjax.lm.model import Model
    from elmjax.runs.learning import Learning

log = logging.getLogger("elmjax")

FREE_ON_RESUME = (
    *("evaluations", "token_budget", "workers", "trading.final_test", "mesh.model"),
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
    own, layers = split_own(settings)
    given = defaults.choose(configuration.read_config(config), *layers, preset=preset)
    folder = job.choose_folder(given, Path(given.task).name)

    def create():
        chosen, program = defaults.complete(given)
        if chosen.retrain_every:
            chosen = models.with_batches(chosen, models.count_copies(chosen.mesh))
        return files.Manifest(configuration.to_plain(chosen), program, files.current_versions()), {}

    def reopen(manifest):
        chosen, _ = defaults.complete(given)
        batch = chosen.train.batch or manifest.settings["train"]["batch"]
        return _same_run(manifest, replace(chosen, train=replace(chosen.train, batch=batch)))

    return _advance(folder, given, dict(create=create, reopen=reopen), own, progress)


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
    have moved. Any other change is refused. A `Problem` or an operator of your own is needed again.
    """
    place = Path(folder).expanduser()
    if "out" in settings:
        raise UsageError("a run resumes in its own folder; to have it elsewhere, move the folder")
    own, (*_, keywords) = split_own(settings)
    total = {} if evaluations is None else {"evaluations": evaluations}
    layers = configuration.read_config(config), keywords, total

    def enter(manifest):
        edited = place / files.SETTINGS
        stored = manifest.settings, configuration.read_config(edited if edited.exists() else None)
        return _same_run(manifest, defaults.resolve(read_settings(*stored, *layers)))

    return _advance(
        place, replace(read_settings(*layers), resume=True), dict(reopen=enter), own, progress
    )


def _advance(
    folder: Path,
    launch: Launch,
    enter: Callable[[ExitStack], tuple[files.Manifest, Settings]],
    own: Own,
    progress: bool,
) -> Run:
    how = f"elmjax.resume({str(folder)!r}, {own.keywords})" if own.keywords else ""
    with (
        job.open_job(folder, launch, files.Manifest, how=how, **enter) as opened,
        closing(Database(opened.folder / files.DATABASE)) as database,
    ):
        folder, manifest = opened.folder, opened.manifest
        settings = read_settings(manifest.settings)
        try:
            with closing(tasks.make_task(settings, own.problem)) as task:
                shown = progress and exchange.writes()
                named = _search(folder, manifest, settings, database, task, own, shown)
            write_held_out(open_run(folder), settings, named)
        except (KeyboardInterrupt, SystemExit, Unavailable, job.Halted):
            opened.note_saved(f"{max(len(database) - 1, 0)} of {settings.evaluations} evaluations")
            if len(database):
                _write_results(folder)
            raise
        _write_results(folder)
        write_report(folder)
    return open_run(folder)


def _search(
    folder: Path,
    manifest: files.Manifest,
    settings: Settings,
    database: Database,
    task: Any,
    own: Own,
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
    exchange.require_same("task or data", task_checksum)
    if not (resumed := len(database)):
        if (folder / files.SETTINGS).exists():  # It is written after the seed's row.
            raise UsageError(
                f"{folder / files.DATABASE} is empty or was deleted, though the run had begun; "
                f"restore it, or start anew: elmjax evolve --config {folder / files.SETTINGS}"
            )
        populations.make_search(settings, SharedTask(task), database).plant(manifest.program)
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
    exchange.require_same("model", model and model.checksum)
    manifest = replace(
        manifest,
        settings=configuration.to_stored(settings),
        model_checksum=model.checksum if model else None,
        task_checksum=task_checksum,
    )
    with ExitStack() as stack:
        writer = _writer(settings, model, stack)
        search = populations.make_search(settings, SharedTask(task), database, writer)
        search.stopwatch = stopwatch
        mutate = operators.make_mutator(settings, writer, task, database, own.operator)
        learning = _learning(settings, model, database, folder)
        files.write_text(folder / files.SETTINGS, configuration.to_yaml(manifest.settings))
        files.write_json(folder / files.MANIFEST, manifest)
        events = stack.enter_context(closing(Events(folder / files.EVENTS, done)))
        if about := getattr(task, "about", ""):
            say(about, progress)
        summary = open_run(folder).summary
        show = stack.enter_context(show_progress(summary, settings.evaluations, progress))
        for step in search.run(mutate, settings.evaluations, learning):
            events.write(step)
            show(step)
            job.pause()
            job.tell_watcher(step.entries[-1].candidate.id / settings.evaluations, step.metrics)
        named = gp.name_best(settings, database, writer)
    if len(database) <= settings.evaluations:
        log.warning("The token budget is spent. To go on, resume with a larger --token-budget.")
    if learning:
        learning.finish()
    return named


def _writer(settings: Settings, model: "Model | None", stack: ExitStack) -> LanguageModel | None:
    if settings.server:
        return SharedModel(stack.enter_context(closing(servers.connect(settings))))
    if not model:
        return None
    from elmjax.mutate.local import LocalModel

    return SharedModel(LocalModel(model))


def _learning(
    settings: Settings, model: "Model | None", database: Database, folder: Path
) -> "Learning | None":
    if not (model and settings.retrain_every):
        return None
    from elmjax.methods.evotune import EvoTune
    from elmjax.runs.retraining import Retraining

    kind = EvoTune if settings.method == "evotune" else Retraining
    return kind(model, settings, database, folder)


def _write_results(folder: Path) -> None:
    run = open_run(folder)
    files.write_text(folder / files.BEST, run.best.program)
    files.write_json(folder / files.SUMMARY, run.summary)


def _same_run(manifest: files.Manifest, settings: Settings) -> tuple[files.Manifest, Settings]:
    # What has a checksum is known by that, wherever it now lies.
    free = [*FREE_ON_RESUME]
    free += ["model"] if manifest.model_checksum else []
    free += ["server"] if manifest.settings.get("server") and settings.server else []
    free += ["data"] if manifest.task_checksum else []
    free += ["task"] if manifest.task_checksum and settings.task not in tasks.BUILT_IN else []
    before = configuration.completed(manifest.settings, Settings)
    configuration.require_unchanged(before, configuration.to_stored(settings), free)
    files.warn_of_versions(manifest.versions)
    return replace(manifest, settings=configuration.to_plain(settings))
