"""Edits of a walker's body. Each changes it in place."""

import cmath
import math
from collections.abc import Callable

from elmjax.tasks.sodarace.body import PASSIVE, Body, Drive, Pair
from physics.constants import MAX_AMPLITUDE

Lag = float | None  # A phase, counted from that of a muscle nearby. None makes a link passive.
OVERLAP = 0.3  # A joint this near to a dividing line counts as on it.


def limb(body: Body, point: complex, links: int, lag: Lag) -> None:
    """A new joint, linked to the nearest few. With two links or more it is braced."""
    nearest, joint = body.nearest(point), body.add_joint(point)
    for other in nearest[:links]:
        body.add_link(joint, other, _drive_near(body, (point + body.joints[other]) / 2, lag))


def twin(body: Body, joint: int, offset: complex) -> None:
    """A second joint beside this one, with copies of all its links."""
    pairs, new = body.links_of(joint), body.add_joint(body.joints[joint] + offset)
    for pair in pairs:
        body.add_link(new, sum(pair) - joint, body.links[pair])


def link(body: Body, length: float, point: complex, lag: Lag) -> None:
    """The free link from the joint nearest to `point` that comes closest to this length."""
    start = body.joints[first := body.nearest(point)[0]]
    for second in sorted(body.joints, key=lambda j: abs(abs(body.joints[j] - start) - length)):
        if body.add_link(first, second, _drive_near(body, body.middle((first, second)), lag)):
            break


def unlink(body: Body, pair: Pair | None) -> None:
    if pair and len(body.links) > 1:
        del body.links[pair]


def cut(body: Body, joint: int) -> None:
    if len(body.joints) > 2:
        body.remove_joint(joint)


def merge(body: Body, joint: int) -> None:
    """A joint goes, and its nearest neighbour takes over its links."""
    if len(body.joints) > 2:
        drives = {sum(pair) - joint: body.links[pair] for pair in body.links_of(joint)}
        place = body.joints[joint]
        body.remove_joint(joint)
        heir = body.nearest(place)[0]
        for other, drive in drives.items():
            body.add_link(heir, other, drive)


def move(body: Body, joint: int, point: complex) -> None:
    body.joints[joint] = point


def repeat(body: Body, side: complex, share: float, shift: float, lag: float) -> None:
    """Copies the `share` of the body that lies towards `side`, and shifts it by some of that."""
    depth, length = _depth_towards(body, side)
    step = side * max(length * share * shift, 0.7)
    _attach(
        body, body.copy(), lambda z: depth(z) >= length * (0.5 - share), lambda z: z + step, lag
    )


def mirror(body: Body, side: complex, lag: float) -> None:
    """The half towards `side` becomes the mirror image of the other."""
    (depth, _), source = _depth_towards(body, side), body.copy()
    _remove(body, lambda z: depth(z) > OVERLAP)
    _attach(body, source, lambda z: depth(z) < -OVERLAP, lambda z: z - 2 * side * depth(z), lag)


def graft(body: Body, donor: Body, side: complex, lag: float) -> None:
    """The half towards `side` becomes that of the donor, scaled to fit."""
    (corner, size), (other_corner, other_size) = body.box(), donor.box()
    depth, _ = _depth_towards(body, side)
    fitted = Body({j: z - other_corner for j, z in donor.joints.items()}, donor.links)
    stretch(fitted, size.real / max(other_size.real, 1), size.imag / max(other_size.imag, 1))
    _remove(body, lambda z: depth(z) > 0)
    _attach(body, fitted, lambda z: depth(z + corner) > 0, lambda z: z + corner, lag)


def wave(body: Body, side: complex, wave_number: float) -> None:
    """Every link becomes a muscle, in a wave that travels towards `side`."""
    phases = {pair: -wave_number * (body.middle(pair) / side).real for pair in body.links}
    body.links = {pair: (MAX_AMPLITUDE, phase) for pair, phase in phases.items()}


def spin(body: Body, waves: int) -> None:
    """Every link becomes a muscle, in so many waves that travel around the centre."""
    centre = sum(body.joints.values()) / len(body.joints)
    phases = {pair: waves * cmath.phase(body.middle(pair) - centre) for pair in body.links}
    body.links = {pair: (MAX_AMPLITUDE, phase) for pair, phase in phases.items()}


def turn(body: Body, angle: float) -> None:
    body.joints = {joint: z * cmath.rect(1, angle) for joint, z in body.joints.items()}


def stretch(body: Body, wider: float, taller: float) -> None:
    body.joints = {j: complex(z.real * wider, z.imag * taller) for j, z in body.joints.items()}


def _drive_near(body: Body, point: complex, lag: Lag) -> Drive:
    if lag is None:
        return PASSIVE
    muscles = [pair for pair, (amplitude, _) in body.links.items() if amplitude]
    if not muscles:
        return MAX_AMPLITUDE, lag
    amplitude, phase = body.links[min(muscles, key=lambda pair: abs(body.middle(pair) - point))]
    return MAX_AMPLITUDE, phase + lag + math.pi * (amplitude < 0)


def _depth_towards(body: Body, side: complex) -> tuple[Callable[[complex], float], float]:
    """How far a point lies from the body's middle in this direction, and the body's length."""
    corner, size = body.box()
    return lambda z: ((z - corner - size / 2) / side).real, abs((size / side).real)


def _remove(body: Body, goes: Callable[[complex], bool]) -> None:
    for joint in [joint for joint, z in body.joints.items() if goes(z)][: len(body.joints) - 1]:
        body.remove_joint(joint)


def _attach(
    body: Body,
    source: Body,
    is_taken: Callable[[complex], bool],
    place: Callable[[complex], complex],
    lag: float,
) -> None:
    """Adds a part of `source`. A link that left the part ends at the body's nearest joint."""
    before = body.copy()
    taken = {joint: body.add_joint(place(z)) for joint, z in source.joints.items() if is_taken(z)}
    for pair, (amplitude, phase) in source.links.items():
        if pair[0] in taken or pair[1] in taken:
            first, second = (
                taken[j] if j in taken else before.nearest(place(source.joints[j]))[0] for j in pair
            )
            body.add_link(first, second, (amplitude, phase + lag))
