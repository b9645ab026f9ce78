import numpy as np


def priority(item, bins):
    """Score each bin, given an array of their free space."""
    gap = bins - item
    return -gap
