"""LLM_GP (Hemberg et al. 2024): genetic programming in which a model may be any operator."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from elmjax.config import Layer
from elmjax.core import Candidate, Mutator, UsageError
from elmjax.lm.calls import Ledger
from elmjax.mutate import llm_gp
from elmjax.mutate.gp import GpMutator, TreeLanguage, classic_variation
from elmjax.mutate.gp_prompts import templates
from elmjax.mutate.json_client import JsonClient
from elmjax.mutate.language_model import LanguageModel
from elmjax.runs.settings import Settings
from elmjax.search.generations import Generations, elitist, fittest, tournaments
from elmjax.store.database import Database

VARIATIONS = {"initialisation": "ramped", "crossover": "subtree", "mutation": "subtree"}
CHOICES = {"selection": "tournament", "replacement": "elitist", "best": "fittest"}
TUTORIAL = VARIATIONS | CHOICES
VARIANTS = {
    "random": TUTORIAL | {"selection": "none"},
    "tutorial": TUTORIAL,
    "llm": TUTORIAL | {"initialisation": "model", "selection": "none"},
    "mu-xo": TUTORIAL | dict.fromkeys(VARIATIONS, "model"),
    "full": dict.fromkeys(TUTORIAL, "model"),
}
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def defaults(given: Settings, wants_model: bool) -> Layer:
    """A model is slow, so with one the generations are the paper's: 30, of 10 each."""
    variant = given.gp.variant or ("mu-xo" if wants_model else "tutorial")
    asked = "model" in operators(replace(given, gp=replace(given.gp, variant=variant))).values()
    size = {"batch": 10, "evaluations": 300} if asked else {"batch": 500, "evaluations": 15_000}
    return {
        "gp": {"variant": variant},
        "model": MODEL,
        **(size if (given.mutator or "gp").partition(":")[0] == "gp" else {}),
    }


def operators(settings: Settings) -> dict[str, str]:
    """The variant's, but for those that the settings name."""
    usual = VARIANTS[settings.gp.variant or "tutorial"]
    return {name: getattr(settings.gp, name) or usual[name] for name in usual}


def _in_use(settings: Settings, breeds: bool) -> list[str]:
    """`breeds` says whether the mutator includes gp."""
    used = ["crossover", "mutation"] * (breeds and operators(settings)["selection"] != "none")
    if settings.population == "generations":
        used += [*CHOICES, *["initialisation"] * (breeds and "," not in (settings.mutator or ""))]
    return used


def asks_model(settings: Settings, breeds: bool) -> bool:
    return any(operators(settings)[name] == "model" for name in _in_use(settings, breeds))


def make_breeder(
    settings: Settings, language: TreeLanguage, writer: LanguageModel | None, ledger: Ledger
) -> Mutator:
    model, chosen = JsonClient(writer, ledger, settings.gp), operators(settings)
    steps = [
        llm_gp.variation(kind, language, model, settings.gp)
        if chosen[kind] == "model"
        else classic_variation(kind, language, settings.gp)
        for kind in VARIATIONS
    ]
    return GpMutator(language, settings.gp, *steps)


def make_generations(
    settings: Settings, parents: int, writer: LanguageModel | None, ledger: Ledger | None
) -> Generations:
    """Where the model's choice is of no use, the classic operator makes it."""
    assert settings.batch
    size, gp, chosen = settings.batch, settings.gp, operators(settings)
    by_tournament, by_rank = tournaments(gp.tournament, settings.seed), elitist(gp.elites, size)

    def ask(kind: str, pool: Sequence[Candidate], count: int, generation: int) -> Any:
        if chosen[kind] != "model" or ledger is None:
            return None
        model, key = JsonClient(writer, ledger, gp), f"{settings.seed} {generation}"
        return llm_gp.choose(kind, model, pool, count, key)

    def select(members: Sequence[Candidate], count: int, generation: int) -> Sequence[Candidate]:
        picked = ask("selection", members, count, generation)
        return picked or by_tournament(members, count, generation)

    def survive(
        members: Sequence[Candidate], children: Sequence[Candidate], generation: int
    ) -> Sequence[Candidate]:
        pool = [*members, *children]
        picked = ask("replacement", pool, min(size, len(pool)), generation)
        return picked or by_rank(members, children, generation)

    selects = select if chosen["selection"] != "none" else None
    return Generations(size, parents, selects, survive, fresh=settings.mutator == "gp")


def name_best(
    settings: Settings, database: Database, writer: LanguageModel | None
) -> Candidate | None:
    """The model's choice among the last two generations; if it is of no use, their fittest."""
    if operators(settings)["best"] != "model":
        return None
    population, model = (
        make_generations(settings, 2, writer, database),
        JsonClient(writer, database, settings.gp),
    )
    for candidate in database.admitted(0, len(database)):
        population.add(candidate)
    pool, key = (
        list({m.id: m for m in population.members}.values()),
        f"{settings.seed} {len(database)}",
    )
    return (llm_gp.choose("best", model, pool, 1, key) or fittest(pool, 1))[0]


def check(settings: Settings, breeds: bool) -> None:
    templates(settings.gp.prompts)
    chosen = operators(settings)
    if breeds and settings.task != "regression":
        raise UsageError(
            "the gp operator breeds expressions; choose --task regression, or another --mutator"
        )
    for name in VARIATIONS:
        if getattr(settings.gp, name) == "model" and name not in _in_use(settings, breeds):
            raise UsageError(
                f"gp.{name} is model, but this population and mutator never take that step"
            )
    if settings.population != "generations":
        if named := [name for name in CHOICES if chosen[name] != TUTORIAL[name]]:
            raise UsageError(f"gp.{named[0]} {chosen[named[0]]} needs --population generations")
    elif chosen["selection"] == "none" and settings.mutator != "gp":
        raise UsageError("with gp.selection none there are no parents, so the mutator must be gp")
