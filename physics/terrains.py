"""The ground that walkers race on."""

from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike


class Terrain(NamedTuple):
    """A terrain is data: changing one never recompiles."""

    level: ArrayLike  # [], the height of the ground


def terrain(name: str = "flat") -> Terrain:
    """The terrain with this name."""
    if name != "flat":
        raise ValueError(f"unknown terrain {name!r}; the terrains are: flat")
    return Terrain(level=np.float32(0))
