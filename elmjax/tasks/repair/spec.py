"""The bug-fixing tasks, as a run sees them."""

from elmjax.tasks.repair import problems
from elmjax.tasks.spec import ClosableTask, TaskContext, TaskSpec


def _spec(problem: problems.Problem) -> TaskSpec[None]:
    def make(context: TaskContext[None]) -> ClosableTask:
        from elmjax.tasks.repair.task import Repair

        return Repair(problem, context.limits, context.workers)

    return TaskSpec(problem.brief, problem.seeds, problems.BOUNDS, make)


PARITY, QUADRATIC = _spec(problems.PARITY), _spec(problems.QUADRATIC)
