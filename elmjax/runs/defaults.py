"""From what a user gives to the full settings of a run.

From the bottom, the layers are: the defaults, the task's, the method's, a preset, the user's.
"""

import math
from dataclasses import replace
from pathlib import Path

from elmjax import config
from elmjax.config import Layer, require_one_of
from elmjax.core import UsageError
from elmjax.runs import gp as llm_gp
from elmjax.runs import servers, tasks
from elmjax.runs.method import METHODS
from elmjax.runs.operators import groups_asked, operator_weights, uses_model
from elmjax.runs.populations import MAPS, POPULATIONS
from elmjax.runs.settings import Settings, read_settings
from elmjax.runtime.models import lasting_name
from elmjax.tasks.heuristics.settings import HEURISTICS

ON_A_SERVER = {group: {"max_new_tokens": 4096} for group in ("prompt", "gp", "elmer")}
SMALL_MODEL_BYTES = 120_000_000
REPLIES = 8  # EvoTune's K.


def choose(*layers: Layer, preset: str | None = None) -> Settings:
    layers = (config.read_preset(preset, __file__), *layers)
    if (named := METHODS.get(read_settings(*layers).method or "")) and named.task:
        layers = ({"task": named.task}, *layers)
    given = tasks.locate(read_settings(*layers))
    require_one_of("method", method := given.method or tasks.usual_method(given), METHODS)
    names_model = any("model" in layer for layer in layers)
    if given.server and not (given.remote.ensemble or names_model):
        raise UsageError("name the server's model: --server URL --model NAME")
    below = [*tasks.defaults(given), METHODS[method].settings or {}]
    below += [ON_A_SERVER] if given.server else []
    if method == "llm-gp":
        below.append(llm_gp.defaults(given, bool(given.method or given.server or names_model)))
    if method == "elmer" and not (given.server or names_model):
        if given.mutator is None and not given.method:
            below.append({"mutator": "ast"})
        elif "elmer" in operator_weights(replace(given, method=method)):
            raise UsageError(
                "elmer needs a model. Train one with `elmjax train elmer --out DIR`, and give "
                "--model DIR; or search with none: --mutator ast"
            )
    return tasks.locate(read_settings(*below, *layers))


def resolve(settings: Settings) -> Settings:
    """Check the names, and fill in each default that depends on another setting."""
    settings = tasks.locate(settings)
    require_one_of("method", method := settings.method or tasks.usual_method(settings), METHODS)
    population = settings.population or METHODS[method].population
    require_one_of("population", population, POPULATIONS)
    settings = replace(settings, method=method, population=population)
    kind, weights = tasks.BUILT_IN.get(settings.task), operator_weights(settings)
    for name, (low, high) in settings.map.bounds.items():
        require_one_of("descriptor in map.bounds:", name, kind.bounds if kind else [name])
        if not (low < high and math.isfinite(high - low)):
            raise UsageError(f"map.bounds of {name} must be finite and rise, not {low} to {high}")
    if "elmer" in weights and settings.task not in tasks.TRACED:
        flags = " or ".join(f"--task {name}" for name in tasks.TRACED)
        raise UsageError(f"the elmer operator needs programs that it can describe: {flags}")
    servers.check(settings)
    siblings = settings.siblings or _usual_siblings(settings)
    _check_training(settings, siblings)
    if settings.token_budget is not None and not uses_model(settings):
        raise UsageError(
            "these operators ask no model, and spend no tokens; leave out token_budget"
        )
    settings = replace(
        settings,
        model=settings.model if settings.server else lasting_name(settings.model),
        mutator=",".join(n if w == 1 else f"{n}:{w}" for n, w in weights.items()),
        batch=settings.batch or _usual_batch(settings, siblings),
        siblings=siblings,
        map=replace(settings.map, bounds=(kind.bounds if kind else {}) | settings.map.bounds),
    )
    if population == "es-comma" and settings.es.mu >= (settings.batch or 1):
        raise UsageError("es-comma would select nothing: es.mu must be less than the batch")
    llm_gp.check(settings, "gp" in weights)
    return settings


def complete(given: Settings) -> tuple[Settings, str]:
    """The settings of a new run, and its starting program."""
    start, program = tasks.find_start(chosen := resolve(given))
    return replace(tasks.fit_to(chosen, program, chosen.population in MAPS), start=start), program


def _check_training(settings: Settings, siblings: int) -> None:
    weights = operator_weights(settings)
    if settings.method == "evotune":
        if "improve" not in weights or min(siblings, settings.batch or siblings) < 2:
            raise UsageError(
                "evotune learns by comparing the replies to one prompt, so the mutator must "
                "include improve, with 2 siblings or more"
            )
        if not settings.retrain_every:
            raise UsageError(
                "evotune needs retrain_every; funsearch is its search with no training"
            )
    elif settings.retrain_every and "diff" not in weights:
        raise UsageError(
            "retrain_every teaches the model diffs, so the mutator must include diff; "
            "or choose --method evotune"
        )


def _usual_siblings(settings: Settings) -> int:
    """The dearer a pass over a parent, the more children should share it."""
    weights = operator_weights(settings)
    if "gp" in weights:
        return 2
    if "elmer" in weights:
        return 1
    if not uses_model(settings) or (settings.server and settings.task not in HEURISTICS):
        return 1
    if settings.server or "improve" in weights or _is_small(settings.model):
        return REPLIES
    return 64 if weights.keys() <= {"lm", "ast"} else 16


def _usual_batch(settings: Settings, siblings: int) -> int:
    """A batch is proposed whole, so it is smaller where replies are long."""
    if settings.server:
        return min(settings.remote.concurrency * siblings, 65_536)
    weights = operator_weights(settings)
    if groups_asked(settings) <= {"lm", "gp"}:
        return 256 if settings.method == "elm" or uses_model(settings) else 64
    if "improve" in weights:
        return 64
    return 128 if _is_small(settings.model) else 32


def _is_small(model: str) -> bool:
    weights = Path(model, "model.safetensors").expanduser()
    return weights.is_file() and weights.stat().st_size < SMALL_MODEL_BYTES
