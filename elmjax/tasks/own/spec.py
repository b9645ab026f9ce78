"""A user's own task, as a run sees it."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from elmjax.config import Layer
from elmjax.core import CONSTANTS, TaskPrompt
from elmjax.tasks.own import folder as folders
from elmjax.tasks.own import go_cache, layout
from elmjax.tasks.own.settings import OwnSettings
from elmjax.tasks.spec import ClosableTask, TaskContext, TaskSpec

LIMITS = {
    "seconds": 60,
    "steps": 0,
    "memory_mb": 4096,
    "output_mb": 64,
    "processes": 64,
    "tools": True,
}
HYBRID = {
    "mutator": "grow,ast",
    "batch": 32,
    "islands": {"count": 2},
    "constants": {"trials": 8, "optimiser": "iso-line", "fresh": 0.3},
}
# For a table of coordinates. CMA-ES gains nothing until it has narrowed, so the weights alone
# share out the cost.
CIRCLES = {
    "population": "ga",
    "ga": {"size": 16},
    "mutator": "fold,constants:15",
    "evaluations": 60_000,
    "batch": 32,
    "constants": {"trials": 32, "optimiser": "cma-mae", "fresh": 0.0},
    "bandit": {"exploration": 1.0},
    "own": {"per_process": 16},
}
# Each of its evaluations takes a second, so each should build on the last few.
TILES = {"mutator": CONSTANTS, "population": "ga", "ga": {"size": 4}, "batch": 4}
EXAMPLE_HYBRIDS: dict[Path | None, Layer] = {
    folders.EXAMPLES["circle-packing"]: CIRCLES,
    folders.EXAMPLES["matrix-multiply"]: TILES | {"constants": {"trials": 2}},
}
# A packing counts only if it can be made again, so its seed is fixed.
EXAMPLE_DEFAULTS: dict[Path | None, Layer] = {
    folders.EXAMPLES["circle-packing"]: {"own": {"seed": 0, "rescores": 0, "final_seeds": 0}},
    folders.EXAMPLES["matrix-multiply"]: {"workers": 1, "evaluations": 64},  # Others would slow it.
}


def own_spec(folder: Path | None, settings: OwnSettings, has_map: bool) -> TaskSpec[OwnSettings]:
    """With no folder, the evaluator is a function."""

    def make(context: TaskContext[OwnSettings]) -> ClosableTask:
        from elmjax.tasks.own import function
        from elmjax.tasks.own.task import OwnTask

        if not folder:
            assert context.function
            return OwnTask(context, function.describe(context.function, context.program))
        evaluator, limits = folders.describe(folder, settings), context.limits
        programs = (*limits.programs, *folders.tools_for(folder, settings))
        caches, evaluator["links"] = go_cache.prepare() if "go" in programs else ([], {})
        limits = replace(limits, read=(*limits.read, str(folder), *caches), programs=programs)
        paths = folders.evolved_paths(folder, settings)
        return OwnTask(replace(context, limits=limits), evaluator, paths)

    name, goal, suffix = f"program{settings.suffix}", settings.goal.strip(), settings.suffix
    hybrid = HYBRID if settings.is_python else HYBRID | {"mutator": CONSTANTS}
    limits = LIMITS if settings.is_python else LIMITS | {"output_mb": 256}  # Builds take room.
    spec = TaskSpec(
        TaskPrompt(name, settings.function or "", goal, {"Improved the score.": 1.0}, suffix),
        {},
        {},
        make,
        "own",
        method="elm" if has_map else "funsearch",
        defaults={"sandbox": limits, **EXAMPLE_DEFAULTS.get(folder, {})},
        hybrid=EXAMPLE_HYBRIDS.get(folder, hybrid),
        is_python=settings.is_python,
    )
    if not folder:
        return spec
    return replace(
        spec,
        seeds={"initial": folder / settings.program},
        read=partial(layout.read_start, folder, settings),
        copy_program=partial(layout.copy_program, folder, settings),
        remarks=partial(folders.remarks, folder, settings),
    )
