"""Terrains: a floor and a ceiling made of straight pieces, with vertical walls between them."""

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

FAR = 1e9  # Stands for infinity: the ends of the world, and the height of open sky.
SIZES = (128, 1024, 8192)  # A table is padded to one of these, so that terrains share a shape.
MIN_GAP = 0.5  # Between the points of a profile. A joint passes at most one point in a step.
MAX_EXTENT = 1e5

Points = Sequence[Sequence[float]] | np.ndarray


class Terrain(NamedTuple):
    """One terrain, or a stack with one for each walker. A pytree: changing it never recompiles."""

    # [terrains, segments, 6]: left and right x; the floor's height at the left, and its slope;
    # the same for the ceiling.
    table: jax.Array | np.ndarray
    period: jax.Array | np.ndarray  # [terrains]; the table repeats after this length, unless 0

    def _repr_png_(self) -> bytes | None:
        from physics.drawing import picture

        return picture(self)._repr_png_()


def terrain(name: str = "flat", **dimensions: Any) -> Terrain:
    """flat, left-wall, right-wall, bumpy or tunnel, or custom with a `floor` and a `ceiling`."""
    if name not in BUILDERS:
        raise ValueError(f"unknown terrain {name!r}; choose from: {', '.join(BUILDERS)}")
    known = inspect.signature(BUILDERS[name]).parameters
    for key, value in dimensions.items():
        if key not in known:
            raise ValueError(
                f"the terrain {name} has no {key!r}; it has: {', '.join(known) or 'nothing'}"
            )
        if name != "custom" and not 0 < value <= MAX_EXTENT:
            raise ValueError(
                f"the {key} of {name} must be above 0 and at most {MAX_EXTENT:g}: {value}"
            )
    return BUILDERS[name](**dimensions)


def stack_terrains(terrains: Iterable[Terrain]) -> Terrain:
    """One terrain for each walker of a batch, in the batch's order."""
    terrains = list(terrains)
    size = max((terrain.table.shape[1] for terrain in terrains), default=SIZES[0])
    parts = [Terrain(np.zeros((0, size, 6), np.float32), np.zeros(0, np.float32))]
    parts += [_widen(terrain, size) for terrain in terrains]
    return Terrain(*map(np.concatenate, zip(*parts, strict=True)))


def _flat() -> Terrain:
    return _custom()


def _right_wall(distance: float = 20.0, height: float = 14.0) -> Terrain:
    return _custom([(distance, 0), (distance, height)])


def _left_wall(distance: float = 20.0, height: float = 14.0) -> Terrain:
    return _custom([(-distance, height), (-distance, 0)])


def _tunnel(opening: float = 40.0, headroom: float = 6.0) -> Terrain:
    edge = opening / 2
    return _custom(
        ceiling=[(-edge, headroom), (-edge, math.inf), (edge, math.inf), (edge, headroom)]
    )


def _bumpy(wavelength: float = 21.0, height: float = 4.0) -> Terrain:
    """An endless sinusoid with a trough at the start, in 16 straight pieces to a wave."""
    if wavelength < 4 * MIN_GAP:
        raise ValueError(f"the wavelength of bumpy must be at least {4 * MIN_GAP:g}: {wavelength}")
    pieces = next(n for n in (16, 8, 4) if wavelength >= n * MIN_GAP)
    x = (np.arange(SIZES[0] + 1) - SIZES[0] / 2) * wavelength / pieces
    y = height / 2 * (1 - np.cos(2 * np.pi * x / wavelength))
    sky = np.full(SIZES[0], FAR)
    table = np.column_stack([x[:-1], x[1:], y[:-1], np.diff(y) / np.diff(x), sky, 0 * sky])
    return Terrain(table[None].astype(np.float32), np.array([x[-1] - x[0]], np.float32))


