"""A walker in a few words for each joint, and its edits in a few words each.

    m3 x0 y0 m2 x3 y3 m3 x7 y0          each joint's mass, with its links, and its place
    limb x9 y4 n2 p3 stretch w0 t-4     a braced limb, and then a lower body

Trained models know these words, so none may change its meaning.
"""

import cmath
import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from random import Random
from typing import Any, NamedTuple

from elmjax.core import EditError
from elmjax.notation import Editable
from elmjax.tasks.sodarace import body_edits as edits
from elmjax.tasks.sodarace.body import Body

UNIT, UNITS = 1.5, 24  # A body that is longer than so many units gets a larger unit.
MARGIN = 6  # Units, by which a new joint may lie outside the body.
MASS_UNIT, LENGTH_UNIT, MAX_SHOWN, MAX_EDITS = 4, 4, 64, 16
Words = Mapping[str, Any]


def _words(letter: str, values: Any, first: int = 0) -> Words:
    return {f"{letter}{number}": value for number, value in enumerate(values, first)}


PLACES = range(-MARGIN, UNITS + MARGIN + 1)
X, Y = _words("x", PLACES, -MARGIN), _words("y", PLACES, -MARGIN)
PHASE = _words("p", [k * math.tau / 8 for k in range(8)])
LAG = {**PHASE, "passive": None}
SIDE = {"right": 1, "top": 1j, "left": -1, "bottom": -1j}
SHARE, SHIFT = _words("f", (0.15, 0.3, 0.5, 1)), _words("s", (0.0, 0.25, 0.5, 1))
OFFSET = _words("o", [cmath.rect(size, k * math.tau / 4) for size in (0.7, 2) for k in range(4)])
ANGLE = _words("a", [k * math.tau / 32 for k in range(-15, 17)], -15)
WIDER, TALLER = (_words(c, [2 ** (k / 12) for k in range(-24, 25)], -24) for c in "wt")
MASS = _words("m", [MASS_UNIT * k for k in range(31)])
LENGTH = _words("l", [LENGTH_UNIT * k for k in range(13)])
# Arguments of several words. A joint is its mass and place, and a link is its length and middle:
# the best match is taken, above all in size, so that a model can tell what an edit will weigh. The
# others are all places, and differ in how a random edit draws them.
JOINT, LINK, AT_A_JOINT, ANYWHERE, NEAR = "joint", "link", "at a joint", "anywhere", "near"
PLACE_WEIGHT = 0.5  # Of a distance, against a difference in mass or length.


class Action(NamedTuple):
    edit: Callable[..., None]
    arguments: tuple[Words | str, ...]
    weight: float = 0  # Among random changes of structure.


ACTIONS = {
    "limb": Action(edits.limb, (ANYWHERE, _words("n", (1, 2, 3, 4), 1), LAG), 4),
    "twin": Action(edits.twin, (JOINT, OFFSET), 4),
    "link": Action(edits.link, (LENGTH, AT_A_JOINT, LAG), 2),
    "unlink": Action(edits.unlink, (LINK,), 2),
    "cut": Action(edits.cut, (JOINT,), 2),
    "merge": Action(edits.merge, (JOINT,), 2),
    "move": Action(edits.move, (JOINT, NEAR), 1),
    "repeat": Action(edits.repeat, (SIDE, SHARE, SHIFT, PHASE), 1.5),
    "mirror": Action(edits.mirror, (SIDE, PHASE), 0.3),
    "graft": Action(edits.graft, (SIDE, PHASE), 0.4),
    "wave": Action(edits.wave, (SIDE, _words("k", (0.1, 0.2, 0.4, 0.8))), 0.3),
    "spin": Action(edits.spin, (_words("r", range(-3, 4), -3),), 0.3),
    "turn": Action(edits.turn, (ANGLE,)),
    "stretch": Action(edits.stretch, (WIDER, TALLER)),
}
# Of a random edit: how often it changes the structure 0, 1, 2, 3 and 4 times; how often such a
# change is of the kind before it; and how often it ends by turning the body, and by stretching it.
CHANGES, AGAIN, TURN, STRETCH = (12, 40, 26, 14, 8), 0.5, 0.1, 0.7


