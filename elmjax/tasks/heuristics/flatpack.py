"""FlatPack: fit blocks of up to 3x3 into a grid. Fitness is minus the share left uncovered."""

from collections.abc import Sequence
from itertools import product
from random import Random
from typing import Any

import numpy as np

from elmjax.core import Outcome, Status, UsageError
from elmjax.tasks.heuristics.settings import FlatPackSettings
from elmjax.tasks.heuristics.task import index_array

OBSTACLE = -1


class FlatPack:
    """The blocks are cut from the grid, so a perfect cover exists.

    The `perturbed` split puts an obstacle in the middle of each grid.
    """

    def __init__(self, settings: FlatPackSettings, split: str) -> None:
        if not all(side % 2 for side in settings.sides):
            raise UsageError("flatpack.sides must be odd numbers")
        rng, self.instances = Random(f"flatpack {'test' if split == 'test' else 'search'}"), []
        for side, _ in product(settings.sides, range(settings.instances)):
            grid = np.zeros((side, side), int)
            if split == "perturbed":
                grid[(slice(side // 2 - 1, side // 2 + 2),) * 2] = OBSTACLE
            blocks = [np.rot90(block, rng.randrange(4)).tolist() for block in cut_blocks(side, rng)]
            self.instances.append((grid.tolist(), rng.sample(blocks, len(blocks))))

    def check(self, instance: tuple[list, list], decisions: Any) -> np.ndarray:
        taken, blocks = np.abs(instance[0]), np.array(instance[1])
        placements = index_array(decisions, [len(blocks), 4, len(taken) - 2, len(taken) - 2])
        if len(set(placements[:, 0])) < len(placements):
            raise ValueError("it placed a block twice")
        for block, turns, row, column in placements:
            taken[row : row + 3, column : column + 3] += np.rot90(blocks[block], turns)
        if taken.max() > 1:
            raise ValueError("it placed a block on a cell that was taken")
        return placements

    def score(self, decisions: Sequence[np.ndarray]) -> Outcome:
        rows = []
        for (grid, blocks), placements in zip(self.instances, decisions, strict=True):
            cells = np.sum(blocks, axis=(1, 2))[placements[:, 0]]
            covered = cells.sum() / np.sum(np.array(grid) == 0)
            early = cells[: len(cells) // 2 + 1].mean() if len(cells) else 1
            rows.append((covered - 1, len(cells) / len(blocks), early))
        fitness, placed, early = np.mean(rows, axis=0).tolist()
        return Outcome(Status.OK, fitness, {"placed": placed, "early_cells": early})


def cut_blocks(side: int, rng: Random) -> list[np.ndarray]:
    """Cut a grid into 3x3 masks, row by row. Each cell between two blocks goes to one at random."""
    centres = list(product(range(1, side, 2), repeat=2))
    owner = {centre: index for index, centre in enumerate(centres)}
    for _ in ("the cells beside centres", "the corners"):  # Each joins a neighbour's block.
        known = dict(owner)
        for row, column in product(range(side), repeat=2):
            around = (row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)
            if (row, column) not in known and (near := [known[c] for c in around if c in known]):
                owner[row, column] = rng.choice(near)
    grid = np.array([[owner[row, column] for column in range(side)] for row in range(side)])
    return [
        (grid[row - 1 : row + 2, column - 1 : column + 2] == index).astype(int)
        for index, (row, column) in enumerate(centres)
    ]
