"""The settings of the Sodarace task, its seeds and its map."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from elmjax.core import TaskPrompt
from physics.constants import STEPS_PER_SECOND, Constants

SEEDS = {
    name: Path(__file__).with_name("seeds") / f"{name.replace('-', '_')}.py"
    for name in ("square", "radial", "cppn-fixed", "cppn-mutable")
}
# Evolved walkers, for the completion test.
HELD_OUT_WALKERS = sorted(Path(__file__).with_name("held_out_walkers").glob("*.py"))
BOUNDS = {"height": (0.0, 36.0), "width": (0.0, 36.0), "mass": (0.0, 300.0)}
TASK_PROMPT = TaskPrompt(
    "walker.py",
    "make_walker",
    "make_walker() builds a two-dimensional walker of joints and muscles. Change its body or its "
    "muscles so that it walks further.",
    {
        "Changed make_walker function.": 0.4,
        "Changed parameters in make_walker function.": 0.3,
        "Small change to make_walker function.": 0.3,
    },
)
DEFAULT = Constants()


@dataclass(frozen=True)
class SodaraceSettings:
    """The race."""

    terrain: str = "flat"
    """flat, left-wall, right-wall, bumpy, tunnel, or custom; as in tunnel:headroom=8 or
    random:seed=7; a CSV file of points; or in-program, as poet has it."""
    dimensions: dict[str, float] = field(default_factory=dict)
    """Of a named terrain, as in `headroom 4`, so that a sweep can vary one."""
    floor: tuple[tuple[float, float], ...] = ()
    """Of the custom terrain: (x, y) points from left to right."""
    ceiling: tuple[tuple[float, float], ...] = ()
    """Of the custom terrain, likewise."""
    fitness: Literal["distance", "python"] = "distance"
    """The second is recorded for a run that is scored by elmjax.Sodarace(score)."""
    pieces: Literal["largest", "all"] = "largest"
    """Whether a walker is only its largest linked piece, or all the joints that were added."""
    starts: Annotated[int, Meta(ge=1, le=64)] = 1
    """Races from slightly different starts; fitness is their mean, so luck counts for less."""
    seconds: Annotated[float, Meta(gt=0, le=600)] = 20.0
    """Length of a race."""
    steps_per_second: Annotated[int, Meta(ge=1, le=10_000)] = STEPS_PER_SECOND
    """Time steps in a second. Stiffer or more damped springs need more."""
    gravity: Annotated[float, Meta(ge=0, le=1e4)] = DEFAULT.gravity
    """Downward acceleration."""
    friction: Annotated[float, Meta(ge=0, le=1e3)] = DEFAULT.friction
    """Coulomb coefficient between a joint and the ground."""
    spring_frequency: Annotated[float, Meta(gt=0, le=1e3)] = DEFAULT.spring_frequency
    """Natural frequency of two joints on one link, in hertz."""
    damping_ratio: Annotated[float, Meta(ge=0, le=10)] = DEFAULT.damping_ratio
    """Damping of two joints on one link; 1 is critical."""
    muscle_period: Annotated[float, Meta(gt=0, le=1e3)] = DEFAULT.muscle_period
    """Seconds in one cycle of every muscle."""

    @property
    def constants(self) -> Constants:
        return Constants(*(getattr(self, name) for name in Constants._fields))
