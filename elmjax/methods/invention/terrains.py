"""Terrains as a TEN knows them: by identity, or by their pictures."""

import numpy as np

import physics

VIEW = 80.0  # The width of a picture, in the terrain's units.
FINE = 4  # A picture is drawn this many times too large, so that a small change shows.


def same(a: physics.Terrain, b: physics.Terrain) -> bool:
    return all(map(np.array_equal, a, b))


def pictures(terrains: list[physics.Terrain], pixels: int) -> np.ndarray:
    """[terrains, pixels, pixels, 3] bytes."""
    size = FINE * pixels, FINE * pixels
    return np.stack([np.asarray(physics.picture(t, size, VIEW).reduce(FINE)) for t in terrains])
