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
    """The `lm` operator, which works with any base model of code."""
    return LlmMutator("lm", model, settings, _make_prompt)


def _make_prompt(request: Request, rng: Random) -> Prompt | str:
    parent = request.parents[0].program
    plan = plan_edit(parent, rng)
    if (parse := plan.parse) is None:
        return plan.apply(parent)
    return Prompt(
        PREAMBLE + parent[: plan.cut],
        lambda reply: parse(reply).complete,
        lambda reply: plan.apply(parent, parse(reply).usable()),
        suffix=plan.suffix(parent),
        banned_prefix=plan.banned_prefix,
        shows_whole_parent=False,
        accepts_truncated=True,
    )
