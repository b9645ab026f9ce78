"""The limits on a walker, and the physical constants. Imports nothing heavy."""

import math
from typing import NamedTuple

MAX_JOINTS = 512
MAX_LINKS_PER_JOINT = 10  # The default springs are stable up to here at the default step.
MAX_COORDINATE = 1e6
MAX_STRAIN = 0.3  # A muscle's amplitude, as a share of its rest length.
MAX_AMPLITUDE = 1.5  # Stronger muscles throw a walker about, and its score turns into luck.

STEPS_PER_SECOND = 120
START_NOISE = 0.05  # The standard deviation, in each coordinate, of a joint at a perturbed start.


def amplitude_limit(rest_length: float) -> float:
    """The largest amplitude that a muscle of this length can have."""
    return min(MAX_STRAIN * rest_length, MAX_AMPLITUDE)


class Constants(NamedTuple):
    """The physical constants of a race, shared by all its walkers.

    Every joint has mass 1, and lengths are in the walker's own units. It is a pytree, so its values
    may be traced, and changing them compiles nothing.

    Attributes:
        gravity: The downward acceleration, in lengths per second².
        friction: The Coulomb coefficient between a joint and a floor, wall or ceiling.
        spring_frequency: The natural frequency of two joints on one link, in hertz. A link's
            stiffness is `(2π * spring_frequency)² / 2`.
        damping_ratio: The damping of two joints on one link, where 1 is critical damping.
        muscle_period: The seconds in one cycle of every muscle.
    """

    gravity: float = 25.0
    friction: float = 0.5
    spring_frequency: float = 3.0
    damping_ratio: float = 0.5
    muscle_period: float = 0.75


def least_steps_per_second(constants: Constants) -> float:
    """Below this rate, the most crowded legal walker is numerically unstable.

    Semi-implicit Euler needs λ (k dt² + 2 c dt) < 4, where the wiring's largest eigenvalue λ is at
    most twice the links on a joint.
    """
    omega, zeta = 2 * math.pi * constants.spring_frequency, constants.damping_ratio
    return omega / (math.sqrt(4 * zeta**2 + 4 / MAX_LINKS_PER_JOINT) - 2 * zeta)
