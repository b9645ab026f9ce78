"""A walker's body as something to edit, and the plain program that builds it."""

import math
from dataclasses import dataclass
from typing import Self

from elmjax.core import EditError
from elmjax.tasks.sodarace.builder import MIN_SPACING
from physics.constants import MAX_JOINTS, MAX_LINKS_PER_JOINT
from physics.walkers import WalkerArrays

Pair = tuple[int, int]  # Two joints, the lower index first.
Drive = tuple[float, float]  # A muscle's amplitude and phase.
PASSIVE = 0.0, 0.0

HEAD = (
    "from walk_creator import walker_creator\n\n\ndef make_walker():\n    wc = walker_creator()\n"
)
TAIL = "    return wc.get_walker()\n"


@dataclass
class Body:
    """Joints are points of the complex plane, by an index that stays when others are removed."""

    joints: dict[int, complex]
    links: dict[Pair, Drive]

    @classmethod
    def of(cls, walker: WalkerArrays) -> Self:
        joints = dict(enumerate(complex(x, y) for x, y in walker.joints.tolist()))
        drives = zip(walker.amplitude.tolist(), walker.phase.tolist(), strict=True)
        pairs = ((min(ends), max(ends)) for ends in walker.ends.tolist())
        return cls(joints, dict(zip(pairs, drives, strict=True)))

    def copy(self) -> "Body":
        return Body(dict(self.joints), dict(self.links))

    def box(self) -> tuple[complex, complex]:
        """Its lower left corner, and its width and height."""
        xs, ys = [z.real for z in self.joints.values()], [z.imag for z in self.joints.values()]
        return complex(min(xs), min(ys)), complex(max(xs) - min(xs), max(ys) - min(ys))

    def nearest(self, point: complex) -> list[int]:
        return sorted(self.joints, key=lambda joint: abs(self.joints[joint] - point))

    def middle(self, pair: Pair) -> complex:
        return (self.joints[pair[0]] + self.joints[pair[1]]) / 2

    def length(self, pair: Pair) -> float:
        return abs(self.joints[pair[0]] - self.joints[pair[1]])

    def masses(self) -> dict[int, float]:
        """What the descriptor `mass` would lose with each joint."""
        masses = dict.fromkeys(self.joints, 1.0)
        for pair in self.links:
            half = self.length(pair) / 2
            masses[pair[0]] += half
            masses[pair[1]] += half
        return masses

    def links_of(self, joint: int) -> list[Pair]:
        return [pair for pair in self.links if joint in pair]

    def add_joint(self, point: complex) -> int:
        """As the builder does, it gives an old joint if one is too close."""
        for joint, other in self.joints.items():
            if abs(other - point) < MIN_SPACING:
                return joint
        if len(self.joints) >= MAX_JOINTS:
            raise EditError(f"the walker is past the limit of {MAX_JOINTS} joints")
        self.joints[joint := max(self.joints) + 1] = point
        return joint

    def add_link(self, first: int, second: int, drive: Drive) -> bool:
        pair = min(first, second), max(first, second)
        if first == second or pair in self.links:
            return False
        if max(len(self.links_of(joint)) for joint in pair) >= MAX_LINKS_PER_JOINT:
            return False
        self.links[pair] = drive
        return True

    def remove_joint(self, joint: int) -> None:
        del self.joints[joint]
        self.links = {pair: drive for pair, drive in self.links.items() if joint not in pair}

    def program(self) -> str:
        """With a line for each joint and each link, so that every number can be tuned."""
        names = {joint: f"j{number}" for number, joint in enumerate(self.joints)}
        lines = [
            f"    {names[joint]} = wc.add_joint({z.real:z.2f}, {z.imag:z.2f})\n"
            for joint, z in self.joints.items()
        ]
        for (first, second), (amplitude, phase) in self.links.items():
            drive = f", False, {amplitude:z.2f}, {phase % math.tau:.2f}" if amplitude else ""
            lines.append(f"    wc.add_muscle({names[first]}, {names[second]}{drive})\n")
        return "".join([HEAD, *lines, TAIL])
