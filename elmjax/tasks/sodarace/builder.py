"""The module that walker programs import as `walk_creator`.

Evolved programs ask for many things that the engine cannot race. The builder skips or clamps
those, and raises only for what is not a walker at all: arguments of the wrong type, numbers that
are not finite, and bodies past the size limits.
"""

import math
from collections.abc import Callable
from typing import Any

from elmjax.sandbox.rejection import Rejected
from physics.constants import MAX_COORDINATE, MAX_JOINTS, MAX_LINKS_PER_JOINT, amplitude_limit

MIN_SPACING = 0.5


class Joint:
    """The handle that `add_joint` returns."""

    def __init__(self, index: int, x: float, y: float) -> None:
        self.index, self.x, self.y = index, x, y

    def __hash__(self) -> int:
        return self.index  # A set of joints then has the same order in every process.

    def __repr__(self) -> str:
        return f"Joint({self.x:g}, {self.y:g})"


class walker_creator:
    """Collects joints and links. It accepts the calls of both the ELM paper and OpenELM."""

    def __init__(self) -> None:
        self.joints: list[Joint] = []
        self.muscles: list[list[Any]] = []
        self._neighbours: list[set[int]] = []
        self._cells: dict[tuple[int, int], list[Joint]] = {}

    def add_joint(self, x: float, y: float) -> Joint:
        """Add a joint, or return the oldest one that is closer than MIN_SPACING."""
        x, y = _finite("x", x), _finite("y", y)
        if max(abs(x), abs(y)) > MAX_COORDINATE:
            raise Rejected(f"the joint ({x:g}, {y:g}) is past the limit of {MAX_COORDINATE:g}")
        column, row = math.floor(x / MIN_SPACING), math.floor(y / MIN_SPACING)
        close = [
            joint.index
            for i in (column - 1, column, column + 1)
            for j in (row - 1, row, row + 1)
            for joint in self._cells.get((i, j), ())
            if math.hypot(joint.x - x, joint.y - y) < MIN_SPACING
        ]
        if close:
            return self.joints[min(close)]
        if len(self.joints) == MAX_JOINTS:
            raise Rejected(f"the walker is past the limit of {MAX_JOINTS} joints")
        joint = Joint(len(self.joints), x, y)
        self.joints.append(joint)
        self._neighbours.append(set())
        self._cells.setdefault((column, row), []).append(joint)
        return joint

    def add_muscle(self, j0: Joint, j1: Joint, *args: Any, **keywords: Any) -> None:
        """Link two joints.

        The paper's form is `(j0, j1, isDistance=True, amplitude=0, phase=0)`. OpenELM's has no
        flag: `(j0, j1, amplitude, phase)`, by position or by keyword.
        """
        if args:
            two_values = len(args) + len(keywords) == 2 and "amplitude" not in keywords
            # No flag is ever 2.5: a lone number other than 0 or 1 can only be an amplitude.
            lone_amplitude = len(args) == 1 and not keywords and args[0] not in (0, 1, None)
            lacks_flag = (two_values or lone_amplitude) and not _is_bool(args[0])
        else:
            lacks_flag = bool(keywords) and "isDistance" not in keywords
        self._link(j0, j1, *((False, *args) if lacks_flag else args), **keywords)

    def _link(
        self, j0: Joint, j1: Joint, isDistance: Any = True, amplitude: float = 0, phase: float = 0
    ) -> None:
        first, second = self._index(j0), self._index(j1)
        links = self._neighbours[first], self._neighbours[second]
        if first == second or second in links[0] or max(map(len, links)) == MAX_LINKS_PER_JOINT:
            return
        details: dict[str, Any] = {"type": "distance"}
        if not isDistance:
            limit = amplitude_limit(math.hypot(j1.x - j0.x, j1.y - j0.y))
            amplitude = max(-limit, min(_finite("amplitude", amplitude), limit))
            details = {"type": "muscle", "amplitude": amplitude, "phase": _finite("phase", phase)}
        links[0].add(second)
        links[1].add(first)
        self.muscles.append([first, second, details])

    def get_walker(self) -> dict[str, Any]:
        """The walker as plain data."""
        return {"joints": [[j.x, j.y] for j in self.joints], "muscles": list(self.muscles)}

    def _index(self, joint: object) -> int:
        if not isinstance(joint, Joint):
            raise TypeError(f"add_muscle takes joints from add_joint, not {type(joint).__name__}")
        if joint.index >= len(self.joints) or self.joints[joint.index] is not joint:
            raise TypeError("add_muscle was given a joint of another walker_creator")
        return joint.index


Pattern = Callable[[int, int, int, int], Any]


def query_cppn(
    wc: walker_creator,
    xgrid: int,
    ygrid: int,
    scale: float,
    connect: Pattern,
    amp: Pattern,
    phase: Pattern,
) -> dict[tuple[int, int], Joint]:
    """Lay out a grid of joints, and wire it with muscles where `connect` says so.

    The callbacks take grid indices (x1, y1, x2, y2), with x2 >= x1 and y2 >= y1.
    """
    grid = {(x, y): wc.add_joint(x * scale, y * scale) for x in range(xgrid) for y in range(ygrid)}
    for (x1, y1), joint in grid.items():
        for x2 in range(x1, xgrid):
            for y2 in range(y1, ygrid):
                pair = x1, y1, x2, y2
                if (x1, y1) != (x2, y2) and connect(*pair):
                    wc.add_muscle(joint, grid[x2, y2], False, amp(*pair), phase(*pair))
    return grid


def _is_bool(value: object) -> bool:
    return type(value).__name__ == "bool"  # Python's or numpy's, without importing numpy.


def _finite(name: str, value: float) -> float:
    if not math.isfinite(value):
        raise Rejected(f"{name} is {value}, not a finite number")
    return float(value)
