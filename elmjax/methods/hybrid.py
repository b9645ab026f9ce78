"""Edits find a program's structure, and the `constants` operator tunes its numbers.

An edit costs a model's tokens or a parse, and a run in the sandbox. A trial of other numbers may
cost no more than its race. A bandit gives each operator a share of the cost, by what it has lately
gained for it.
"""

from elmjax.config import Layer
from elmjax.core import CONSTANTS
from elmjax.runs import tasks
from elmjax.runs.method import Method, find_method
from elmjax.runs.settings import Settings

# For a model from `train steer`. They are above its cost, since the search then scores more.
STEER_PRICES = {"prompt_token": 0.08, "completion_token": 1.6}


def _for_the_task(given: Settings, has_model: bool) -> Layer:
    """A model that the user names joins the task's own operators, as its usual method asks it."""
    spec = tasks.spec_of(given)
    usual = find_method(spec.method)
    layer = {"population": usual.population, **spec.hybrid}
    if has_model and "mutator" in layer:
        operator = "improve" if usual.mutator == "lm" and given.server else usual.mutator
        layer["mutator"] = ",".join(dict.fromkeys([operator, *layer["mutator"].split(",")]))
    if given.mutator and "steer" in given.operators:
        layer["bandit"] = {**layer.get("bandit", {}), **STEER_PRICES}
    if has_model and spec.breeds:
        layer["gp"] = {**layer["gp"], "variant": "mu-xo"}
    if (given.population or layer["population"]) == "islands":
        layer.pop("siblings", None)  # There they follow from the number of trials.
    return layer


HYBRID = Method(
    population="map-elites",
    mutator="lm",
    adds=(CONSTANTS,),
    settings={"shares": "bandit"},
    adapt=_for_the_task,
)
