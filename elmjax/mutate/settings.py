"""The operators' settings."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

Temperature = Annotated[float, Meta(ge=0, le=100)]
Length = Annotated[int, Meta(ge=1)]


@dataclass(frozen=True)
class SamplingSettings:
    temperature: Temperature = 1.0
    """Higher gives bolder edits; 0 always takes the likeliest token."""
    top_k: Annotated[int, Meta(ge=0)] = 40
    """Draw among this many likeliest tokens; 0 for all."""
    top_p: Annotated[float, Meta(gt=0, le=1)] = 1.0
    """Draw among the likeliest tokens that hold this much probability."""
    max_new_tokens: Length = 256
    """Longest reply."""


@dataclass(frozen=True)
class LmSettings(SamplingSettings):
    """How the `lm` operator samples."""

    temperature: Temperature = 1.2
    """Higher gives bolder edits; 0 always takes the likeliest token."""
    max_new_tokens: Length = 40
    """Longest reply."""


@dataclass(frozen=True)
class DiffSettings(SamplingSettings):
    """How the `diff` operator samples."""

    mode: Literal["auto", "free", "anchored", "guided"] = "auto"
    """How much the model is helped. Auto is anchored for a diff model, and else guided."""


@dataclass(frozen=True)
class PromptSettings(SamplingSettings):
    """How `rewrite`, `crossover` and `search-replace` sample."""

    max_new_tokens: Length = 512
    """Longest reply."""
    style: Literal["auto", "base", "chat"] = "auto"
    """The kind of prompt. Auto takes chat if the model has a chat template."""
