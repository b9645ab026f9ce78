"""The Sodarace task, as a run sees it."""

from typing import TYPE_CHECKING

from elmjax.programs.terrain_line import IN_PROGRAM
from elmjax.tasks.sodarace.settings import BOUNDS, SEEDS, TASK_PROMPT, SodaraceSettings
from elmjax.tasks.spec import TaskContext, TaskSpec

if TYPE_CHECKING:
    from elmjax.tasks.sodarace.task import SodaraceTask


def make(context: TaskContext[SodaraceSettings]) -> "SodaraceTask":
    from elmjax.tasks.sodarace.own_terrains import OwnTerrains
    from elmjax.tasks.sodarace.trials import TunableSodarace

    return (OwnTerrains if context.settings.terrain == IN_PROGRAM else TunableSodarace)(context)


HYBRID = {
    "evaluations": 100_000,
    "batch": 1024,
    "siblings": 8,
    "bandit": {"build": 10},
    "constants": {"trials": 32, "tournament": 6},
}
SPEC = TaskSpec(
    TASK_PROMPT, SEEDS, BOUNDS, make, "sodarace", hybrid=HYBRID, races=True, has_notation=True
)
