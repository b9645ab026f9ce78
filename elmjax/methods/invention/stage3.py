"""Stage 3: condition the model on a terrain, by reinforcement (Lehman et al. 2022, section 7)."""

import shlex
from contextlib import closing
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, TypeVar

from elmjax.config import merge_into, read_config
from elmjax.core import Outcome, PathLike, UsageError
from elmjax.methods.invention.data import WalkerRecord, operators
from elmjax.methods.invention.evaluator import WalkerEvaluator
from elmjax.methods.invention.inventor import find_stage, stage_inputs
from elmjax.methods.invention.report import write_report
from elmjax.methods.invention.samples import Sample, sample_programs, start_tokens
from elmjax.methods.invention.settings import Stage3Settings, Stage3Training
from elmjax.report.progress import say
from elmjax.runtime import models, training
from elmjax.runtime.commands import deferred
from elmjax.runtime.hosts import exchange
from elmjax.store import folder as files

if TYPE_CHECKING:
    from elmjax.lm.model import Model
    from elmjax.methods.invention.policy import TerrainPolicy

Settings = TypeVar("Settings", bound=Stage3Settings)


def train_stage3(
    stage2: PathLike,
    *,
    config: PathLike | None = None,
    progress: bool = True,
    **settings: Any,
) -> Path:
    """Train an inventor from a Stage 2 folder and test it, in a new folder, which is returned.

    The keywords are the settings, with groups as dicts, and they beat the YAML file `config`.
    """
    chosen = choose(config, **settings)

    def gather() -> training.Sources[Stage3Training]:
        source, manifest = find_stage(Path(stage2).expanduser().absolute(), "stage2")
        data = {files.PROGRAMS: files.read_lines(source / files.PROGRAMS, WalkerRecord)}
        return training.Sources(chosen, data, manifest.run_settings, str(source))

    return training.begin("stage3", chosen, progress, gather)


def choose(config: PathLike | None = None, **keywords: Any) -> Stage3Training:
    return resolve(merge_into(Stage3Training(), read_config(config), keywords))


def resolve(settings: Settings) -> Settings:
    from elmjax.methods.invention.terrains import same
    from elmjax.tasks.sodarace.terrains import read_terrain

    named = [(name, read_terrain(name)) for name in (*settings.terrains, *settings.unseen)]
    for (name, one), (other_name, other) in combinations(named, 2):
        if same(one, other):
            raise UsageError(f"the terrains {name} and {other_name} are the same; give it once")
    if not 1 <= len(settings.terrains) <= settings.episodes:
        raise UsageError("give at least one terrain, and at least as many episodes as terrains")
    if settings.ten == "table" and (settings.unseen or settings.resnet):
        raise UsageError("a table knows only its own terrains and no picture; set ten to resnet")
    if settings.ten == "resnet" and len(settings.terrains) < 2:
        raise UsageError("a ResNet learns how terrains differ, so give it at least two")
    return replace(settings, resnet=settings.resnet and models.lasting_name(settings.resnet))


def advance(
    job: training.TrainingJob, settings: Stage3Training, progress: bool
) -> training.Summary:
    from elmjax.methods.invention.ppo import PpoLoop
    from elmjax.methods.invention.warm_start import warm_start

    folder, manifest = job.folder, job.manifest
    if not (folder / files.START).exists():
        _copy_start(Path(manifest.source or ""), folder / files.START, settings)
    reference = models.open_model(folder / files.START, settings.dtype, settings.mesh)
    job.require_same("model", reference.checksum)
    job.begin(settings)
    with closing(WalkerEvaluator(manifest, settings.workers, settings.mesh)) as evaluator:
        policy = warm_start(folder, evaluator, settings, progress)
        say("Stage 3: PPO.", progress)
        ending = PpoLoop(policy, evaluator, settings, progress).optimise(reference, folder)
        policy.save(folder / files.MODEL)
        say("Stage 3: testing.", progress)
        records = files.read_lines(folder / files.PROGRAMS, WalkerRecord)
        return ending | _test(policy, reference, records, evaluator, settings)


