"""The commands by name, for sweeps and dry runs: how to check and to call each."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from elmjax.config import merge_into, read_config
from elmjax.core import Outcome, UsageError
from elmjax.lm.settings import MeshSettings
from elmjax.methods.elmer_training import training as teaching
from elmjax.methods.invention import diff_model, inventor, pipeline, stage2, stage3
from elmjax.methods.invention.settings import Stage2Training, Stage3Training
from elmjax.mutate.own import NAMES
from elmjax.runs import defaults as choosing
from elmjax.runs import search, tasks
from elmjax.runs.evaluation import evaluate_with
from elmjax.runs.objects import split_own
from elmjax.runs.operators import operator_weights, uses_model
from elmjax.runs.settings import DiffTraining, Settings
from elmjax.runtime import training
from elmjax.store import folder as files
from elmjax.tasks.own.settings import FUNCTION_TASK
from elmjax.tasks.source import read_program

# What a run has after each batch; and what else its summary may have.
RUNNING = ("best_fitness", "qd_score", "niches", "clusters", "mean_fitness", "median_fitness")
FINAL = (
    *("valid_share", "runnable_share", "duplicates", "prompt_tokens", "completion_tokens"),
    *("evaluations", "test_fitness", "perturbed_fitness", "held_out_fitness"),
)


class Command(NamedTuple):
    check: Callable[..., Any]  # From the keywords to settings; or raises UsageError.
    run: Callable[..., Any]  # Takes the inputs, `out` and the keywords, and leaves a summary.json.
    metric: str
    check_inputs: Callable[[Sequence[str]], Any] | None = None  # None if it takes none.


@dataclass(frozen=True)
class InventSettings:
    terrain: str = ""
    samples: int = 64
    temperature: float = 1.0
    seed: int = 0


def _settings(config: str | None = None, preset: str | None = None, **keywords: Any) -> Settings:
    return choosing.choose(read_config(config), *split_own(keywords)[1], preset=preset)


def _check_evolve(**keywords: Any) -> Settings:
    from elmjax.lm.hub import local_folder

    given, (own, _) = choosing.resolve(_settings(**keywords)), split_own(keywords)
    lacks_operator = operator_weights(given).keys() & {*NAMES} and not own.operator
    if lacks_operator or (given.task == FUNCTION_TASK and not own.problem):
        raise UsageError("this needs Python objects that no folder holds; repeat the Python call")
    settings, _ = choosing.complete(given)
    if settings.data and not Path(settings.data).exists():
        raise UsageError(f"there is no file {settings.data}")
    if settings.task in ("sodarace", "regression", "trading"):  # They check what they are given.
        tasks.make_task(replace(settings, mesh=MeshSettings())).close()
    if uses_model(settings) and not settings.server:
        local_folder(settings.model)
    return settings


def _check_invent(**keywords: Any) -> None:
    from elmjax.tasks.sodarace.terrains import read_terrain

    read_terrain(merge_into(InventSettings(), keywords).terrain)


def _checker(defaults: Any, resolve: Callable[[Any], Any] = replace) -> Callable[..., Any]:
    return lambda config=None, **given: resolve(merge_into(defaults, read_config(config), given))


def _with_preset(choose: Callable[..., Any]) -> Callable[..., Any]:
    return lambda config=None, preset=None, **given: choose(preset, read_config(config), given)


def _stage(kind: str) -> Callable[[Sequence[str]], Any]:
    def check(inputs: Sequence[str]) -> None:
        if len(inputs) != 1:
            raise UsageError(f"inputs must name one folder, of Stage {kind[-1]} or a pipeline")
        inventor.find_stage(Path(inputs[0]), kind)

    return check


def _resumable(call: Callable[..., Any], as_list: bool = False) -> Callable[..., Any]:
    def run(inputs: Sequence[str], **keywords: Any) -> None:
        call(*([inputs] if as_list else inputs), resume=True, progress=False, **keywords)

    return run


def _invent(inputs: Sequence[str], out: Path, **keywords: Any) -> None:
    made = inventor.invent(inputs[0], **asdict(merge_into(InventSettings(), keywords)))
    _summarise([invention.outcome for invention in made], out)


def _evaluate(inputs: Sequence[str], out: Path, **keywords: Any) -> None:
    programs = [read_program(Path(name)) for name in inputs]
    _summarise(evaluate_with(programs, _settings(**keywords), split_own(keywords)[0].problem), out)


def _check_programs(inputs: Sequence[str]) -> None:
    if not [read_program(Path(name)) for name in inputs]:
        raise UsageError("inputs must name at least one program file")


def _summarise(outcomes: Sequence[Outcome], out: Path) -> None:
    scores = [outcome.fitness for outcome in outcomes if outcome.fitness is not None]
    summary = {
        "best_fitness": max(scores, default=None),
        "mean_fitness": fmean(scores) if scores else None,  # Of those that ran.
        "runnable_share": len(scores) / len(outcomes),
    }
    out.mkdir(exist_ok=True)
    files.write_json(out / files.SUMMARY, summary)


COMMANDS = {
    "evolve": Command(_check_evolve, _resumable(search.evolve), "best_fitness"),
    "pipeline": Command(
        _with_preset(pipeline.choose), _resumable(pipeline.pipeline), "stage3.mean_distance"
    ),
    "train diff": Command(
        _checker(DiffTraining()),
        _resumable(diff_model.train_diff, as_list=True),
        "held_out_loss",
        training.open_runs,
    ),
    "train stage2": Command(
        _checker(Stage2Training(), stage2.resolve),
        _resumable(stage2.train_stage2, as_list=True),
        "sampling.qd_share",
        training.open_runs,
    ),
    "train stage3": Command(
        _checker(Stage3Training(), stage3.resolve),
        _resumable(stage3.train_stage3),
        "mean_distance",
        _stage("stage2"),
    ),
    "train elmer": Command(
        _with_preset(teaching.choose), _resumable(teaching.train_elmer), "odpo.calibration.spearman"
    ),
    "invent": Command(_check_invent, _invent, "best_fitness", _stage("stage3")),
    "evaluate": Command(_check_evolve, _evaluate, "mean_fitness", _check_programs),
}
