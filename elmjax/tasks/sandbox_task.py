"""What the tasks share whose programs run in the sandbox."""

from abc import abstractmethod
from collections.abc import Sequence

from elmjax.core import Artifact, Outcome
from elmjax.sandbox.pool import Returned, Sandbox
from elmjax.tasks.spec import ClosableTask, TaskContext


class SandboxTask(ClosableTask):
    """Runs each program through a harness, as `Sandbox` describes, and checks what comes back."""

    def __init__(self, harness: str, context: TaskContext, given: object = None) -> None:
        self._sandbox = Sandbox(harness, context.limits, context.workers, given)

    def build(self, programs: Sequence[str]) -> list[Artifact | Outcome]:
        results = zip(programs, self._sandbox.run(programs), strict=True)
        return [self.check(r.value, p) if isinstance(r, Returned) else r for p, r in results]

    @abstractmethod
    def check(self, returned: object, program: str) -> Artifact | Outcome:
        """A program can bypass its harness, so nothing that it returns may be taken on trust."""

    def close(self) -> None:
        self._sandbox.close()
