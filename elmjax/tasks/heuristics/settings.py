"""The settings of the three tasks, their seeds and their maps."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta

from elmjax.core import Brief

Instances = Annotated[int, Meta(ge=1, le=1000)]
Size = Annotated[int, Meta(ge=1, le=10**9)]
MAX_ITEMS = 1_000_000


@dataclass(frozen=True)
class BinPackingSettings:
    """Online bin packing, unless --data names the instances."""

    instances: Instances = 20
    """The number of sequences of items."""
    items: Annotated[int, Meta(ge=1, le=100_000)] = 500
    """The number of items in each sequence."""
    capacity: Size = 150
    """The capacity of a bin."""
    sizes: tuple[Size, Size] = (20, 100)
    """The smallest item and the largest. Sizes are uniform whole numbers."""


@dataclass(frozen=True)
class TspSettings:
    """The travelling salesman, by guided local search."""

    cities: Annotated[tuple[Annotated[int, Meta(ge=5, le=1000)], ...], Meta(min_length=1)] = (
        100,
        200,
    )
    """The sizes of the instances, in cities."""
    instances: Instances = 6
    """The number of instances of each size."""
    rounds: Annotated[int, Meta(ge=1, le=100_000)] = 16
    """Rounds of search. Each penalises 30 edges and then descends to a local optimum."""
    reference_rounds: Annotated[int, Meta(ge=1, le=1_000_000)] = 400
    """Rounds of the search that finds the reference tour."""


@dataclass(frozen=True)
class FlatPackSettings:
    """Blocks to fit into a grid."""

    sides: Annotated[tuple[Annotated[int, Meta(ge=5, le=31)], ...], Meta(min_length=1)] = (
        9,
        11,
        15,
    )
    """The side lengths of the grids, which must be odd."""
    instances: Instances = 5
    """The number of instances of each side length."""


class HeuristicInfo(NamedTuple):
    brief: Brief
    seeds: dict[str, Path]
    bounds: dict[str, tuple[float, float]]


def _info(seed: str, function: str, goal: str, **bounds: tuple[float, float]) -> HeuristicInfo:
    brief = Brief("heuristic.py", function, goal, {f"Improved the {function} function.": 1.0})
    path = Path(__file__).with_name("seeds") / f"{seed.replace('-', '_')}.py"
    return HeuristicInfo(brief, {seed: path}, bounds)


HEURISTICS = {
    "bin-packing": _info(
        "best-fit",
        "priority",
        "Online bin packing: each item goes into the bin of highest priority(), among those with "
        "room for it. The last bin is empty. Use as few bins as possible.",
        tight=(0.0, 1.0),
        age=(0.0, 0.5),
    ),
    "tsp": _info(
        "longest-edge",
        "heuristics",
        "Guided local search for the travelling salesman: heuristics() returns a matrix of how bad "
        "each edge is, and the worst edges of the tour are penalised. Make the tours short.",
        correlation=(-1.0, 1.0),
        progress=(0.0, 1.0),
    ),
    "flatpack": _info(
        "first-place",
        "priority",
        "Cover a grid with 3x3 blocks. current_grid is 0 where empty, blocks is [block, 3, 3], "
        "and action_mask marks the legal placements; the one of highest priority() is made.",
        placed=(0.0, 1.0),
        early_cells=(1.0, 9.0),
    ),
}
