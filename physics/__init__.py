"""A batched spring-mass engine for Sodaracers.

    batch = physics.pack(walkers)
    physics.simulate(batch, physics.terrain("flat"), seconds=10.0).distance

Names load on first use, so that `physics.constants` can be read without starting jax.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from physics.constants import Constants
    from physics.drawing import animate, picture
    from physics.environment import brax_env
    from physics.packing import Batch, pack
    from physics.race import simulate
    from physics.results import Race
    from physics.terrains import Terrain, stack_terrains, terrain
    from physics.walkers import Walker

__all__ = [
    "Batch",
    "Constants",
    "Race",
    "Terrain",
    "Walker",
    "animate",
    "brax_env",
    "pack",
    "picture",
    "simulate",
    "stack_terrains",
    "terrain",
]

_HOMES = {
    "Batch": "packing",
    "Constants": "constants",
    "Race": "results",
    "Terrain": "terrains",
    "Walker": "walkers",
    "animate": "drawing",
    "brax_env": "environment",
    "picture": "drawing",
    "stack_terrains": "terrains",
    "pack": "packing",
    "simulate": "race",
    "terrain": "terrains",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'physics' has no attribute {name!r}")
    return getattr(import_module(f"physics.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
