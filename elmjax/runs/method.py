"""The methods. Each is the one search loop, with its own choice of parts."""

from typing import NamedTuple

from elmjax.config import Layer


class Method(NamedTuple):
    """Defaults, which lie above the task's and beneath the user's."""

    population: str
    mutator: str
    task: str | None = None  # If it has one of its own.
    settings: Layer | None = None


METHODS = {
    "elm": Method("map-elites", "lm"),
    "funsearch": Method("islands", "improve"),
    "evotune": Method(
        "islands",
        "improve",
        settings={"retrain_every": 512, "train": {"lora_rank": 16, "learning_rate": 2e-4}},
    ),
    "llm-gp": Method("generations", "gp", "regression"),  # Its sizes are in `llm_gp.defaults`.
    "elmer": Method("map-elites", "elmer", "trading", {"evaluations": 1000, "batch": 40}),
}
