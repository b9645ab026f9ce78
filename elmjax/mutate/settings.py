"""The operators' settings."""

from dataclasses import dataclass, field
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
    """How `improve`, `rewrite`, `crossover` and `search-replace` ask and sample."""

    max_new_tokens: Length = 512
    """Longest reply. On a server, 4096 if unset."""
    style: Literal["auto", "base", "chat"] = "auto"
    """The kind of prompt. Auto takes chat if the model has a chat template."""
    feedback: Annotated[int, Meta(ge=0)] = 2000
    """The characters of a program's notes, or of a failure, that a prompt shows; 0 for none."""


@dataclass(frozen=True)
class RemoteSettings:
    """How model servers are used."""

    ensemble: dict[str, float] = field(default_factory=dict)
    """In place of --model: names and weights, as in `big 1 small 4`. NAME@URL is elsewhere."""
    api: Literal["auto", "chat", "completions"] = "auto"
    """The endpoint. Auto is chat, unless the URL ends in the other."""
    concurrency: Annotated[int, Meta(ge=1, le=1024)] = 8
    """Requests in flight."""
    retries: Annotated[int, Meta(ge=0, le=100)] = 5
    """Of a request that fails for a reason that may pass. After them the run stops."""
    seconds: Annotated[float, Meta(gt=0, le=86_400)] = 600.0
    """The longest wait for a reply."""
    key_variable: str = "OPENAI_API_KEY"
    """The name of the environment variable that holds the API key."""
