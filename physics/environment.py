"""A walker as a Brax environment: a controller drives the muscles, on the engine's own step."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from physics.constants import Constants
from physics.terrains import Terrain, as_terrain

if TYPE_CHECKING:
    from physics.walker_env import WalkerEnv


def brax_env(
    walker: Mapping[str, Any],
    terrain: Terrain | str,
    *,
    constants: Constants = Constants(),  # noqa: B008
    steps_per_action: int = 4,
    direction: int = 1,
) -> "WalkerEnv":
    """Makes a Brax environment in which a controller drives one walker's muscles.

    An action is `[muscles]`: each muscle's stretch from -1 to 1, as a share of its amplitude. An
    observation is `[4 * joints + 2]`: the joints' offsets in x from the centre of mass, their
    heights above the floor and their two velocities, all divided by the body's size, and then the
    sine and cosine of the muscle cycle. The reward is how far the centre of mass moved in x.

    Args:
        walker: A dict, as `Walker` describes it.
        terrain: A `Terrain` or its name.
        constants: Gravity, friction, and the properties of the springs and muscles.
        steps_per_action: Time steps, of 1/120 second each, for each action.
        direction: 1 rewards travel to the right, and -1 to the left.

    Returns:
        A `brax.envs.Env`. Its `open_loop(state)` gives the action of the walker's own gait.

    Raises:
        ImportError: If Brax is not installed.
        ValueError: If the walker is malformed, has no muscle or does not fit under the ceiling, or
            if another argument is out of range.
    """
    try:
        from physics.walker_env import WalkerEnv
    except ModuleNotFoundError as error:
        if error.name != "brax":
            raise
        raise ImportError("brax_env needs Brax: pip install 'elmjax[brax]'") from None
    return WalkerEnv(walker, as_terrain(terrain), constants, steps_per_action, direction)
