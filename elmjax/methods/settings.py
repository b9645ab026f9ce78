"""The settings of a run. This one definition serves Python, YAML and the flags."""

from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta

from elmjax.mutate.settings import LmSettings
from elmjax.sandbox.limits import Limits
from elmjax.search.settings import MapSettings
from elmjax.tasks.sodarace.settings import SodaraceSettings


@dataclass(frozen=True)
class Settings:
    task: str = "sodarace"
    """The problem: sodarace."""
    start: str = "square"
    """The first program: square, radial, cppn-fixed, cppn-mutable, or a file."""
    method: str = "elm"
    """The search: elm, which is MAP-Elites over mutated programs."""
    mutator: str = "lm"
    """The operator: lm, ast, or a weighted mixture such as lm:1,ast:3."""
    model: str = "HuggingFaceTB/SmolLM2-135M"
    """A Llama-family model, for lm: its name on the Hugging Face Hub, or a folder."""
    evaluations: Annotated[int, Meta(ge=0)] = 1536
    """Children to propose, failed ones included."""
    seed: int = 0
    """All randomness derives from it."""
    workers: Annotated[int, Meta(ge=1, le=1024)] | None = None
    """Sandbox processes; one for each core if unset. The run does not depend on it."""
    out: str | None = None
    """A new folder for the run; one under runs/ if unset."""
    batch: Annotated[int, Meta(ge=1, le=65_536)] | None = None
    """Children proposed at a time; if unset, 64 with a model and 256 without."""
    siblings: Annotated[int, Meta(ge=1)] | None = None
    """Children of each chosen parent; if unset, 32 with a model and 1 without."""
    map: MapSettings = field(default_factory=MapSettings)
    lm: LmSettings = field(default_factory=LmSettings)
    sandbox: Limits = field(default_factory=Limits)
    sodarace: SodaraceSettings = field(default_factory=SodaraceSettings)