def _copy_start(source: Path, start: Path, settings: Stage3Training) -> None:
    """The Stage 2 model with an untrained TEN, so that the folder needs no other."""
    from elmjax.methods.invention.policy import TerrainPolicy

    earlier = exchange.from_writer(lambda: files.read_manifest(source, files.Training))
    max_tokens = earlier.settings["max_tokens"]
    model = models.open_model(source / files.MODEL, settings.dtype, settings.mesh)
    TerrainPolicy.new(model, settings, max_tokens, settings.seed).save(start)


def _test(
    policy: "TerrainPolicy",
    reference: "Model",
    records: list[WalkerRecord],
    evaluator: WalkerEvaluator,
    settings: Stage3Training,
) -> dict[str, Any]:
    """Equally many samples for each terrain and of each baseline, all raced on every terrain."""
    from elmjax.methods.invention.metrics import draws
    from elmjax.tasks.sodarace.terrains import read_terrain

    names, count = (*settings.terrains, *settings.unseen), settings.samples
    terrains, seed = list(map(read_terrain, names)), f"test {settings.seed}"

    def figures(samples: list[Sample]) -> dict[str, dict[str, Any]]:
        raced = zip(names, evaluator.race(samples, terrains), strict=True)
        return {name: _describe(samples, outcomes) for name, outcomes in raced}

    matrix = {
        name: figures(policy.sample(policy.vector(name), [0] * count, seed)) for name in names
    }
    plain = sample_programs(
        reference, [start_tokens(reference)] * count, policy.description.max_tokens, seed
    )
    drawn = [Sample(record.program) for record in draws(records, count, settings.seed)]
    baselines = {"stage2": figures(plain), "data": figures(drawn)}
    inventions = {name: matrix[name][name]["program"] for name in names}
    for row in (*matrix.values(), *baselines.values()):
        for cell in row.values():
            del cell["program"]
    return {
        "samples": count,
        "mean_distance": fmean(matrix[name][name]["mean"] for name in settings.terrains),
        "conditioned": matrix,
        "baselines": baselines,
        "inventions": inventions,
        "operators": operators(records),
    }


def _describe(samples: list[Sample], outcomes: list[Outcome]) -> dict[str, Any]:
    """A failure counts as no distance."""
    ran = {s.program: o for s, o in zip(samples, outcomes, strict=True) if o.fitness is not None}
    best = max(ran, key=lambda program: ran[program].fitness or 0, default=None)
    return {
        "mean": fmean(outcome.fitness or 0 for outcome in outcomes),
        "best": 0.0 if best is None else ran[best].fitness,
        "height_of_best": None if best is None else ran[best].descriptors["height"],
        "failed_share": fmean(outcome.fitness is None for outcome in outcomes),
        "distinct": len({outcome.fitness for outcome in ran.values()}),
        "program": best,
    }


def announce(folder: Path) -> list[str]:
    summary = files.read_result(find_stage(folder, "stage3")[0], files.SUMMARY)
    before, rows = summary["baselines"]["stage2"], summary["conditioned"]
    return [
        *([f"{summary['diverged']}."] if summary["diverged"] else []),
        *(
            f"Stage 3, {name}: mean distance {row[name]['mean']:.1f}, "
            f"best {row[name]['best']:.1f}; "
            f"Stage 2's, {before[name]['mean']:.1f} and {before[name]['best']:.1f}."
            for name, row in rows.items()
        ),
        f"To use it: {shlex.join(['elmjax', 'invent', str(folder), '--terrain', [*rows][-1]])}",
    ]


COMMAND = training.TrainingCommand(
    description="Teach a Stage 2 model to invent a walker for a terrain, and test it.",
    settings=Stage3Training,
    inputs=stage_inputs("stage2", "stage2"),
    check=choose,
    start=train_stage3,
    advance=advance,
    trace=deferred("elmjax.methods.invention.dry_run:trace_stage3"),
    report=write_report,
    announce=announce,
    metric="mean_distance",
)