def _custom(floor: Points = ((0, 0),), ceiling: Points = ((0, math.inf),)) -> Terrain:
    """Profiles are (x, y) points from left to right, and go on level past their ends.

    Two points at one x make a wall. The sky is open beside a ceiling point of infinite height.
    """
    below, above = _read_profile("floor", floor), _read_profile("ceiling", ceiling)
    knots = np.unique(
        [*(below[:, 0] if len(below) > 1 else ()), *(above[:, 0] if len(above) > 1 else ())]
    )
    if len(knots) >= SIZES[-1]:
        raise ValueError(f"the profiles are past the limit of {SIZES[-1] - 1} points")
    left, right = np.array([-FAR, *knots]), np.array([*knots, FAR])
    (ground, rise), (roof, pitch) = _lines(below, left, right), _lines(above, left, right)
    squeezed = (roof <= ground) | (roof - ground <= (rise - pitch) * (right - left))
    if squeezed.any():
        x = np.clip(left[squeezed.argmax()], *(knots[[0, -1]] if len(knots) else (0, 0)))
        raise ValueError(f"the ceiling is not above the floor near x = {x:g}")
    table = np.column_stack([left, right, ground, rise, roof, pitch]).astype(np.float32)
    size = next(size for size in SIZES if size >= len(table))
    return _widen(Terrain(table[None], np.zeros(1, np.float32)), size)


def _read_profile(name: str, data: Points) -> np.ndarray:
    try:
        points = np.array(data, float)
    except (TypeError, ValueError):
        points = np.zeros(0)
    if points.ndim != 2 or points.shape[1] != 2 or not len(points):
        raise ValueError(f"the {name} must be a list of (x, y) points")
    legal = np.abs(points) <= MAX_EXTENT
    legal[:, 1] |= (points[:, 1] == math.inf) & (name == "ceiling")
    if not legal.all():
        bad = legal.all(axis=1).argmin()
        raise ValueError(f"point {bad} of the {name} is not finite, or is past {MAX_EXTENT:g}")
    gaps = np.diff(points[:, 0])
    if (crowded := (gaps != 0) & (gaps < MIN_GAP - 1e-9)).any():
        raise ValueError(
            f"point {crowded.argmax() + 1} of the {name} must lie at least {MIN_GAP} to the right "
            "of the one before, or at the same x to make a wall"
        )
    if (thin := (gaps[1:] == 0) & (gaps[:-1] == 0)).any():
        raise ValueError(
            f"point {thin.argmax() + 2} of the {name} is the third at one x; "
            f"a wall with two faces must be at least {MIN_GAP} thick"
        )
    return points


def _lines(
    points: np.ndarray, left: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The profile's height at the left of each segment, and its slope there."""
    after = np.searchsorted(points[:, 0], (left + right) / 2)
    (x0, y0), (x1, y1) = (points[np.clip(i, 0, len(points) - 1)].T for i in (after - 1, after))
    is_open = np.isinf(y0) | np.isinf(y1)
    y0, y1 = np.where(is_open, FAR, [y0, y1])
    slope = (y1 - y0) / np.where(x1 > x0, x1 - x0, 1)
    return y0 + slope * (left - x0), slope


def _widen(terrain: Terrain, size: int) -> Terrain:
    """The same ground in a longer table: repeated if periodic, else padded with its last row."""
    if terrain.table.shape[1] == size:
        return terrain
    table, period = np.asarray(terrain.table), np.asarray(terrain.period)
    repeats, rows = np.divmod(np.arange(size), table.shape[1])
    repeated = table[:, rows]
    repeated[..., :2] += (period[:, None] * repeats)[..., None]
    padded = table[:, np.where(repeats, -1, rows)]
    longer = period * np.float32(size / table.shape[1])
    return Terrain(np.where(period[:, None, None] > 0, repeated, padded), longer)


BUILDERS: dict[str, Callable[..., Terrain]] = {
    "flat": _flat,
    "left-wall": _left_wall,
    "right-wall": _right_wall,
    "bumpy": _bumpy,
    "tunnel": _tunnel,
    "custom": _custom,
}
