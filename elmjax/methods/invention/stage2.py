"""Stage 2: teach a model to write the evolved walkers (Lehman et al. 2022, section 6)."""

import logging
from contextlib import closing
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from elmjax.config import merge_into, read_config
from elmjax.core import PathLike, UsageError
from elmjax.methods.invention import data
from elmjax.methods.invention.evaluator import WalkerEvaluator
from elmjax.methods.invention.report import write_report
from elmjax.methods.invention.samples import start_tokens
from elmjax.methods.invention.settings import SIZES, Stage2Settings, Stage2Training
from elmjax.report.progress import say
from elmjax.runtime import models, room, training
from elmjax.runtime.commands import deferred
from elmjax.store import folder as files
from elmjax.store.disk import Write
from elmjax.tasks.sodarace.settings import HELD_OUT_WALKERS
from elmjax.tasks.source import read_program, tidy
from elmjax.train.settings import ScratchSettings

if TYPE_CHECKING:
    from elmjax.lm.model import Model
    from elmjax.train.packing import Example

log = logging.getLogger("elmjax")

# The folder of the checkpoint that is lowest in each loss.
LOWEST = {"training_loss": files.MODEL, "test_loss": "model-lowest-test-loss"}
Settings = TypeVar("Settings", bound=Stage2Settings)
SHAPE = ("layers", "width", "heads", "hidden")


def train_stage2(
    runs: training.Runs,
    *,
    config: PathLike | None = None,
    progress: bool = True,
    **settings: Any,
) -> Path:
    """Train a model to write whole walkers, on those of finished runs, and test it.

    Args:
        runs: One Sodarace run or several, as `Run` objects or folders. From a run with a score of
            your own, the walkers are chosen by that score, and then measured by their distance.
        config: A YAML file of settings.
        progress: Whether to show progress on stderr.
        **settings: Those of `elmjax train stage2`, with groups as dicts. They beat the file.
            `model` is a name on the Hub, a folder, or a model that was loaded from one.

    Returns:
        The new folder, which `train_stage3` takes.

    Raises:
        UsageError: If a setting is wrong, a run is of another task, or the runs hold too few
            distinct walkers.
    """
    chosen = choose(config, **settings)

    def gather() -> training.Sources[Stage2Training]:
        records, run_settings = data.gather(training.open_runs(runs), chosen.data)
        return training.Sources(chosen, {files.PROGRAMS: records}, run_settings)

    return training.begin("stage2", chosen, progress, gather)


def choose(config: PathLike | None = None, **keywords: Any) -> Stage2Training:
    return resolve(merge_into(Stage2Training(), read_config(config), models.with_names(keywords)))


def resolve(settings: Settings) -> Settings:
    """Check the settings, and make the names of files lasting."""
    scratch, usual = settings.scratch, ScratchSettings()
    if settings.model and (settings.size or scratch != usual):
        raise UsageError("size and the scratch settings shape a new model; leave out model")
    if not settings.model and settings.train.lora_rank:
        raise UsageError("a new model trains every weight; leave out train.lora_rank")
    if settings.size:
        shape: dict[str, Any] = dict(zip(SHAPE, SIZES[settings.size], strict=True))
        if any(getattr(scratch, k) not in (getattr(usual, k), v) for k, v in shape.items()):
            raise UsageError("give size, or a shape in the scratch settings, but not both")
        scratch = replace(scratch, **shape)
    scratch.check()
    complete = settings.complete and tuple(
        str(Path(p).expanduser().absolute()) for p in settings.complete
    )
    _held_out_walkers(complete)
    return replace(
        settings,
        model=settings.model and models.lasting_name(settings.model),
        scratch=scratch,
        complete=complete,
        train=settings.train if settings.model else replace(settings.train, lora_rank=0),
    )


