"""From the `task` setting to the task, whether it is built in or the user's own."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from elmjax.config import Layer, read_yaml
from elmjax.core import Brief, UsageError
from elmjax.mutate import markers
from elmjax.mutate.functions import first_editable_function
from elmjax.runs.built_in import BUILT_IN
from elmjax.runs.settings import Settings
from elmjax.tasks.own import folder as own_folder
from elmjax.tasks.own.settings import FUNCTION_TASK, Problem
from elmjax.tasks.source import read_program, tidy

READ_DATA = [name for name, kind in BUILT_IN.items() if kind.reads_data]
TRACED = [name for name, kind in BUILT_IN.items() if kind.traced]
OWN_LIMITS = {
    "seconds": 60,
    "steps": 0,
    "memory_mb": 4096,
    "output_mb": 64,
    "processes": 64,
    "tools": True,
}


def locate(settings: Settings) -> Settings:
    """Check the task's name, and make every path absolute."""
    task, names = settings.task, [*BUILT_IN, *own_folder.EXAMPLES]
    if task not in (*names, FUNCTION_TASK):
        if not (task and Path(task).expanduser().is_dir()):
            raise UsageError(
                f"unknown task {task!r}; choose from: {', '.join(names)}; or name a folder "
                f"that holds {own_folder.START} and evaluator.py"
            )
        task = _absolute(task)
    if settings.data and task not in READ_DATA:
        raise UsageError(f"the task {task} reads no --data; these do: {', '.join(READ_DATA)}")
    if settings.target and task != "regression":
        raise UsageError("--target names a column to predict, for --task regression")
    if settings.split != "search" and task == "trading":
        raise UsageError("trading has no other --split: only a run's winner is tested, at its end")
    having = [name for name, kind in BUILT_IN.items() if settings.split in kind.splits]
    if settings.split != "search" and task not in having:
        raise UsageError(
            f"{task} has no {settings.split} split; these tasks have one: {', '.join(having)}"
        )
    read, write = (
        tuple(map(_absolute, p)) for p in (settings.sandbox.read, settings.sandbox.write)
    )
    sandbox = replace(settings.sandbox, read=read, write=write)
    return replace(
        settings, task=task, sandbox=sandbox, data=settings.data and _absolute(settings.data)
    )


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve())


def _folder(settings: Settings) -> Path | None:
    if settings.task in (*BUILT_IN, FUNCTION_TASK):
        return None
    return own_folder.EXAMPLES.get(settings.task, Path(settings.task))


def defaults(settings: Settings) -> list[Layer]:
    if kind := BUILT_IN.get(settings.task):
        return [kind.defaults or {}]
    layers: list[Layer] = [{"sandbox": OWN_LIMITS}]
    if (folder := _folder(settings)) and (path := folder / own_folder.CONFIG).is_file():
        layers.append(own_folder.settings_in(read_yaml(path), path))
    return layers


def usual_method(settings: Settings) -> str:
    if kind := BUILT_IN.get(settings.task):
        return kind.method
    return "elm" if settings.map.bounds else "funsearch"


def brief(settings: Settings) -> Brief:
    if kind := BUILT_IN.get(settings.task):
        return kind.brief
    own = settings.own
    return Brief("program.py", own.function or "", own.goal.strip(), {"Improved the score.": 1.0})


def find_start(settings: Settings) -> tuple[str, str]:
    """From a seed's name, a path or a program's text: a lasting name for it, and the program."""
    kind, folder = BUILT_IN.get(settings.task), _folder(settings)
    seeds = kind.seeds if kind else {"initial": folder / own_folder.START} if folder else {}
    start = next(iter(seeds), "") if settings.start is None else settings.start
    if "\n" in start:
        program = start
    elif seed := seeds.get(start.lower().replace("_", "-")):
        program = seed if isinstance(seed, str) else read_program(seed)
    elif (path := Path(start).expanduser().absolute()).exists():
        start, program = str(path), read_program(path)
    else:
        raise UsageError(f"--start {start!r} is neither a file nor a seed ({', '.join(seeds)})")
    markers.require_paired(program := tidy(program))
    if kind and kind.trees and markers.blocks(program):
        raise UsageError(f"{settings.task} edits whole trees; take out the EVOLVE-BLOCK markers")
    return start, program


def fit_to(settings: Settings, program: str, needs_map: bool) -> Settings:
    """Fill in what a user's own task leaves to its starting program."""
    if settings.task in BUILT_IN:
        return settings
    function = settings.own.function or first_editable_function(program)
    if settings.own.function and f"def {function}(" not in program:
        raise UsageError(f"own.function is {function}, which the starting program does not define")
    by_length = {"length": (0.0, float(max(4 * len(program), 2000)))} if needs_map else {}
    map = replace(settings.map, bounds=settings.map.bounds or by_length)
    return replace(settings, own=replace(settings.own, function=function), map=map)


def make_task(settings: Settings, problem: Problem | None = None) -> Any:
    """A `Task`, to be closed after use. It has a `checksum` if a file of the user's defines it."""
    if kind := BUILT_IN.get(settings.task):
        return kind.make(settings)
    from elmjax.tasks.own import function
    from elmjax.tasks.own.task import OwnTask

    limits = settings.sandbox
    if folder := _folder(settings):
        evaluator, limits = (
            own_folder.describe(folder),
            replace(limits, read=(*limits.read, str(folder))),
        )
    elif problem:
        evaluator = function.describe(problem)
    else:
        raise UsageError(
            "this task is a Python function, which no run folder holds; "
            "give it again, as in elmjax.resume(folder, task=problem)"
        )
    return OwnTask(evaluator, settings.own, settings.map.bounds, limits, settings.workers)
