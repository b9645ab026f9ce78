"""Which of genetic programming's six steps are classic, and which are a model's."""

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


def steps_of(settings: GpSettings) -> dict[str, str]:
    """The variant's, but for those that the settings name."""
    usual = VARIANTS[settings.variant or "tutorial"]
    return {name: getattr(settings, name) or usual[name] for name in usual}
