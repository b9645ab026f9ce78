"""A method is a value: a choice of parts for the one search loop, and of their defaults."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import NamedTuple

from elmjax.config import Layer, require_one_of
from elmjax.core import Population, Task
from elmjax.runs.grpo import GRPO
from elmjax.runs.learning import Learn
from elmjax.runs.retraining import SFT_ON_DIFFS
from elmjax.runs.settings import Settings
from elmjax.search.schedule import Schedule, Scheduled

# By import path, since the methods are built on this layer. Each loads when it is first named.
METHODS = {
    "elm": "elmjax.methods.elm:ELM",
    "hybrid": "elmjax.methods.hybrid:HYBRID",
    "poet": "elmjax.methods.poet:POET",
    "funsearch": "elmjax.methods.funsearch:FUNSEARCH",
    "evotune": "elmjax.methods.evotune:EVOTUNE",
    "llm-gp": "elmjax.methods.llm_gp:LLM_GP",
    "elmer": "elmjax.methods.elmer:ELMER",
}


class Scheduling(NamedTuple):
    """What a method's own children are made from."""

    settings: Settings
    population: Population
    task: Task
    schedule: Schedule


@dataclass(frozen=True)
class Method:
    """All of it is defaults, which lie above the task's and beneath the user's settings."""

    population: str
    mutator: str
    adds: tuple[str, ...] = ()  # Operators that join those of the setting `mutator`.
    learn: Learn = SFT_ON_DIFFS  # What `retrain_every` does.
    task: str | None = None  # If it has one of its own.
    settings: Layer = field(default_factory=dict)
    # Further defaults, from what the user gave and from whether that names a model or a server.
    adapt: Callable[[Settings, bool], Layer] = lambda given, has_model: {}
    # Makes the children with which a batch begins, before the operators share out the rest.
    schedules: Callable[[Scheduling], Scheduled] | None = None
    batch: int = 64  # Where no model is asked.
    without_model: str = "--mutator ast"  # The flags with which it needs none.


def find_method(name: str) -> Method:
    require_one_of("method", name, METHODS)
    return resolve_name(METHODS[name])


def method_of(settings: Settings) -> Method:
    assert settings.method, "resolve the settings first"
    return find_method(settings.method)


def learn_of(settings: Settings) -> Learn:
    """How the run trains its model, if it has `retrain_every`."""
    return GRPO if settings.retrain_loss == "grpo" else method_of(settings).learn
