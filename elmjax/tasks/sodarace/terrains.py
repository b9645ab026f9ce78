"""Terrains by name, as in `tunnel` or `tunnel:headroom=8,opening=30`."""

from typing import Any

import physics
from elmjax.core import UsageError


def read_terrain(text: str, /, **more: Any) -> physics.Terrain:
    name, _, rest = text.partition(":")
    try:
        pairs = [part.split("=") for part in rest.split(",") if rest]
        dimensions = {key.strip(): float(value) for key, value in pairs}
    except ValueError:
        raise UsageError(
            f"cannot read the terrain {text!r}; write it as tunnel:headroom=8"
        ) from None
    try:
        return physics.terrain(name.strip(), **dimensions | more)
    except ValueError as error:
        raise UsageError(str(error)) from None