class EditableBody:
    """A `notation.Editable`. Places are counted from the corner of the body before the edit."""

    def __init__(self, body: Body) -> None:
        self._body, (self._corner, self._size) = body, body.box()
        self._unit = max(UNIT, self._size.real / UNITS, self._size.imag / UNITS)

    @cached_property
    def text(self) -> str:
        joints, masses = self._body.joints, self._body.masses()
        shown = sorted(joints, key=masses.__getitem__)[:: math.ceil(len(joints) / MAX_SHOWN)]
        return "".join(f" {_nearest_word(MASS, masses[j])} {self._name(joints[j])}" for j in shown)

    def apply(self, edit: str, donor: Editable) -> tuple[str, bool]:
        assert isinstance(donor, EditableBody)
        body, words, names = self._body.copy(), iter(edit.split()), list[str]()
        for name in words:
            if (action := ACTIONS.get(name)) is None:
                raise EditError(f"{name!r:.40} is no edit; these are: {', '.join(ACTIONS)}")
            if len(names := [*names, name]) > MAX_EDITS:
                raise EditError(f"the reply is past the limit of {MAX_EDITS} edits")
            values = [self._read(argument, words, name, body) for argument in action.arguments]
            action.edit(body, *[donor._body] * (name == "graft"), *values)
        if not names:
            raise EditError("the reply holds no edit")
        return body.program(), "graft" in names

    def random_edit(self, rng: Random) -> str:
        words, weights = list[str](), [action.weight for action in ACTIONS.values()]
        for number in range(rng.choices(range(len(CHANGES)), CHANGES)[0]):
            if not number or rng.random() > AGAIN:
                (name,) = rng.choices(list(ACTIONS), weights)
            words += [name, *self._draw(ACTIONS[name], rng)]
        if rng.random() < TURN:
            words += ["turn", *self._draw(ACTIONS["turn"], rng)]
        if not words or rng.random() < STRETCH:
            # A short side takes larger factors, to move as far.
            spreads = (2.5 + 15 / max(side, 1.5) for side in (self._size.real, self._size.imag))
            wider, taller = (min(max(round(rng.gauss(0, s)), -24), 24) for s in spreads)
            words += ["stretch", f"w{wider}", f"t{taller}"]
        return "".join(f" {word}" for word in words)

    def _name(self, point: complex) -> str:
        place = (point - self._corner) / self._unit
        x, y = (min(max(round(v), PLACES[0]), PLACES[-1]) for v in (place.real, place.imag))
        return f"x{x} y{y}"

    def _read(self, argument: Words | str, words: Iterator[str], action: str, body: Body) -> Any:
        def take(known: Words) -> Any:
            if (word := next(words, "")) not in known:
                raise EditError(f"{action} takes a word like {next(iter(known))}, not {word!r:.40}")
            return known[word]

        if not isinstance(argument, str):
            return take(argument)
        size = take(MASS) if argument == JOINT else take(LENGTH) if argument == LINK else 0
        point = self._corner + self._unit * complex(take(X), take(Y))

        def mismatch(own_size: float, place: complex) -> float:
            return abs(own_size - size) + PLACE_WEIGHT * abs(place - point)

        if argument == JOINT:
            masses = body.masses()
            return min(masses, key=lambda joint: mismatch(masses[joint], body.joints[joint]))
        if argument == LINK:
            return min(
                body.links, key=lambda p: mismatch(body.length(p), body.middle(p)), default=None
            )
        return point

    def _draw(self, action: Action, rng: Random) -> Iterator[str]:
        body, point, margin = self._body, 0j, MARGIN / 2 * self._unit
        for argument in action.arguments:
            if argument is LENGTH:
                yield _nearest_word(LENGTH, rng.uniform(0.1, 1) * abs(self._size))
                continue
            if not isinstance(argument, str):
                yield rng.choice(list(argument))
                continue
            if argument == NEAR:
                point += complex(rng.gauss(0, margin), rng.gauss(0, margin))
            elif argument == ANYWHERE:
                sides = self._size.real, self._size.imag
                point = self._corner + complex(*(rng.uniform(-margin, s + margin) for s in sides))
            elif argument == LINK:
                pair = rng.choice(list(body.links) or [(min(body.joints),) * 2])
                yield _nearest_word(LENGTH, body.length(pair))
                point = body.middle(pair)
            else:
                point = body.joints[joint := rng.choice(list(body.joints))]
                if argument == JOINT:
                    yield _nearest_word(MASS, body.masses()[joint])
            yield self._name(point)


def _nearest_word(words: Words, size: float) -> str:
    """Of words whose values rise from 0 in equal steps."""
    names = list(words)
    return names[min(round(size / words[names[1]]), len(names) - 1)]