def advance(
    job: training.TrainingJob, settings: Stage2Training, progress: bool
) -> training.Summary:
    from elmjax.lm.device_memory import reserving, size_of
    from elmjax.methods.invention.metrics import Stage2Metrics
    from elmjax.runtime.sizes import bytes_of
    from elmjax.train.learner import Learner
    from elmjax.train.sft import SftTrainer

    folder, rules = job.folder, job.manifest.run_settings
    walkers = _held_out_walkers(settings.complete)
    records = files.read_lines(folder / files.PROGRAMS, data.WalkerRecord)
    texts = [
        [data.text_of(s, settings.annotate) for s in records if s.held_out == held]
        for held in (False, True)
    ]
    start = settings.model or models.new_model(folder, texts[0], settings.scratch, settings.seed)
    model = models.open_model(start, settings.dtype, settings.mesh)
    examples, tests = _tokenise(model, texts, settings.max_tokens)
    learner = Learner(model.transformer, settings.train, settings.seed)
    history = files.read_result(folder, files.HISTORY, [])

    def measure(step: int) -> dict[str, float]:
        """At each checkpoint. The training loss is that of as many programs as are held out."""
        history[:] = [row for row in history if row["step"] < step]
        sets = zip(LOWEST, (examples[: len(tests)], tests), strict=True)
        losses = {name: trainer.evaluate(chosen) for name, chosen in sets}
        model.transformer, model.writes_diffs = learner.model(), False
        for name, loss in losses.items():
            if all(loss < row[name] for row in history):
                with files.staged(folder / LOWEST[name]) as stage:
                    model.export(stage)
        history.append({"step": step, **losses})
        files.write_json(folder / files.HISTORY, history)
        return losses

    with closing(WalkerEvaluator(rules, settings.workers, settings.mesh)) as evaluator:
        metrics, usable = Stage2Metrics(records, evaluator, settings), []
        for name, program in walkers.items():
            if not (problem := metrics.why_unusable(model, program)):
                usable.append(name)
            elif settings.complete:
                raise UsageError(f"the completion test cannot use {name}: {problem}")
        job.require_same("model", model.checksum)
        trainer = SftTrainer(learner, examples, seed=settings.seed)
        saves = training.saves_of(trainer, folder, learner.settings.checkpoint_every)
        room.require(lambda: writes(folder, saves, bytes_of(model.transformer)))
        job.begin(replace(settings, train=learner.settings))

        say(f"Stage 2: training on {len(examples):,} programs.", progress)
        training.train(trainer, folder, learner.settings.checkpoint_every, progress, measure)
        say("Stage 2: testing.", progress)
        fitted, general = (
            models.open_model(folder / n, settings.dtype, settings.mesh) for n in LOWEST.values()
        )
        with reserving(size_of([trainer.optimizer.state, model.transformer, general.transformer])):
            tested = {
                "sampling": metrics.sampling(fitted),
                "completion": {name: metrics.completion(general, walkers[name]) for name in usable},
                "annotation": metrics.annotation(general),
            }
        return {
            "programs": len(examples),
            "held_out": len(tests),
            "left_out": len(records) - len(examples) - len(tests),
            "tokens": sum(len(example.tokens) - 1 for example in examples),
            "operators": data.operators(records),
            "trained_parameters": sum(array.size for array in learner.weights.values()),
            "lowest": {loss: min(history, key=itemgetter(loss)) for loss in LOWEST},
            **tested,
        }


def writes(folder: Path, saves: list[Write], model_bytes: int) -> list[Write]:
    """Both models may be replaced before each of these checkpoints."""
    return [
        write
        for save in saves
        for write in (
            *(Write(folder / name, model_bytes, save.is_certain) for name in LOWEST.values()),
            save,
        )
    ]


def _held_out_walkers(complete: tuple[str, ...] | None) -> dict[str, str]:
    """The programs of the completion test, by name."""
    paths = HELD_OUT_WALKERS if complete is None else map(Path, complete)
    return {str(p) if complete else p.stem: tidy(read_program(p)) for p in paths}


def _tokenise(model: "Model", texts: list[list[str]], max_tokens: int) -> list[list["Example"]]:
    from elmjax.train.packing import Example

    limit = min(max_tokens, model.transformer.shape.context - 1)
    sets = [[start_tokens(model, text) + model.end_tokens[:1] for text in part] for part in texts]
    fitting = [[Example(t, 1) for t in part if len(t) - 1 <= limit] for part in sets]
    kept, total = sum(map(len, fitting)), sum(map(len, sets))
    if kept < data.FEWEST or not all(fitting):
        raise UsageError(
            f"only {kept} of the {total} programs have at most {limit} tokens; "
            "raise max_tokens, or use a model with a longer context"
        )
    if kept < total:
        log.warning(
            "%d of %d programs are left out: they pass %d tokens", total - kept, total, limit
        )
    return fitting


def announce(folder: Path) -> list[str]:
    test = files.read_result(folder, files.SUMMARY)["sampling"]
    return [
        f"Stage 2: {test['runnable_share']:.0%} of samples run. Their QD score is "
        f"{test['model']['qd_score']:,.0f}; that of as many from the data, "
        f"{test['data']['qd_score']:,.0f}."
    ]


COMMAND = training.TrainingCommand(
    settings=Stage2Training,
    inputs=training.RUNS,
    check=choose,
    start=train_stage2,
    advance=advance,
    trace=deferred("elmjax.methods.invention.dry_run:trace_stage2"),
    report=write_report,
    announce=announce,
    metric="sampling.qd_share",
)
