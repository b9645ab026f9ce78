import numpy as np


def priority(current_grid, blocks, action_mask):
    """Score each placement: [block, rotation, row, column]."""
    return np.zeros(action_mask.shape)
