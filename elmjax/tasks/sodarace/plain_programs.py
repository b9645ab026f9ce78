"""Reads the walker of a program that is only a list of joints and links, without running it.

`Body.program` writes such programs, and tuning keeps them so. To read one is several times as fast
as the sandbox, and it goes through the same builder. Any other text is left to the sandbox.
"""

import re
from typing import Any

from elmjax.sandbox.rejection import Rejected
from elmjax.tasks.sodarace.body import HEAD, TAIL
from elmjax.tasks.sodarace.builder import walker_creator

MAX_CHARACTERS = 20_000  # A longer one might meet the sandbox's limits.
NUMBER, NAME = r"(-?(?:0|[1-9][0-9]{0,5})\.[0-9]{1,17})", r"(j[0-9]{1,4})"
JOINT = re.compile(rf"    {NAME} = wc\.add_joint\({NUMBER}, {NUMBER}\)\n")
LINK = re.compile(rf"    wc\.add_muscle\({NAME}, {NAME}(?:, False, {NUMBER}, {NUMBER})?\)\n")
PROGRAM = re.compile(f"{re.escape(HEAD)}(?:{JOINT.pattern})++(?:{LINK.pattern})*+{re.escape(TAIL)}")


def read_plain_program(program: str) -> dict[str, Any] | None:
    """What `make_walker()` would return. None if it is no such program, or if it would fail."""
    if len(program) > MAX_CHARACTERS or not PROGRAM.fullmatch(program):
        return None
    creator = walker_creator()
    try:
        joints = {j: creator.add_joint(float(x), float(y)) for j, x, y in JOINT.findall(program)}
        for first, second, amplitude, phase in LINK.findall(program):
            drive = (False, float(amplitude), float(phase)) if amplitude else ()
            creator._link(joints[first], joints[second], *drive)
    except (KeyError, Rejected):
        return None
    return creator.get_walker()
