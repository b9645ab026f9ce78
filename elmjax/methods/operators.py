"""From the `mutator` setting to operators."""

import math
from typing import Any

from elmjax.core import Ledger, Mutator, UsageError
from elmjax.methods import llm_gp, tasks
from elmjax.methods.config import require_one_of
from elmjax.methods.elmer.operator import make_elmer, native_edits
from elmjax.methods.hosts.sharing import shared_mutator
from elmjax.methods.settings import Settings
from elmjax.mutate import own
from elmjax.mutate.answers import Writer
from elmjax.mutate.asking import Asker
from elmjax.mutate.diff import diff_mutator
from elmjax.mutate.lm import lm_mutator
from elmjax.mutate.mixture import mixture
from elmjax.mutate.prompting import prompt_mutator
from elmjax.mutate.tree import mutate_trees

OPERATORS = (
    "lm",
    "ast",
    "diff",
    "improve",
    "rewrite",
    "crossover",
    "search-replace",
    "gp",
    "elmer",
    *own.NAMES,
)
MODELLESS = ("ast", *own.NAMES)


def operator_weights(settings: Settings) -> dict[str, float]:
    """Reads `lm`, `lm,ast` or `lm:1,ast:3`. Operators of weight 0 are left out."""
    usual = "improve" if settings.server or settings.method not in (None, "elm") else "lm"
    usual = {"llm-gp": "gp", "elmer": "elmer"}.get(settings.method or "", usual)
    mutator = usual if settings.mutator is None else settings.mutator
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
    weights = operator_weights(settings)
    return bool(weights.keys() - {"gp", *MODELLESS}) or llm_gp.asks_model(settings, "gp" in weights)


def make_mutator(
    settings: Settings,
    writer: Writer | None,
    task: Any = None,
    ledger: Ledger | None = None,
    function: own.Function | None = None,
) -> Mutator:
    """The task and the ledger are for the operators that know a task's language.

    `function` is the user's own operator.
    """

    def operator(name: str) -> Mutator:
        if name == "gp":
            assert ledger is not None
            return llm_gp.make_breeder(settings, task.language, writer, ledger)
        if name == "ast":
            return native_edits(task) if settings.task == "trading" else mutate_trees
        if name in own.NAMES:
            return own.own_mutator(name, function)
        assert writer
        if name == "elmer":
            return make_elmer(task, writer, settings.elmer)
        if name == "lm":
            return lm_mutator(writer, settings.lm)
        if name == "diff":
            return diff_mutator(writer, settings.diff, tasks.brief(settings))
        return prompting(name, settings, writer)

    weights = operator_weights(settings)
    mutate = mixture([(weight, operator(name)) for name, weight in weights.items()])
    # Each host's journal needs all of gp's calls, so of its work just the model's is shared out.
    return mutate if "gp" in weights else shared_mutator(mutate)


def prompting(name: str, settings: Settings, writer: Writer) -> Asker:
    return prompt_mutator(name, writer, settings.prompt, tasks.brief(settings))
