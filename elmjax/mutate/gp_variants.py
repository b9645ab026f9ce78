"""Which of genetic programming's six steps are classic, and which are a model's."""

from typing import Protocol

from elmjax.core import Mutator
from elmjax.lm.calls import Ledger
from elmjax.mutate import llm_gp
from elmjax.mutate.gp import GpMutator, TreeLanguage, classic_variation
from elmjax.mutate.json_client import JsonClient
from elmjax.mutate.language_model import LanguageModel
from elmjax.mutate.settings import GpSettings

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


class GpTask(Protocol):
    @property
    def language(self) -> TreeLanguage: ...


def steps_of(settings: GpSettings) -> dict[str, str]:
    """The variant's, but for those that the settings name."""
    usual = VARIANTS[settings.variant or "tutorial"]
    return {name: getattr(settings, name) or usual[name] for name in usual}


def gp_mutator(
    language: TreeLanguage, model: LanguageModel | None, ledger: Ledger, settings: GpSettings
) -> Mutator:
    client, chosen = JsonClient(model, ledger, settings), steps_of(settings)
    steps = [
        llm_gp.variation(kind, language, client, settings)
        if chosen[kind] == "model"
        else classic_variation(kind, language, settings)
        for kind in VARIATIONS
    ]
    return GpMutator(language, settings, *steps)
