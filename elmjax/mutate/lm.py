"""The `lm` operator: cut the program somewhere, and let the model write a little from there.

The model sees only what comes before the cut. Shown the old text, a small model copies it. All
children of one parent share a single pass of the model over that parent, wherever they are cut.
"""

from random import Random

from elmjax.core import Mutator, Request
from elmjax.mutate.language_model import LanguageModel, Prompt
from elmjax.mutate.llm_mutator import LlmMutator
from elmjax.mutate.plans import plan_edit
from elmjax.mutate.settings import LmSettings

PREAMBLE = "# Python 3\n"  # So that even a cut in the first line follows a token.


def lm_mutator(model: LanguageModel, settings: LmSettings) -> Mutator:
    return LlmMutator("lm", model, settings, _ask)


def _ask(request: Request, rng: Random) -> Prompt | str:
    parent = request.parents[0].program
    plan = plan_edit(parent, rng)
    if (read := plan.read) is None:
        return parent[: plan.start] + parent[plan.end :]
    return Prompt(
        PREAMBLE + parent[: plan.cut],
        lambda reply: read(reply).complete,
        lambda reply: parent[: plan.start] + read(reply).usable() + parent[plan.end :],
        follows=parent[plan.cut : parent.index("\n", plan.cut) + 1],
        unlike=plan.unlike,
        shows_all=False,
        reads_part=True,
    )
