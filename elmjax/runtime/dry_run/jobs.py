"""The steps of each kind of job, in order."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from jax.sharding import Mesh

from elmjax import config
from elmjax.lm.architecture import read_architecture
from elmjax.lm.shapes import architecture_of
from elmjax.lm.transformer import Transformer
from elmjax.methods.elmer_training.settings import ElmerTraining
from elmjax.methods.invention.diff_model import starting_model
from elmjax.methods.invention.inventor import find_stage
from elmjax.methods.invention.settings import PipelineSettings, Stage2Settings, Stage3Settings
from elmjax.mutate.settings import SamplingSettings
from elmjax.runs import defaults, operators
from elmjax.runs.settings import DiffTraining, Settings, read_settings
from elmjax.runtime import training
from elmjax.runtime.dry_run import steps
from elmjax.runtime.dry_run.memory import Need, abstract_model, pretend, size_of
from elmjax.store import folder as files
from elmjax.tasks.sodarace.settings import SodaraceSettings
from elmjax.train.scratch import config_for
from elmjax.train.settings import DpoSettings

PROMPT = 1024  # Tokens. Real prompts come only from a real run.


def needs(command: str, settings: Any, inputs: Any) -> Iterator[Need]:
    """`settings` have been checked. `inputs` are the folders that the command takes, if any."""
    return JOBS[command](settings, inputs, pretend(settings.mesh))


def _evolve(settings: Settings, _: Any, mesh: Mesh, stage: str = "") -> Iterator[Need]:
    assert settings.batch and settings.siblings
    if settings.task == "sodarace":
        yield steps.racing(f"{stage}races", settings.sodarace, settings.batch, mesh)
    elif settings.task == "trading":
        yield steps.backtesting(settings.trading, settings.data)
    if settings.server or not operators.uses_model(settings):
        return
    model = _model(settings, mesh)
    if settings.method == "evotune":
        yield steps.preferring(f"{stage}DPO", model, settings.train, settings.dpo)
    elif settings.retrain_every:
        yield steps.supervising(f"{stage}retraining", model, settings.train)
    prompts = -(-settings.batch // settings.siblings)
    for group in sorted(operators.groups_asked(settings)):
        own = getattr(settings, group)
        need = steps.sampling(
            f"{stage}sampling ({group})", model, settings.batch, prompts, PROMPT, own
        )
        yield need._replace(weights=need.weights * (2 if settings.retrain_every else 1))


def _diff(settings: DiffTraining, runs: Any, mesh: Mesh) -> Iterator[Need]:
    name = starting_model(settings, training.open_runs(runs))
    yield steps.supervising("SFT", _model(replace(settings, model=name), mesh), settings.train)


def _stage2(settings: Stage2Settings, runs: Any, mesh: Mesh, stage: str = "") -> Iterator[Need]:
    if not stage:
        training.open_runs(runs)
    model = _model(settings, mesh)
    longest = min(settings.max_tokens, model.shape.context - 1)
    yield (need := steps.supervising(f"{stage}SFT", model, settings.train, longest + 1))
    tests = _writing(f"{stage}sampling", model, settings.samples, longest)
    yield tests._replace(weights=need.weights + 2 * tests.weights)  # It tests two checkpoints.


def _stage3(settings: Stage3Settings, stage2: Any, mesh: Mesh) -> Iterator[Need]:
    source, manifest = find_stage(Path(stage2).expanduser(), "stage2")
    model = abstract_model(architecture_of(str(source / files.MODEL)), settings.dtype, mesh)
    race = read_settings(manifest.run_settings or {}).sodarace
    yield from _inventing(settings, model, manifest.settings["max_tokens"], race, "")


def _inventing(
    settings: Stage3Settings, model: Transformer, tokens: int, race: SodaraceSettings, stage: str
) -> Iterator[Need]:
    longest, warm = min(tokens, model.shape.context - 1), settings.warm_start
    rows = max(settings.episodes, settings.samples, warm.samples if warm.rounds else 0)
    if warm.rounds:
        prefix = steps.conditioning(model, settings)
        yield steps.supervising(f"{stage}warm start", model, warm.train, longest + 1, prefix)
    yield (need := steps.reinforcing(f"{stage}PPO", model, settings, longest + 1))
    yield steps.beside(_writing(f"{stage}sampling", model, rows, longest), need)
    yield steps.beside(steps.racing(f"{stage}races", race, rows, model.mesh), need)


def _pipeline(settings: PipelineSettings, _: Any, mesh: Mesh) -> Iterator[Need]:
    evolve, second, third = (
        defaults.resolve(read_settings(config.to_plain(settings.stage1.evolve))),
        settings.stage2,
        settings.stage3,
    )
    yield from _evolve(evolve, None, mesh, "Stage 1: ")
    if settings.stage1.tune:
        yield steps.supervising("Stage 1: SFT on diffs", _model(evolve, mesh), evolve.train)
    yield from _stage2(second, None, mesh, "Stage 2: ")
    model = _model(replace(second, dtype=third.dtype), mesh)
    yield from _inventing(third, model, second.max_tokens, evolve.sodarace, "Stage 3: ")


def _elmer(settings: ElmerTraining, _: Any, mesh: Mesh) -> Iterator[Need]:
    model = _model(settings, mesh)
    yield steps.backtesting(settings.trading, settings.data)
    yield steps.supervising("SFT", model, settings.sft)
    if settings.odpo.parents:
        need = steps.preferring("oDPO", model, settings.odpo, DpoSettings("reverse"))
        reference = need.weights - size_of(model)  # It is kept from round to round.
        yield need._replace(weights=need.weights + reference)
    yield steps.sampling(
        "sampling", model, 3 * settings.tests, settings.tests, PROMPT, settings.elmer
    )


def _writing(step: str, model: Transformer, rows: int, tokens: int) -> Need:
    return steps.sampling(step, model, rows, 1, 1, SamplingSettings(top_k=0, max_new_tokens=tokens))


def _model(settings: Any, mesh: Mesh) -> Transformer:
    if settings.model:
        return abstract_model(architecture_of(settings.model), settings.dtype, mesh)
    settings.scratch.check()
    shape = read_architecture(config_for(settings.scratch, settings.scratch.vocabulary))
    return abstract_model(shape, settings.dtype, mesh)


JOBS: dict[str, Callable[[Any, Any, Mesh], Iterator[Need]]] = {
    "evolve": _evolve,
    "pipeline": _pipeline,
    "train diff": _diff,
    "train stage2": _stage2,
    "train stage3": _stage3,
    "train elmer": _elmer,
}
