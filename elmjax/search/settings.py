"""The populations' settings."""

from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta


@dataclass(frozen=True)
class MapSettings:
    """The MAP-Elites grid."""

    bins: Annotated[int, Meta(ge=1, le=64)] = 12
    """Equal bins along each descriptor."""
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Ranges of descriptors, as in `height 0 50 mass 0 600`. Others keep the task's."""
