"""The settings that say where a job runs and is kept, and others that trainings share."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from msgspec import Meta

from elmjax.lm.settings import MeshSettings


@dataclass(frozen=True)
class Launch:
    """A folder can move to another place or machine, so of these it keeps only `mesh.model`."""

    out: str | None = None
    """The folder to write, which must be new or empty. If unset, one is made under runs/."""
    resume: bool = False
    """Go on with what --out or --mirror holds, if anything: one command starts and continues."""
    mirror: str | None = None
    """Keep a copy of the folder at this fsspec address, such as gs://bucket/run."""
    mirror_seconds: Annotated[float, Meta(ge=0, le=1e9)] = 60.0
    """The seconds between updates of the mirror. It is also updated at a stop, and at the end."""
    mesh: MeshSettings = field(default_factory=MeshSettings)


@dataclass(frozen=True)
class Seeded(Launch):
    seed: int = 0
    """All randomness derives from it."""


@dataclass(frozen=True)
class Precision:
    dtype: Literal["float32", "bfloat16"] = "float32"
    """Of frozen weights and of products. What is trained stays in float32."""
