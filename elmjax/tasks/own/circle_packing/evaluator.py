"""Checks a packing of 26 circles in the unit square. Its score is the sum of the radii."""

import runpy

import numpy as np

COUNT = 26
TOLERANCE = 1e-9  # How far a circle may overlap another, or a wall.


def evaluate(program_path):
    centres, radii = (np.array(part, float) for part in runpy.run_path(program_path)["pack"]())
    if centres.shape != (COUNT, 2) or radii.shape != (COUNT,):
        raise ValueError(f"pack() must return {COUNT} centres and {COUNT} radii")
    if not (np.isfinite(centres).all() and np.all(radii >= 0)):
        raise ValueError("a centre is not finite, or a radius is not 0 or more")
    if (excess := np.max(radii - np.minimum(centres, 1 - centres).min(axis=1))) > TOLERANCE:
        raise ValueError(f"a circle crosses a wall by {excess:.3g}")
    first, second = np.triu_indices(COUNT, 1)
    overlaps = radii[first] + radii[second] - np.hypot(*(centres[first] - centres[second]).T)
    if overlaps[worst := overlaps.argmax()] > TOLERANCE:
        raise ValueError(
            f"circles {first[worst]} and {second[worst]} overlap by {overlaps[worst]:.3g}"
        )
    return {"combined_score": radii.sum(), "smallest": radii.min(), "largest": radii.max()}
