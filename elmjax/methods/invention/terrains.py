"""Terrains by name, as in `tunnel` or `tunnel:headroom=8,opening=30`, and their pictures."""

import numpy as np

import physics
from elmjax.core import UsageError

VIEW = 80.0  # The width of a picture, in the terrain's units.
FINE = 4  # A picture is drawn this many times too large, so that a small change shows.


def read_terrain(text: str) -> physics.Terrain:
    name, _, rest = text.partition(":")
    try:
        pairs = [part.split("=") for part in rest.split(",") if rest]
        dimensions = {key.strip(): float(value) for key, value in pairs}
    except ValueError:
        raise UsageError(
            f"cannot read the terrain {text!r}; write it as tunnel:headroom=8"
        ) from None
    try:
        return physics.terrain(name.strip(), **dimensions)
    except ValueError as error:
        raise UsageError(str(error)) from None


def same(a: physics.Terrain, b: physics.Terrain) -> bool:
    return all(map(np.array_equal, a, b))


def pictures(terrains: list[physics.Terrain], pixels: int) -> np.ndarray:
    """[terrains, pixels, pixels, 3] bytes."""
    size = FINE * pixels, FINE * pixels
    return np.stack([np.asarray(physics.picture(t, size, VIEW).reduce(FINE)) for t in terrains])
