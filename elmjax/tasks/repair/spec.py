"""The bug-fixing tasks, as a run sees them."""

from elmjax.core import TaskPrompt
from elmjax.tasks.repair import problems
from elmjax.tasks.spec import ClosableTask, TaskContext, TaskSpec


def _spec(problem: problems.Problem) -> TaskSpec[None]:
    def make(context: TaskContext[None]) -> ClosableTask:
        from elmjax.tasks.repair.task import Repair

        return Repair(context, problem)

    goal = f"{problem.function}() has bugs. Fix them, so that it does what its docstring says."
    task_prompt = TaskPrompt(f"{problem.function}.py", problem.function, goal, {"Fixed bugs.": 1.0})
    return TaskSpec(task_prompt, problem.seeds, {"length": (0.0, 1200.0)}, make)


PARITY, QUADRATIC = _spec(problems.PARITY), _spec(problems.QUADRATIC)
