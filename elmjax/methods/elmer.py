"""ELMER (Siper et al. 2026): a model mutates a program's description, at a strength that is asked.

The model is trained beforehand, in `elmer_training`.
"""

from dataclasses import replace

from elmjax.config import Layer
from elmjax.core import UsageError
from elmjax.runs.method import Method
from elmjax.runs.settings import Settings


def _without_model(given: Settings, has_model: bool) -> Layer:
    """No published model knows the task. So a user who names only the task gets random edits."""
    if has_model:
        return {}
    if given.mutator is None and not given.method:
        return {"mutator": "ast"}
    if "elmer" in replace(given, mutator=given.mutator or "elmer").operators:
        raise UsageError(
            "elmer needs a model. Train one with `elmjax train elmer --out DIR`, and give "
            "--model DIR; or search with none: --mutator ast"
        )
    return {}


ELMER = Method(
    population="map-elites",
    mutator="elmer",
    task="trading",
    settings={"evaluations": 1000, "batch": 40},
    adapt=_without_model,
)
