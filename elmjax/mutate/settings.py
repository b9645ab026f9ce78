"""The operators' settings."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta


@dataclass(frozen=True)
class LmSettings:
    """How the `lm` operator samples."""

    temperature: Annotated[float, Meta(ge=0, le=100)] = 1.2
    """Higher gives bolder edits; 0 always takes the likeliest token."""
    top_k: Annotated[int, Meta(ge=0)] = 40
    """Draw among this many likeliest tokens; 0 for all."""
    top_p: Annotated[float, Meta(gt=0, le=1)] = 1.0
    """Draw among the likeliest tokens that hold this much probability."""
    max_new_tokens: Annotated[int, Meta(ge=1)] = 40
    """Longest reply."""
