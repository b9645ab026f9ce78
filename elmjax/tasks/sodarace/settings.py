"""The settings of the Sodarace task, its seeds and its map."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from physics.constants import Constants

SEEDS = {
    name: Path(__file__).with_name("seeds") / f"{name.replace('-', '_')}.py"
    for name in ("square", "radial", "cppn-fixed", "cppn-mutable")
}
BOUNDS = {"height": (0.0, 36.0), "width": (0.0, 36.0), "mass": (0.0, 300.0)}
DEFAULT = Constants()


@dataclass(frozen=True)
class SodaraceSettings:
    """The race."""

    terrain: str = "flat"
    """The ground to race on."""
    seconds: Annotated[float, Meta(gt=0, le=600)] = 10.0
    """Length of a race."""
    steps_per_second: Annotated[int, Meta(ge=1, le=10_000)] = 120
    """Time steps in a second. The default springs need 120."""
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
