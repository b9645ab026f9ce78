"""Courses: a family of terrains, each described by a few numbers that can mutate.

Each side of the start has up to one feature of each kind, and their heights add up. A course's
name lists them, as in `course:bumps(20,300,3.2,21) ceiling(-20,480,6,0)`.
"""

import math
import re
from collections.abc import Iterable
from random import Random
from typing import NamedTuple

import numpy as np

PREFIX = "course:"
FAR = 1e9  # As in `terrains`.
GRID = 0.5  # Every corner lies on a multiple of it.
REACH = 500.0  # No feature goes farther from the start. Few walkers do in 20 seconds.
STARTS, LENGTHS = (12.0, 60.0), (40.0, REACH)
FEATURE = re.compile(r"(\w+)\(([^()]*)\)")


class Kind(NamedTuple):
    sizes: tuple[float, float]  # From the easiest to the hardest.
    spacings: tuple[float, float] = (0.0, 0.0)


KINDS = {
    "slope": Kind((0.0, 0.5)),  # Its size is the rise for each unit of length.
    "bumps": Kind((0.0, 8.0), (10.0, 40.0)),  # Their height, and their wavelength.
    "steps": Kind((0.0, 3.0), (8.0, 40.0)),  # The rise of each, and its tread.
    "pits": Kind((0.0, 8.0), (4.0, 20.0)),  # Their depth, and their width.
    "walls": Kind((0.0, 14.0), (40.0, 200.0)),  # Their height, and how far apart they stand.
    "ceiling": Kind((24.0, 3.5)),  # The headroom over the bumps and walls beneath it.
}
WALL_THICKNESS, PIT_PERIOD = 2.0, 4  # The second counts a pit's widths.


class Feature(NamedTuple):
    kind: str
    start: float  # It runs outwards from this x: to the left if that is negative.
    length: float
    size: float
    spacing: float


Course = tuple[Feature, ...]


def name_of(course: Course) -> str:
    return PREFIX + " ".join(f"{f.kind}({','.join(f'{x:g}' for x in f[1:])})" for f in course)


def read_course(name: str) -> Course:
    """From its name. Raises ValueError if that is malformed, or lies outside the family."""
    text, features = name.removeprefix(PREFIX), []
    if rest := FEATURE.sub("", text).strip():
        raise ValueError(f"cannot read {rest!r:.40} in a course; write as in bumps(20,300,3,21)")
    for kind, numbers in FEATURE.findall(text):
        if kind not in KINDS:
            raise ValueError(f"a course has no {kind!r:.40}; choose from: {', '.join(KINDS)}")
        try:
            feature = Feature(kind, *map(float, numbers.split(",")))
        except (TypeError, ValueError):
            raise ValueError(f"{kind} takes four numbers: start, length, size, spacing") from None
        given = zip(Feature._fields[1:], _magnitudes(feature), _ranges(kind), strict=True)
        for field, value, (low, high) in given:
            if not min(low, high) <= value <= max(low, high):
                bounds = f"from {min(low, high):g} to {max(low, high):g}"
                raise ValueError(f"the {field} of {kind} must be {bounds}, not {value:g}")
        features.append(feature)
    if len(course := _in_order(features)) < len(features):
        raise ValueError("a course has at most one feature of a kind on each side")
    return course


def random_course(rng: Random) -> Course:
    """One to three features on each side. In half of them, the two sides are alike."""

    def side(sign: int) -> list[Feature]:
        kinds = rng.sample(list(KINDS), rng.randint(1, 3))
        return [_feature(kind, sign, [rng.random() for _ in range(4)]) for kind in kinds]

    right = side(1)
    return _in_order([*right, *(map(_mirrored, right) if rng.random() < 0.5 else side(-1))])


def mutate(course: Course, rng: Random) -> Course:
    """Add an easy feature, take one away, or move the numbers of one, more often to the harder.

    A walker takes the easier way, so half of the changes are made on both sides.
    """
    draw, others = rng.random(), list(course)
    if not course or draw < 0.3:
        places = [rng.random(), rng.random(), 0.4 * rng.random(), rng.random()]
        new = _feature(rng.choice(list(KINDS)), rng.choice((-1, 1)), places)
    else:
        old = others.pop(rng.randrange(len(others)))
        if draw < 0.4:
            return tuple(others)
        steps = (
            rng.gauss(0, 0.15),
            rng.gauss(0.05, 0.15),
            rng.gauss(0.1, 0.12),
            rng.gauss(0, 0.15),
        )
        places = [place + step for place, step in zip(_places(old), steps, strict=True)]
        new = _feature(old.kind, int(math.copysign(1, old.start)), places)
    return _in_order([*others, new, *([_mirrored(new)] if rng.random() < 0.5 else [])])


