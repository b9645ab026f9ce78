"""Races champions again, to record their motion for the page's player."""

import math
from typing import Any

import numpy as np

from elmjax.core import Artifact
from elmjax.tasks.sodarace.task import SodaraceTask
from physics import Terrain, pack
from physics.drawing import follow, profiles

FRAMES_PER_SECOND, MAX_FRAMES = 30, 600
UNIT = 0.02  # Positions are sent as whole multiples of this.


def record(
    program: str, task: SodaraceTask, terrain: Terrain | None = None
) -> dict[str, Any] | None:
    """The race as plain numbers; None if the program no longer builds."""
    (made,) = task.build([program])
    if not isinstance(made, Artifact):
        return None
    terrain = terrain or task.terrain_of(program)
    walker, rate = made.data, task.settings.steps_per_second
    race = task.race(pack([walker]), terrain, record=True)
    path = np.asarray(race.trajectory)[0, :, : len(walker.joints)]
    if not np.isfinite(path).all():
        return None
    camera = follow(path, walker.ends)
    left, right = camera.centres.min() - 4 * camera.span, camera.centres.max() + 4 * camera.span
    stride = max(round(rate / FRAMES_PER_SECOND), math.ceil(len(path) / MAX_FRAMES))
    outlines = profiles(terrain, left, right, camera.bottoms.max() + 4 * camera.span)
    frames = np.rint(path[::stride] / UNIT).astype(int)
    return {
        "distance": float(race.distance[0]),
        "camera": {
            "x": camera.centres[::stride].round(2).tolist(),
            "bottom": camera.bottoms[::stride].round(2).tolist(),
            "span": camera.span,
        },
        "terrain": [line.round(2).tolist() for line in outlines],
        "frameSeconds": stride / rate,
        "unit": UNIT,
        "links": np.column_stack([walker.ends, walker.amplitude != 0]).tolist(),
        "frames": frames.reshape(-1, walker.joints.size).tolist(),
    }
