"""Symbolic regression, as a run sees it."""

from elmjax.core import TaskPrompt, printable
from elmjax.tasks.regression.settings import RegressionSettings
from elmjax.tasks.spec import ClosableTask, TaskContext, TaskSpec


def _make(context: TaskContext[RegressionSettings]) -> ClosableTask:
    from elmjax.tasks.regression.task import Regression

    return Regression(context)


GOAL = "Symbolic regression: find one arithmetic expression whose mean squared error is lowest."
SPEC = TaskSpec(
    TaskPrompt("expression.py", "", GOAL, {"Improved the fit.": 1.0}),
    seeds={"zero": "0\n"},
    bounds={"size": (1.0, 64.0), "depth": (0.0, 12.0)},
    make=_make,
    group="regression",
    method="llm-gp",
    splits=("test", "held-out"),
    reads_data=True,
    has_target=True,
    trees=True,
    breeds=True,
    describe=lambda settings, summary, best: [f"The best is: {printable(best.program.strip())}"],
)
