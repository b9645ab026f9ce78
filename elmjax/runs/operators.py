"""From the `mutator` setting to operators."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from elmjax.config import require_one_of
from elmjax.core import Mutator, UsageError
from elmjax.lm.calls import Ledger
from elmjax.mutate import own
from elmjax.mutate.ast_mutator import mutate_ast
from elmjax.mutate.diff import diff_mutator
from elmjax.mutate.elmer import make_elmer
from elmjax.mutate.language_model import LanguageModel
from elmjax.mutate.llm_mutator import LlmMutator
from elmjax.mutate.lm import lm_mutator
from elmjax.mutate.mixture import mixture
from elmjax.mutate.native_edits import native_edits
from elmjax.mutate.prompt_mutators import TWO_PARENTS, prompt_mutator
from elmjax.runs import gp as llm_gp
from elmjax.runs import tasks
from elmjax.runs.method import METHODS
from elmjax.runs.settings import Settings
from elmjax.runtime.hosts.sharing import shared_mutator


class Parts(NamedTuple):
    """What an operator may be made of."""

    name: str
    settings: Settings
    writer: Any  # A `LanguageModel`, if the run uses a model.
    task: Any
    ledger: Any
    function: own.Function | None  # The user's own operator.


class Operator(NamedTuple):
    make: Callable[[Parts], Mutator]
    asks: str = ""  # The group of settings with which it asks a model, if it always does.
    parents: int = 1


def _ast(p: Parts) -> Mutator:
    return native_edits(p.task) if p.settings.task in tasks.TRACED else mutate_ast


def _diff(p: Parts) -> Mutator:
    return diff_mutator(p.writer, p.settings.diff, tasks.brief(p.settings))


def _gp(p: Parts) -> Mutator:
    return llm_gp.make_breeder(p.settings, p.task.language, p.writer, p.ledger)


def _prompting(p: Parts) -> Mutator:
    return prompting(p.name, p.settings, p.writer)


OPERATORS = {
    "lm": Operator(lambda p: lm_mutator(p.writer, p.settings.lm), "lm"),
    "ast": Operator(_ast),
    "diff": Operator(_diff, "diff"),
    **{
        name: Operator(_prompting, "prompt", 1 + (name in TWO_PARENTS))
        for name in ("improve", "rewrite", "crossover", "search-replace")
    },
    "gp": Operator(_gp, parents=2),
    "elmer": Operator(lambda p: make_elmer(p.task, p.writer, p.settings.elmer), "elmer"),
    **{
        name: Operator(lambda p: own.own_mutator(p.name, p.function), parents=parents)
        for parents, name in enumerate(own.NAMES, 1)
    },
}


def operator_weights(settings: Settings) -> dict[str, float]:
    """Reads `lm`, `lm,ast` or `lm:1,ast:3`. Operators of weight 0 are left out."""
    usual = METHODS[settings.method or "elm"].mutator
    if usual == "lm" and settings.server:  # Most servers chat, and cannot continue a text.
        usual = "improve"
    mutator = usual if settings.mutator is None else settings.mutator
    weights: dict[str, float] = {}
    for part in mutator.split(","):
        name, colon, number = (piece.strip() for piece in part.partition(":"))
        if name not in own.NAMES:  # A user's function is given, and not named.
            require_one_of("mutator", name, [n for n in OPERATORS if n not in own.NAMES])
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


def groups_asked(settings: Settings) -> set[str]:
    """The groups of settings with which the run asks a model."""
    weights = operator_weights(settings)
    groups = {OPERATORS[name].asks for name in weights} - {""}
    return groups | {"gp"} if llm_gp.asks_model(settings, "gp" in weights) else groups


def uses_model(settings: Settings) -> bool:
    return bool(groups_asked(settings))


def count_parents(settings: Settings) -> int:
    names = operator_weights(settings)
    borrows = "ast" in names and settings.task in tasks.TRACED
    return max(1 + borrows, *(OPERATORS[name].parents for name in names))


def make_mutator(
    settings: Settings,
    writer: LanguageModel | None,
    task: Any = None,
    ledger: Ledger | None = None,
    function: own.Function | None = None,
) -> Mutator:
    """The task and the ledger are for the operators that know a task's language.

    `function` is the user's own operator.
    """
    weights, parts = operator_weights(settings), (settings, writer, task, ledger, function)
    mutate = mixture(
        [(w, OPERATORS[name].make(Parts(name, *parts))) for name, w in weights.items()]
    )
    # Each host's journal needs all of gp's calls, so of its work just the model's is shared out.
    return mutate if "gp" in weights else shared_mutator(mutate)


def prompting(name: str, settings: Settings, writer: LanguageModel) -> LlmMutator:
    return prompt_mutator(name, writer, settings.prompt, tasks.brief(settings))
