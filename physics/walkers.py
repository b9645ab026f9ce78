"""Reads and checks one walker given as plain data."""

from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from physics.constants import MAX_COORDINATE, MAX_JOINTS, MAX_LINKS_PER_JOINT

FLOAT32_MAX = float(np.finfo(np.float32).max)
IS_ACTIVE = {"distance": False, "muscle": True}

Links = tuple[np.ndarray, np.ndarray, np.ndarray]  # ends, amplitude, phase


class Walker(dict[str, Any]):
    """A walker as a dict, which a notebook shows as a picture.

    Every function that takes a walker takes an ordinary dict too. It has two keys:

    - `"joints"` is a list of `[x, y]` positions, with y pointing up. There may be 1 to 512.
    - `"muscles"` is a list of links, each `[i, j, details]`, where `i` and `j` index the joints.
      `details` is `{"type": "distance"}` for a passive spring, or
      `{"type": "muscle", "amplitude": a, "phase": p}` for one whose target length oscillates. The
      amplitude is a length, and the phase is in radians. A joint may have up to 10 links.
    """

    def _repr_png_(self) -> bytes | None:
        from physics.drawing import picture

        return picture(self, (320, 240))._repr_png_()


class WalkerArrays(NamedTuple):
    """A walker that has been checked."""

    joints: np.ndarray  # [joints, 2], as drawn
    ends: np.ndarray  # [links, 2], indices into joints
    amplitude: np.ndarray  # [links], 0 on a passive link
    phase: np.ndarray  # [links]

    @property
    def rest_length(self) -> np.ndarray:
        """[links]"""
        return np.hypot(*(self.joints[self.ends[:, 1]] - self.joints[self.ends[:, 0]]).T)

    def plain(self, keep_phases: bool = False) -> Walker:
        """A muscle of amplitude 0 becomes a passive link, unless its phase is to be kept."""
        links = zip(self.ends.tolist(), self.amplitude.tolist(), self.phase.tolist(), strict=True)
        muscles = [
            [*ends, {"type": "muscle", "amplitude": a, "phase": p}]
            if a or (keep_phases and p)
            else [*ends, {"type": "distance"}]
            for ends, a, p in links
        ]
        return Walker(joints=self.joints.tolist(), muscles=muscles)


def read_walker(data: Any) -> WalkerArrays:
    """Turn `{"joints": ..., "muscles": ...}` into arrays, or raise ValueError with the cause."""
    if isinstance(data, WalkerArrays):
        return data
    if not isinstance(data, Mapping) or "joints" not in data or "muscles" not in data:
        raise ValueError("a walker is a dict with the keys 'joints' and 'muscles'")
    joints = _read_joints(data["joints"])
    muscles = data["muscles"]
    if not isinstance(muscles, list | tuple):
        raise ValueError("'muscles' must be a list")

    links = _read_plain_muscles(muscles, len(joints))
    return WalkerArrays(joints, *(links or _read_muscles(muscles, len(joints))))


def _read_plain_muscles(muscles: Sequence[Any], joints: int) -> Links | None:
    """The fast path, for legal muscles of Python numbers. None leaves it to `_read_muscles`."""
    try:
        firsts, seconds, details = zip(*muscles, strict=True)
        active = [IS_ACTIVE[d["type"]] and d for d in details]
        numbers = [d[name] if d else 0.0 for name in ("amplitude", "phase") for d in active]
        ends = firsts + seconds
        if set(map(type, ends)) != {int} or not set(map(type, numbers)) <= {int, float, np.float64}:
            return None
        is_legal = (
            0 <= min(ends) <= max(ends) < joints
            and len({*zip(ends, seconds + firsts, strict=True)}) == len(ends)  # No loop or repeat.
            and max(Counter(ends).values()) <= MAX_LINKS_PER_JOINT
            and sum(map(abs, numbers)) <= FLOAT32_MAX
        )
    except (TypeError, ValueError, LookupError, OverflowError):
        return None
    if not is_legal:
        return None
    amplitude, phase = np.array(numbers, float).reshape(2, -1)
    return np.array([firsts, seconds], np.int32).T, amplitude, phase


def _read_muscles(muscles: Sequence[Any], joints: int) -> Links:
    links: dict[tuple[int, int], tuple[float, float]] = {}
    degree = [0] * joints
    for number, muscle in enumerate(muscles):
        try:
            first, second, amplitude, phase = _read_muscle(muscle, joints)
        except ValueError as error:
            raise ValueError(f"muscle {number} {error}") from None
        if (first, second) in links or (second, first) in links:
            raise ValueError(f"muscle {number} links joints {first} and {second} a second time")
        links[first, second] = amplitude, phase
        for end in (first, second):
            degree[end] += 1
            if degree[end] > MAX_LINKS_PER_JOINT:
                raise ValueError(f"joint {end} is past the limit of {MAX_LINKS_PER_JOINT} links")
    amplitudes, phases = np.array(list(links.values()), float).reshape(-1, 2).T
    return np.array(list(links), np.int32).reshape(-1, 2), amplitudes, phases


def _read_joints(data: Any) -> np.ndarray:
    try:
        count = len(data)
        joints = np.asarray(data[:MAX_JOINTS])
    except (TypeError, ValueError, KeyError):
        raise ValueError("'joints' must be a list of [x, y] pairs of numbers") from None
    if count == 0:
        raise ValueError("it has no joints")
    if count > MAX_JOINTS:
        raise ValueError(f"its {count} joints are past the limit of {MAX_JOINTS}")
    if joints.shape != (count, 2) or joints.dtype.kind not in "iuf":
        raise ValueError("'joints' must be a list of [x, y] pairs of numbers")
    joints = joints.astype(float)
    if not np.abs(joints).max() <= MAX_COORDINATE:
        bad = int((np.abs(joints) <= MAX_COORDINATE).all(axis=1).argmin())
        raise ValueError(
            f"joint {bad} is at {tuple(joints[bad].tolist())}; "
            f"coordinates must be finite and within the limit of {MAX_COORDINATE:g}"
        )
    return joints


def _read_muscle(data: Any, joints: int) -> tuple[int, int, float, float]:
    if not (isinstance(data, list | tuple) and len(data) == 3 and isinstance(data[2], dict)):
        raise ValueError("must be [joint, joint, {'type': ...}]")
    first, second, details = data
    for end in (first, second):
        if not (isinstance(end, (int, Integral)) and 0 <= int(end) < joints):
            raise ValueError(f"has the joint index {end!r:.40}, out of the range 0 to {joints - 1}")
    if first == second:
        raise ValueError(f"links joint {first} to itself")
    kind = details.get("type")
    if kind == "distance":
        return int(first), int(second), 0.0, 0.0
    if kind != "muscle":
        raise ValueError(f"has the type {kind!r:.40}, not 'distance' or 'muscle'")
    return (
        int(first),
        int(second),
        _read_number(details, "amplitude"),
        _read_number(details, "phase"),
    )


def _read_number(details: dict, name: str) -> float:
    value: Any = details.get(name)
    is_number = isinstance(value, (float, Real))
    if not (is_number and abs(value) <= FLOAT32_MAX):
        raise ValueError(f"has the {name} {value!r:.40}, not a finite number")
    return float(value)
