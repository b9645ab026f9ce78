"""From the names in the settings to the parts that they stand for.

Heavy modules load inside the functions, so that a mistake in the settings is reported at once.
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from elmjax.core import Mutator, UsageError
from elmjax.methods.config import require_one_of
from elmjax.methods.settings import Settings
from elmjax.mutate.mixture import mixture
from elmjax.mutate.tree import mutate_trees
from elmjax.tasks.sodarace.settings import BOUNDS, SEEDS
from elmjax.tasks.source import read_program, tidy

if TYPE_CHECKING:
    from elmjax.lm.model import Model
    from elmjax.tasks.sodarace.task import Sodarace

TASKS, METHODS, OPERATORS = ("sodarace",), ("elm",), ("lm", "ast")


def resolve(settings: Settings) -> Settings:
    """Check the names, and fill in each default that depends on another setting."""
    require_one_of("task", settings.task, TASKS)
    require_one_of("method", settings.method, METHODS)
    for name, (low, high) in settings.map.bounds.items():
        require_one_of("descriptor in map.bounds:", name, BOUNDS)
        if not -math.inf < low < high < math.inf:
            raise UsageError(f"map.bounds of {name} must be finite and rise, not {low} to {high}")
    batch, siblings = (64, 32) if uses_model(settings) else (256, 1)
    folder = Path(settings.model).expanduser()
    return replace(
        settings,
        model=str(folder.absolute()) if folder.is_dir() else settings.model,
        mutator=",".join(
            n if w == 1 else f"{n}:{w}" for n, w in operator_weights(settings.mutator).items()
        ),
        batch=settings.batch or batch,
        siblings=settings.siblings or siblings,
        map=replace(settings.map, bounds=BOUNDS | settings.map.bounds),
    )


def find_start(start: str) -> tuple[str, str]:
    """From a seed's name, a path or a program's text: a lasting name for it, and the program."""
    if "\n" in start:
        return start, tidy(start)
    seed = SEEDS.get(start.lower().replace("_", "-"))
    path = seed or Path(start).expanduser().absolute()
    if not path.exists():
        raise UsageError(f"--start {start!r} is neither a file nor a seed ({', '.join(SEEDS)})")
    return start if seed else str(path), tidy(read_program(path))


def make_task(settings: Settings) -> "Sodarace":
    require_one_of("task", settings.task, TASKS)
    from elmjax.tasks.sodarace.task import Sodarace

    return Sodarace(settings.sodarace, settings.sandbox, settings.workers)


def operator_weights(mutator: str) -> dict[str, float]:
    """Reads `lm`, `lm,ast` or `lm:1,ast:3`. Operators of weight 0 are left out."""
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
    return "lm" in operator_weights(settings.mutator)


def make_model(settings: Settings) -> "Model | None":
    if not uses_model(settings):
        return None
    from elmjax.lm.model import load_model
    from physics.cache import keep_compiled_programs

    keep_compiled_programs()
    try:
        model = load_model(settings.model)
        _ = model.codec
    except UsageError as error:
        raise UsageError(
            f"{error}\nGive --model a Llama-family model's name or folder, "
            "or evolve without a model: --mutator ast"
        ) from None
    if settings.lm.max_new_tokens >= (context := model.transformer.shape.context):
        raise UsageError(f"lm.max_new_tokens leaves no room in the model's context of {context}")
    return model


def make_mutator(settings: Settings, model: "Model | None") -> Mutator:
    operators: dict[str, Mutator] = {"ast": mutate_trees}
    if model:
        from elmjax.mutate.lm import LmMutator

        operators["lm"] = LmMutator(model, settings.lm)
    return mixture([(w, operators[name]) for name, w in operator_weights(settings.mutator).items()])
