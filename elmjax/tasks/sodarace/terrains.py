"""Terrains as the settings hold them: by name, as in `tunnel:headroom=8`, or as `custom:{JSON}`."""

import json
from typing import Any

import physics
from elmjax.core import UsageError


def read_terrain(text: str, /, **more: Any) -> "physics.Terrain":
    try:
        if text.startswith("custom:{"):
            return physics.terrain("custom", **json.loads(text.removeprefix("custom:")) | more)
        return physics.terrain(text, **more)
    except ValueError as error:
        raise UsageError(str(error)) from None
