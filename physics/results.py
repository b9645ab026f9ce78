"""`Race`, the result of `simulate`."""

from typing import Any, NamedTuple, Self

import jax


class _Items(NamedTuple):
    """The fields that a `Race` gives by position. A sixth would break code that unpacks it."""

    distance: jax.Array
    displacement: jax.Array
    distances: jax.Array
    fits: jax.Array
    trajectory: jax.Array | None


class Race(_Items):
    """The results of `simulate`, with one row for each walker in the order of the batch.

    A race is an immutable pytree, so it can be returned from `jax.jit` and `jax.vmap`. It is also
    a named tuple of its first five attributes; `energy`, `airborne` and `final` are reached by
    name only. Lengths are in the walker's own units, and a joint's mass is the unit of mass.

    Attributes:
        distance: `[walkers]`. How far the centre of mass ends from where it began, in x, as a mean
            over the starts.
        displacement: `[walkers]`. The same with its sign, which is positive to the right.
        distances: `[walkers, starts]`. The distance from each start.
        fits: `[walkers]`. False if any start would put a joint inside the ceiling. The walker's
            distances, energy and airborne share are then 0.
        trajectory: `[walkers, steps + 1, joints, 2]`. The (x, y) of each joint at every step of
            the first start, or None unless the race was recorded. Padding joints are at zero, and
            a walker that does not fit at this start stays where it was set down.
        energy: `[walkers]`. The positive work of the muscles, in mass * length² / second², as a
            mean over the starts. A muscle's power is its spring force,
            `stiffness * (target - length)`, times the rate of change of its target length. Power
            below 0 counts as 0, so braking is free and earns nothing back.
        airborne: `[walkers]`. The share of the steps, from 0 to 1, in which no floor, wall or
            ceiling pushes on any joint, as a mean over the starts.
        final: `[walkers, joints, 2]`. The last frame of `trajectory`, recorded or not.
    """

    energy: jax.Array
    airborne: jax.Array
    final: jax.Array

    def __new__(
        cls, *items: Any, energy: Any = None, airborne: Any = None, final: Any = None, **named: Any
    ) -> Self:
        race = super().__new__(cls, *items, **named)
        vars(race).update(energy=energy, airborne=airborne, final=final)
        return race

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a Race cannot be changed; use race._replace({name}=...)")

    def __repr__(self) -> str:
        return f"Race({', '.join(f'{name}={value!r}' for name, value in self._asdict().items())})"

    @classmethod
    def _make(cls, iterable: Any) -> Self:  # type: ignore[override]
        return cls(*iterable)

    def _asdict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in FIELDS}

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**self._asdict() | changes)

    __replace__ = _replace


FIELDS = (*_Items._fields, "energy", "airborne", "final")

jax.tree_util.register_pytree_with_keys(
    Race,
    lambda race: ([(jax.tree_util.GetAttrKey(k), v) for k, v in race._asdict().items()], None),
    lambda _, values: Race(**dict(zip(FIELDS, values, strict=True))),
)
