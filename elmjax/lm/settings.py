"""How work is laid out over devices."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta


@dataclass(frozen=True)
class MeshSettings:
    """The devices of all hosts, as a grid of data x model, for races, sampling and training."""

    data: Annotated[int, Meta(ge=1, le=4096)] | None = None
    """Copies of the model, among which batches are divided. If unset, as many as fit."""
    model: Annotated[int, Meta(ge=1, le=256)] = 1
    """Devices of one host that share one copy of the model."""