def table_of(course: Course) -> np.ndarray:
    """[segments, 6], as in `Terrain.table`."""
    corners = [math.copysign(1, f.start) * _outline(f)[0] for f in course]
    edges = np.unique(np.concatenate([[-FAR, FAR], *corners]))
    left, right = edges[:-1], edges[1:]
    # Each segment is straight, so two points inside it tell its line.
    width = np.minimum(right - left, GRID)
    near = np.where(left > -FAR, left, right - width) + width / 4
    (floor, roof), (floor_on, roof_on) = _heights(course, near), _heights(course, near + width / 2)
    rise, pitch = (floor_on - floor) / (width / 2), (roof_on - roof) / (width / 2)
    lines = floor - rise * width / 4, rise, roof - pitch * width / 4, pitch
    return np.column_stack([left, right, *(line.round(9) for line in lines)])


def _heights(course: Course, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of the floor and the ceiling. The ceiling climbs with the slope and the steps."""
    floor, trend, roof = np.zeros(len(x)), np.zeros(len(x)), np.full(len(x), math.inf)
    for feature in course:
        away, (corners, heights) = math.copysign(1, feature.start) * x, _outline(feature)
        if feature.kind == "ceiling":
            beside = [f for f in course if f.start * feature.start > 0]
            clearance = sum(f.size for f in beside if f.kind in ("bumps", "walls"))
            roof[(corners[0] < away) & (away < corners[-1])] = clearance + feature.size
        else:
            floor += (own := np.interp(away, corners, heights))
            trend += own * (feature.kind in ("slope", "steps"))
    return floor, np.minimum(roof + trend, FAR)


def _outline(feature: Feature) -> tuple[np.ndarray, np.ndarray]:
    """Its corners' distances from the start, and their heights. A vertical face has two."""
    kind, start, size, spacing = feature.kind, abs(feature.start), feature.size, feature.spacing
    length = min(feature.length, REACH - start)
    period = PIT_PERIOD * spacing if kind == "pits" else spacing or length
    motif = {
        "slope": [(0, 0), (length, size * length)],
        "ceiling": [(0, 0), (length, 0)],
        "bumps": [(k * period / 6, size * (1 - math.cos(k * math.tau / 6)) / 2) for k in range(7)],
        "steps": [(0, 0), (0, size)],
        "pits": [(0, 0), (0, -size), (spacing, -size), (spacing, 0)],
        "walls": [(0, 0), (0, size), (WALL_THICKNESS, size), (WALL_THICKNESS, 0)],
    }[kind]
    repeats = np.arange(max(int(length / period), 1))[:, None, None]
    points = np.array(motif) + repeats * [period, size * (kind == "steps")]
    distances, heights = points.reshape(-1, 2).T
    return np.maximum.accumulate(np.rint((start + distances) / GRID) * GRID), heights


def _ranges(kind: str) -> tuple[tuple[float, float], ...]:
    return STARTS, LENGTHS, *KINDS[kind]


def _magnitudes(feature: Feature) -> tuple[float, ...]:
    return abs(feature.start), feature.length, feature.size, feature.spacing


def _places(feature: Feature) -> list[float]:
    """Where each of its numbers lies in its range, from 0 to 1."""
    pairs = zip(_magnitudes(feature), _ranges(feature.kind), strict=True)
    return [(value - low) / (high - low or 1) for value, (low, high) in pairs]


def _feature(kind: str, sign: int, places: Iterable[float]) -> Feature:
    pairs = zip(places, _ranges(kind), strict=True)
    start, length, size, spacing = (a + (b - a) * min(max(place, 0), 1) for place, (a, b) in pairs)
    return Feature(
        kind, sign * round(start, 0), round(length, 0), round(size, 2), round(spacing, 0)
    )


def _mirrored(feature: Feature) -> Feature:
    return feature._replace(start=-feature.start)


def _in_order(features: Iterable[Feature]) -> Course:
    """The left side first, and by kind. Of two in one place, the later stays."""
    placed = {(f.start > 0, list(KINDS).index(f.kind)): f for f in features}
    return tuple(placed[place] for place in sorted(placed))
