import numpy as np


def heuristics(distance_matrix):
    """How bad it is to have each edge in a tour."""
    return np.copy(distance_matrix)
