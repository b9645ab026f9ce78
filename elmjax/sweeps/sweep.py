"""The life of a sweep. The same call starts it, goes on with it, and adds a worker to it."""

import hashlib
import logging
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from elmjax import config as configuration
from elmjax.config import Layer, flatten
from elmjax.core import PathLike, Unavailable, UsageError, printable
from elmjax.runs.objects import split_own
from elmjax.runtime.hosts.cluster import place
from elmjax.runtime.job import Job, open_job
from elmjax.runtime.launch import Launch
from elmjax.store import folder as files
from elmjax.sweeps.checks import checked
from elmjax.sweeps.results import Sweep, describe
from elmjax.sweeps.settings import SweepSettings
from elmjax.sweeps.space import read_space
from elmjax.sweeps.study import Study, read_trials
from elmjax.sweeps.trials import Attempt

log = logging.getLogger("elmjax")


def sweep(config: PathLike | None = None, *, progress: bool = True, **settings: Any) -> Sweep:
    """Run the trials that are left, and return the sweep. The keywords beat the YAML file."""
    shared = settings.get("settings")
    own, (_, named) = split_own(shared if isinstance(shared, Mapping) else {})
    objects = {
        n: shared[n] for n, part in zip(("task", "mutator"), own, strict=True) if part and shared
    }
    layers = configuration.read_config(config), settings | ({"settings": named} if objects else {})
    given = checked(configuration.merge_into(SweepSettings(), *layers), objects)
    if given.jobs > 1 and (objects or given.mirror):
        raise UsageError("with a mirror, or with Python objects as settings, a sweep has one job")
    if place()[1] > 1:
        raise UsageError("a sweep's workers each work alone, so this process may join no hosts")
    launch = Launch(given.out, resume=True, mirror=given.mirror)
    folder = Path(given.out).expanduser() if given.out else files.new_folder("sweep")
    how = "run the same call again" if objects else ""
    stored = configuration.to_stored(given)
    del stored["jobs"]
    manifest = files.SweepManifest(stored, files.current_versions(), _configs(given))
    with open_job(
        folder,
        launch,
        files.SweepManifest,
        create=lambda: (manifest, {}),
        reopen=lambda before: _same_sweep(folder, before, manifest),
        how=how,
        shared=True,
    ) as job:
        with _helpers(folder, given.jobs - 1, progress):
            waiting = _work(job, given, objects, progress)
        if given.jobs > 1:  # A helper may have died, and left its trial open.
            waiting = _work(job, given, objects, progress)
        files.write_json(folder / files.SUMMARY, (result := Sweep(folder)).summary)
        result.write_report()
        if waiting:
            raise Unavailable(f"{len(waiting)} trials could not end: {waiting.popitem()[1]}")
    return result


def resume_sweep(folder: Path, **settings: Any) -> Sweep:
    return sweep(**files.read_manifest(folder, files.SweepManifest).settings | settings, out=folder)


def help_with(folder: Path, progress: bool) -> None:
    with open_job(folder, Launch(), files.SweepManifest, how=None, shared=True) as job:
        _work(job, configuration.merge_into(SweepSettings(), job.manifest.settings), {}, progress)


def _same_sweep(
    folder: Path, before: files.SweepManifest, now: files.SweepManifest
) -> files.SweepManifest:
    scored = any(trial.user_attrs.get("values") for trial in read_trials(folder))
    free = ["trials", *["metric"] * (not scored)]
    known = configuration.completed(before.settings, SweepSettings)
    del known["jobs"]
    for one, other in ((known, now.settings), (now.settings, known)):
        configuration.require_unchanged(one, other, free)
    if [*before.settings["vary"]] != [*now.settings["vary"]]:
        raise UsageError("cannot resume with the settings of vary in another order")
    return replace(before, settings=now.settings) if scored else now


def _configs(settings: SweepSettings) -> str:
    varied = read_space(settings.vary).get("config")
    names = varied.examples if varied is not None else [settings.settings.get("config")]
    layers = [sorted(map(repr, flatten(configuration.read_config(name)))) for name in names]
    return hashlib.blake2b(repr(layers).encode(), digest_size=16).hexdigest()


def _work(
    job: Job[files.SweepManifest], settings: SweepSettings, objects: Layer, progress: bool
) -> dict[int, Unavailable]:
    """Gives the trials that stay open since something outside failed, such as a server."""
    from elmjax.report.progress import say

    folder = job.folder
    study, waiting = Study(folder, settings), dict[int, Unavailable]()
    while True:
        if _configs(settings) != files.read_manifest(folder, files.SweepManifest).config_checksum:
            raise UsageError("a config file has changed since the sweep began; put it back")
        with ExitStack() as stack:
            if not (trial := study.claim(stack, waiting)):
                return waiting
            try:
                Attempt(trial, study, folder, settings, objects).run()
            except Unavailable as error:
                waiting[trial.number] = error
            finally:
                ends = sum(t.state.is_finished() for t in study.optuna.get_trials(deepcopy=False))
                job.note_saved(f"{ends} of {settings.trials} trials")
        ended = describe(study.optuna.get_trials(deepcopy=False)[trial.number], folder, settings)
        result = ended.state if ended.value is None else f"{settings.metric} {ended.value:.5g}"
        if ended.error:
            log.warning("%s", printable(f"Trial {ended.label} | failed: {ended.error}"))
        else:
            say(printable(f"Trial {ended.label} | {result}"), progress)
        job.pause(hurry=True)


@contextmanager
def _helpers(folder: Path, count: int, progress: bool) -> Iterator[None]:
    """Further workers. They end with this one, and it waits for their last trials."""
    if count:
        import jax

        if jax.default_backend() == "tpu":
            raise UsageError("only one process can own a TPU; leave out jobs")
    command = [sys.executable, "-m", __package__, str(folder.absolute()), str(progress)]
    processes: list[subprocess.Popen[bytes]] = []
    try:
        for _ in range(count):
            processes.append(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        yield
        for process in processes:
            process.wait()
    finally:
        for process in processes:
            process.terminate()
        for process in processes:
            process.wait()
