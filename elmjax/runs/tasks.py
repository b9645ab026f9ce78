"""From the `task` setting to the task, whether it is built in or the user's own."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elmjax.config import Layer
from elmjax.core import Task, TaskPrompt, UsageError
from elmjax.mutate.functions import first_editable_function
from elmjax.runs.settings import Settings
from elmjax.search.own_task import CheckedTask
from elmjax.tasks.own import folder as own_folder
from elmjax.tasks.own.settings import FUNCTION_TASK, Problem
from elmjax.tasks.own.spec import own_spec
from elmjax.tasks.registry import TASKS
from elmjax.tasks.sodarace import spec as sodarace
from elmjax.tasks.sodarace.score import Sodarace
from elmjax.tasks.sodarace.terrains import lasting_terrain
from elmjax.tasks.spec import ClosableTask, TaskContext, TaskSpec

if TYPE_CHECKING:
    from elmjax.tasks.sodarace.task import SodaraceTask

TaskObject = Problem | Sodarace | Task


def spec_of(settings: Settings) -> TaskSpec[Any]:
    if not (spec := TASKS.get(settings.task)):
        return own_spec(_folder(settings), settings.own, bool(settings.map.bounds))
    return replace(spec, bounds={}) if is_python(settings) else spec


def is_python(settings: Settings) -> bool:
    """Whether the user's Python object scores it, which no folder holds."""
    spec = TASKS.get(settings.task)
    races = spec is not None and spec.races
    return settings.task == FUNCTION_TASK or (races and settings.sodarace.fitness == "python")


def task_prompt(settings: Settings) -> TaskPrompt:
    told = spec_of(settings).task_prompt
    return told._replace(goal=settings.own.goal.strip()) if is_python(settings) else told


def names_where(holds: Callable[[TaskSpec[Any]], object]) -> list[str]:
    return [name for name, spec in TASKS.items() if holds(spec)]


def locate(settings: Settings) -> Settings:
    """Check the task's name and what it is given, and make every path absolute."""
    task, names = settings.task, [*TASKS, *own_folder.EXAMPLES]
    if task not in (*names, FUNCTION_TASK):
        if Path(task).is_absolute() and not Path(task).exists():
            raise UsageError(f"the task's folder {task} does not exist; if it moved, give --task")
        if not (task and Path(task).expanduser().is_dir()):
            raise UsageError(
                f"unknown task {task!r}; choose from: {', '.join(names)}; or name a folder "
                "that holds a starting program and its evaluator"
            )
        task = _absolute(task)
    spec, split = spec_of(settings), settings.split
    if settings.data and not spec.reads_data:
        reading = ", ".join(names_where(lambda spec: spec.reads_data))
        raise UsageError(f"the task {task} reads no --data; these do: {reading}")
    if settings.own.config and not _folder(settings):
        raise UsageError(f"{settings.own.config} describes a task's folder; name that with --task")
    if settings.target and not spec.has_target:
        predicting = " or ".join(names_where(lambda spec: spec.has_target))
        raise UsageError(f"--target names a column to predict, for --task {predicting}")
    if split != "search" and spec.final_test:
        raise UsageError(f"{task} has no other --split: only a run's winner is tested, at its end")
    if split not in ("search", *spec.splits):
        having = ", ".join(names_where(lambda spec: split in spec.splits))
        raise UsageError(f"{task} has no {split} split; these tasks have one: {having}")
    limits = settings.sandbox
    read, write = (tuple(map(_absolute, paths)) for paths in (limits.read, limits.write))
    data = settings.data and _absolute(settings.data)
    race = replace(settings.sodarace, terrain=lasting_terrain(settings.sodarace.terrain))
    limits = replace(limits, read=read, write=write)
    return replace(settings, task=task, sandbox=limits, data=data, sodarace=race)


def defaults(settings: Settings) -> list[Layer]:
    folder = _folder(settings)
    said = own_folder.settings_in(folder, settings.own, settings.start) if folder else {}
    return [spec_of(settings).defaults, said]


def fit_to(settings: Settings, program: str, needs_map: bool) -> Settings:
    """Fill in what a user's own task leaves to its starting program."""
    if settings.task in TASKS:
        return settings
    is_one_module = settings.own.is_python and not settings.own.files
    function = settings.own.function or (
        first_editable_function(program) if is_one_module else None
    )
    if settings.own.function and f"def {function}(" not in program:
        raise UsageError(f"own.function is {function}, which the starting program does not define")
    by_length = {"length": (0.0, float(max(4 * len(program), 2000)))} if needs_map else {}
    map = replace(settings.map, bounds=settings.map.bounds or by_length)
    return replace(settings, own=replace(settings.own, function=function), map=map)


def context_of(settings: Settings, given: TaskObject | None = None) -> TaskContext[Any]:
    context = TaskContext(
        getattr(settings, spec_of(settings).group, None),
        settings.sandbox,
        settings.workers,
        settings.mesh,
        settings.data,
        settings.target,
        settings.split,
        (*settings.map.bounds, *(n for n, to in settings.pareto.objectives.items() if to == "min")),
        seed=settings.seed,
        objectives=tuple(settings.pareto.objectives),
    )
    if isinstance(given, Problem):
        return replace(context, function=given.evaluate, program=given.program)
    return replace(context, function=given.score) if isinstance(given, Sodarace) else context


def require_object(settings: Settings, given: TaskObject | None) -> None:
    if is_python(settings) and given is None:
        raise UsageError(
            "this task is a Python function, which no run folder holds; "
            "give it again from Python as task=, as in elmjax.resume(folder, task=problem); "
            "a training takes it in resume_training"
        )


def make_task(settings: Settings, given: TaskObject | None = None) -> ClosableTask:
    require_object(settings, given)
    if given is None or isinstance(given, Problem | Sodarace):
        return spec_of(settings).make(context_of(settings, given))
    return CheckedTask(given)


def make_race(settings: Settings, given: Sodarace | None = None) -> "SodaraceTask":
    """The run's race. It is scored by distance, unless a score is given."""
    return sodarace.make(context_of(settings, given))


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve())


def _folder(settings: Settings) -> Path | None:
    if settings.task in (*TASKS, FUNCTION_TASK):
        return None
    return own_folder.EXAMPLES.get(settings.task, Path(settings.task))
