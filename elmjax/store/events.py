"""The curves of a run or a training, for TensorBoard."""

from collections.abc import Mapping
from pathlib import Path

from tensorboardX import SummaryWriter

from elmjax.core import Status, Step


class Events:
    def __init__(self, folder: Path, done: int) -> None:
        # Points past `done` are those of work that was lost; TensorBoard drops them.
        self._writer = SummaryWriter(str(folder.absolute()), purge_step=done + 1, flush_secs=10)

    def write(self, step: Step) -> None:
        children = [entry.candidate for entry in step.entries]
        scalars = {
            **step.metrics,
            "batch/ok": sum(c.outcome.status == Status.OK for c in children) / len(children),
            "batch/admitted": sum(entry.admitted for entry in step.entries) / len(children),
            **{f"seconds/{phase}": spent for phase, spent in step.seconds.items()},
        }
        self.add(scalars, children[-1].id)

    def add(self, scalars: Mapping[str, float], at: int) -> None:
        for name, value in scalars.items():
            self._writer.add_scalar(name, value, at)

    def close(self) -> None:
        self._writer.close()
