"""Symbolic regression, as a run sees it."""

from elmjax.core import printable
from elmjax.tasks.regression.settings import BOUNDS, BRIEF, SEEDS, RegressionSettings
from elmjax.tasks.spec import ClosableTask, TaskContext, TaskSpec


def _make(context: TaskContext[RegressionSettings]) -> ClosableTask:
    from elmjax.tasks.regression.data import load
    from elmjax.tasks.regression.task import Regression

    data, language = load(context.settings, context.data, context.target)
    return Regression(data, language, context.settings, context.split)


SPEC = TaskSpec(
    BRIEF,
    SEEDS,
    BOUNDS,
    _make,
    "regression",
    method="llm-gp",
    splits=("test", "held-out"),
    reads_data=True,
    has_target=True,
    trees=True,
    breeds=True,
    describe=lambda settings, summary, best: [f"The best is: {printable(best.program.strip())}"],
)
