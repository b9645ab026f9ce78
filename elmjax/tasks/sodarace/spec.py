"""The Sodarace task, as a run sees it."""

from typing import TYPE_CHECKING

from elmjax.tasks.sodarace.settings import BOUNDS, BRIEF, SEEDS, SodaraceSettings
from elmjax.tasks.spec import TaskContext, TaskSpec

if TYPE_CHECKING:
    from elmjax.tasks.sodarace.task import SodaraceTask


def make(context: TaskContext[SodaraceSettings]) -> "SodaraceTask":
    from elmjax.lm.mesh import make_mesh
    from elmjax.tasks.sodarace.task import SodaraceTask

    # With no `data`, the mesh has all the devices.
    devices = list(make_mesh(context.mesh).devices.flat) if context.mesh.data else None
    return SodaraceTask(
        context.settings, context.limits, context.workers, devices, context.function
    )


SPEC = TaskSpec(BRIEF, SEEDS, BOUNDS, make, "sodarace", races=True)
