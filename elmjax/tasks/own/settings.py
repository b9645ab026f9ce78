"""The settings of a user's own task, and the Python way to state one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from types import ModuleType
from typing import Annotated, Any, Literal

from msgspec import Meta

FUNCTION_TASK = "python"  # The `task` of a run whose evaluator is a function.


@dataclass(frozen=True)
class OwnSettings:
    """Your own task."""

    goal: str = "Improve this program so that it gets a higher score."
    """What the model is told."""
    function: str | None = None
    """The one to rewrite. If unset, the first that may change."""
    cascade: bool = True
    """Use evaluate_stage1, 2 and 3, if the evaluator has them."""
    thresholds: tuple[float, ...] = (0.5, 0.75)
    """The fitness that a program needs to go on to stage 2, and to stage 3."""
    unscored: tuple[str, ...] = ()
    """Metrics to leave out of the mean, as those of the map are."""
    per_process: Annotated[int, Meta(ge=1, le=1024)] = 1
    """Programs that differ only in numbers may share a process, so many in turn, to save time."""
    program: str = "initial_program.py"
    """The starting program in the task's folder, if it has an unusual name. It may be a folder."""
    files: tuple[str, ...] = ()
    """The files that evolve together. If unset, those of the program that have evolve blocks."""
    evaluator: str = "evaluator.py"
    """The evaluator in the task's folder. If there is no evaluator.py, evaluate.py."""
    config: str | None = None
    """OpenEvolve's or ShinkaEvolve's YAML file in the task's folder; config.yaml if unset."""
    seed: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    """Give the evaluator this seed every time. If unset, each evaluation has its own."""
    repeats: Annotated[int, Meta(ge=1, le=10_000)] = 1
    """A program's fitness is the mean of so many evaluations."""
    rescores: Annotated[int, Meta(ge=0, le=1000)] = 16
    """A program that would take the lead is scored up to so many times more, and gets the mean."""
    final_seeds: Annotated[int, Meta(ge=0, le=100_000)] = 32
    """At the end, score the champion of a noisy task on so many fresh seeds."""
    near_duplicates: Literal["evaluate", "reject"] = "evaluate"
    """For a child that is an earlier one but for comments and spacing. With a server, reject."""

    @property
    def suffix(self) -> str:
        """That of the program, or of its first file."""
        return PurePath(self.files[0] if self.files else self.program).suffix

    @property
    def is_python(self) -> bool:
        return all(name.endswith(".py") for name in self.files or [self.program])


@dataclass(frozen=True)
class Problem:
    """A problem of your own: a starting program, and a way to score one. Give it as `task=`.

    Attributes:
        program: The text of the starting program.
        evaluate: Called in the sandbox, with a candidate as a module. It returns the fitness, or a
            dict of metrics in which `combined_score` is the fitness.
        descriptors: The metrics that are the axes of the map, each with its range.
        goal: What a model is told about the problem.
    """

    program: str
    evaluate: Callable[[ModuleType], Any]
    descriptors: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    goal: str = OwnSettings.goal
