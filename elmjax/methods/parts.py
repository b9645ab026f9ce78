"""From the names in the settings to the parts that they stand for.

Heavy modules load inside the functions, so that a mistake in the settings is reported at once.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from elmjax.core import Brief, Mutator, UsageError
from elmjax.methods.config import require_one_of
from elmjax.methods.settings import Settings
from elmjax.mutate.mixture import mixture
from elmjax.mutate.tree import mutate_trees
from elmjax.store import folder as files
from elmjax.tasks.repair import problems
from elmjax.tasks.sodarace import settings as sodarace
from elmjax.tasks.source import read_program, tidy

if TYPE_CHECKING:
    from elmjax.lm.model import Model
    from elmjax.tasks.repair.task import Repair
    from elmjax.tasks.sodarace.task import Sodarace


class TaskDefaults(NamedTuple):
    brief: Brief
    seeds: Mapping[str, Path | str]  # Each one's file or text. The first is the default.
    bounds: dict[str, tuple[float, float]]
    mutator: str


TASKS = {
    "sodarace": TaskDefaults(sodarace.BRIEF, sodarace.SEEDS, sodarace.BOUNDS, "lm"),
    **{
        name: TaskDefaults(problem.brief, problem.seeds, problems.BOUNDS, "lm")
        for name, problem in problems.PROBLEMS.items()
    },
}
METHODS = ("elm",)
OPERATORS = ("lm", "ast", "diff", "rewrite", "crossover", "search-replace")
SMALL_MODEL_BYTES = 120_000_000
TOKENIZER_TEXTS = 10_000


def resolve(settings: Settings) -> Settings:
    """Check the names, and fill in each default that depends on another setting."""
    require_one_of("task", settings.task, TASKS)
    require_one_of("method", settings.method, METHODS)
    task, weights = TASKS[settings.task], operator_weights(settings)
    for name, (low, high) in settings.map.bounds.items():
        require_one_of("descriptor in map.bounds:", name, task.bounds)
        if not -math.inf < low < high < math.inf:
            raise UsageError(f"map.bounds of {name} must be finite and rise, not {low} to {high}")
    if settings.retrain_every and "diff" not in weights:
        raise UsageError("retrain_every teaches the model diffs, so the mutator must include diff")
    batch, siblings = _usual_batch(settings)
    return replace(
        settings,
        start=next(iter(task.seeds)) if settings.start is None else settings.start,
        model=lasting_name(settings.model),
        mutator=",".join(n if w == 1 else f"{n}:{w}" for n, w in weights.items()),
        batch=settings.batch or batch,
        siblings=settings.siblings or siblings,
        map=replace(settings.map, bounds=task.bounds | settings.map.bounds),
    )


def _usual_batch(settings: Settings) -> tuple[int, int]:
    """The dearer a pass over a parent, the more children should share it.

    A batch is proposed whole, so it is smaller where replies are long.
    """
    if not uses_model(settings):
        return 256, 1
    weights = Path(settings.model, "model.safetensors").expanduser()
    small = weights.is_file() and weights.stat().st_size < SMALL_MODEL_BYTES
    if operator_weights(settings).keys() <= {"lm", "ast"}:
        return 256, 8 if small else 64
    return (128, 8) if small else (32, 16)


def lasting_name(model: str) -> str:
    folder = Path(model).expanduser()
    return str(folder.absolute()) if folder.is_dir() else model


def find_start(settings: Settings) -> tuple[str, str]:
    """From a seed's name, a path or a program's text: a lasting name for it, and the program."""
    start, seeds = settings.start or "", TASKS[settings.task].seeds
    if "\n" in start:
        return start, tidy(start)
    if seed := seeds.get(start.lower().replace("_", "-")):
        return start, seed if isinstance(seed, str) else read_program(seed)
    if not (path := Path(start).expanduser().absolute()).exists():
        raise UsageError(f"--start {start!r} is neither a file nor a seed ({', '.join(seeds)})")
    return str(path), tidy(read_program(path))


def make_task(settings: Settings) -> "Sodarace | Repair":
    require_one_of("task", settings.task, TASKS)
    if problem := problems.PROBLEMS.get(settings.task):
        from elmjax.tasks.repair.task import Repair

        return Repair(problem, settings.sandbox, settings.workers)
    from elmjax.tasks.sodarace.task import Sodarace

    return Sodarace(settings.sodarace, settings.sandbox, settings.workers)


def operator_weights(settings: Settings) -> dict[str, float]:
    """Reads `lm`, `lm,ast` or `lm:1,ast:3`. Operators of weight 0 are left out."""
    mutator = TASKS[settings.task].mutator if settings.mutator is None else settings.mutator
    weights: dict[str, float] = {}
    for part in mutator.split(","):
        name, colon, number = (piece.strip() for piece in part.partition(":"))
        require_one_of("mutator", name, OPERATORS)
        try:
            weight = float(number) if colon else 1.0
        except ValueError:
            weight = math.nan
        if not 0 <= weight < 1e300:
            raise UsageError(f"the weight of the mutator {name} must be 0 or more, not {number!r}")
        if weight:
            weights[name] = weights.get(name, 0) + weight
    if not weights:
        raise UsageError(f"the mutator {mutator!r} gives no operator any weight")
    return weights


def uses_model(settings: Settings) -> bool:
    return set(operator_weights(settings)) != {"ast"}


def open_model(name: str, settings: Any) -> "Model":
    from elmjax.lm.model import load_model
    from physics.cache import keep_compiled_programs

    keep_compiled_programs()
    model = load_model(name, dtype=settings.dtype, model_parallel=settings.model_parallel)
    _ = model.codec
    return model


def starting_model(folder: Path, settings: Any, texts: list[str]) -> "Model":
    """A training's `model`; or if it names none, a new one with a tokenizer for these texts."""
    from elmjax.train.scratch import write_new_model

    start, texts = folder / files.START, texts[:: 1 + len(texts) // TOKENIZER_TEXTS]
    if not settings.model and not start.exists():
        with files.staged(start) as stage:
            write_new_model(stage, texts, settings.scratch, settings.seed)
    return open_model(settings.model or str(start), settings)


def make_model(settings: Settings) -> "Model | None":
    try:
        return open_model(settings.model, settings) if uses_model(settings) else None
    except UsageError as error:
        raise UsageError(
            f"{error}\nGive --model another name or folder, or evolve without one: --mutator ast"
        ) from None


def make_mutator(settings: Settings, model: "Model | None") -> Mutator:
    weights = operator_weights(settings)
    return mixture([(w, _operator(name, settings, model)) for name, w in weights.items()])


def _operator(name: str, settings: Settings, model: "Model | None") -> Mutator:
    if name == "ast":
        return mutate_trees
    from elmjax.mutate.diff import diff_mutator
    from elmjax.mutate.lm import lm_mutator
    from elmjax.mutate.prompting import prompt_mutator

    assert model
    brief = TASKS[settings.task].brief
    if name == "lm":
        return lm_mutator(model, settings.lm)
    if name == "diff":
        return diff_mutator(model, settings.diff, brief)
    return prompt_mutator(name, model, settings.prompt, brief)
