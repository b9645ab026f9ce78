"""A walker as a Brax environment: a controller drives the muscles, on the engine's own step."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from physics.constants import Constants
from physics.terrains import Terrain

if TYPE_CHECKING:
    from physics.walker_env import WalkerEnv


def brax_env(
    walker: Mapping[str, Any],
    terrain: Terrain,
    *,
    constants: Constants = Constants(),  # noqa: B008
    steps_per_action: int = 4,
    direction: int = 1,
) -> "WalkerEnv":
    """The reward is the travel of the centre of mass: rightwards, or left for `direction` -1."""
    try:
        from physics.walker_env import WalkerEnv
    except ModuleNotFoundError as error:
        if error.name != "brax":
            raise
        raise ImportError("brax_env needs Brax: pip install 'elmjax[brax]'") from None
    return WalkerEnv(walker, terrain, constants, steps_per_action, direction)
