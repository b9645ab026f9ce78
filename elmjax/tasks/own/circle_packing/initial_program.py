"""Pack 26 circles into the unit square, for the largest sum of radii."""

import numpy as np

COUNT = 26


# EVOLVE-BLOCK-START
def place_centres():
    """Rows of circles; returns 26 points (x, y)."""
    rows = [5, 5, 6, 5, 5]
    margin = 0.15
    centres = []
    for row, count in enumerate(rows):
        y = margin + (1 - 2 * margin) * row / (len(rows) - 1)
        shift = 0.01 * (row % 2)
        for x in np.linspace(0.12 + shift, 0.88 - shift, count):
            centres.append((x, y))
    return centres


# EVOLVE-BLOCK-END


def pack():
    """The centres, and the largest radii that they allow, by linear programming."""
    from scipy.optimize import linprog

    centres = np.array(place_centres(), float).reshape(COUNT, 2)
    first, second = np.triu_indices(COUNT, 1)
    pairs = np.eye(COUNT)[first] + np.eye(COUNT)[second]
    apart = np.linalg.norm(centres[first] - centres[second], axis=1)
    walls = np.minimum(centres, 1 - centres).min(axis=1)
    solved = linprog(-np.ones(COUNT), pairs, apart, bounds=[(0, wall) for wall in walls])
    if not solved.success:
        raise ValueError("a centre lies outside the square")
    return centres, np.maximum(solved.x - 1e-7, 0)  # The solver itself may be out by that much.
