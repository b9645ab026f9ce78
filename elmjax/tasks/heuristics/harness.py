"""Inside the sandbox: plays every instance with a program's function, and returns its decisions."""

import base64
import math
from collections.abc import Callable
from types import CodeType
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from elmjax.sandbox.rejection import Rejected

REACHABLE = None
_given: dict[str, Any] = {}


def prepare(given: dict[str, Any]) -> None:
    _given.update(given)


def run(code: CodeType, source: str) -> list[Any]:
    namespace: dict[str, Any] = {"__name__": "heuristic", "np": np, "math": math}
    with np.errstate(all="ignore"):
        exec(code, namespace)
        if not callable(function := namespace.get(_given["function"])):
            raise Rejected(f"the program defines no function {_given['function']}()")
        return [PLAYERS[_given["task"]](function, *instance) for instance in _given["instances"]]


def _pack_bins(priority: Callable[..., Any], capacity: int, items: list[int]) -> list[int]:
    """The bin of each item."""
    free, opened, chosen = np.full(len(items), float(capacity)), 0, []
    for item in np.array(items, float):
        (offered,) = (free[: opened + 1] >= item).nonzero()
        bin = offered.item(_highest(_scores(priority(item, free[offered]), offered.shape)))
        free[bin] -= item
        opened += bin == opened
        chosen.append(bin)
    return chosen


def _rate_edges(heuristics: Callable[..., Any], points: list[list[float]]) -> str:
    """The matrix, as float32 in base64."""
    offsets = np.array(points)[:, None] - np.array(points)
    distances = np.hypot(offsets[..., 0], offsets[..., 1])
    badness = _scores(heuristics(distances), (len(points),) * 2)
    return base64.b64encode(badness.astype("<f4").tobytes()).decode()


def _place_blocks(priority: Callable[..., Any], start: Any, pieces: Any) -> list[list[int]]:
    """Each placement: [block, rotation, row, column]."""
    grid, blocks, placements = np.array(start), np.array(pieces), list[list[int]]()
    turned = np.stack([np.rot90(blocks, turns, (1, 2)) for turns in range(4)], axis=1)
    cells, unused = turned.astype(np.float32), np.ones(len(blocks), bool)
    while True:
        windows = sliding_window_view((grid != 0).astype(np.float32), (3, 3))
        legal = (np.tensordot(cells, windows, ((2, 3), (2, 3))) == 0) & unused[:, None, None, None]
        if not len(options := np.flatnonzero(legal)):
            return placements
        scores = _scores(priority(grid.copy(), blocks.copy(), legal), legal.shape)
        choice = options[_highest(scores.ravel()[options])]
        block, turns, row, column = map(int, np.unravel_index(choice, legal.shape))
        grid[row : row + 3, column : column + 3] += turned[block, turns] * (block + 1)
        unused[block] = False
        placements.append([block, turns, row, column])


def _scores(value: Any, shape: tuple[int, ...]) -> np.ndarray:
    scores = np.asarray(value)
    if scores.shape != shape or scores.dtype.kind not in "fiub":
        found = "None" if value is None else f"{scores.dtype} of shape {scores.shape}"
        raise Rejected(f"{_given['function']}() returned {found}, not numbers of shape {shape}")
    return scores


def _highest(scores: np.ndarray) -> int:
    """The first of them, in a tie. argmax stops at a NaN, so one look finds any."""
    if math.isnan(scores.item(index := int(scores.argmax()))):
        raise Rejected(f"{_given['function']}() returned NaN")
    return index


PLAYERS: dict[str, Callable[..., Any]] = {
    "bin-packing": _pack_bins,
    "tsp": _rate_edges,
    "flatpack": _place_blocks,
}
