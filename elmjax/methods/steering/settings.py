"""The settings of `train steer`."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from msgspec import Meta

from elmjax.mutate.settings import SteerSettings
from elmjax.runs.settings import Subject
from elmjax.runtime.launch import Precision
from elmjax.sandbox.limits import Limits
from elmjax.search.settings import AimSettings, MapSettings
from elmjax.tasks.own.settings import OwnSettings
from elmjax.tasks.sodarace.settings import SodaraceSettings
from elmjax.train.settings import HindsightSettings, ScratchSettings, TrainSettings


@dataclass(frozen=True)
class SteerTraining(Precision, Subject):
    model: str | None = None
    """The model to tune, by Hub name or folder. If unset, a new one of the `scratch` shape."""
    edits: Literal["notation", "diff"] | None = None
    """What the model writes. If unset, the task's own notation if it has one, and else diffs."""
    rounds: Annotated[int, Meta(ge=1, le=1000)] = 2
    """Each searches, and then learns. Random edits make the first, and the model helps later."""
    searches: Annotated[int, Meta(ge=1, le=1000)] = 4
    """In each round, each from the starting program with a seed of its own."""
    evaluations: Annotated[int, Meta(ge=1)] | None = None
    """Of each search. If unset, 80,000 in a notation, and 8,000 for diffs."""
    replay: Annotated[float, Meta(ge=0, le=1)] = 1.0
    """The share of the earlier rounds' parents whose examples a round learns again."""
    map: MapSettings = field(default_factory=MapSettings)
    aim: AimSettings = field(default_factory=AimSettings)
    steer: SteerSettings = field(default_factory=lambda: SteerSettings(temperature=1.0))
    hindsight: HindsightSettings = field(default_factory=HindsightSettings)
    scratch: ScratchSettings = field(default_factory=ScratchSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    sandbox: Limits = field(default_factory=Limits)
    sodarace: SodaraceSettings = field(default_factory=SodaraceSettings)
    own: OwnSettings = field(default_factory=OwnSettings)


# The settings that say what the task is. Each search gets them, and the model remembers them.
SEARCH_GROUPS = ("task", "data", "target", "split", "start", "map", "sandbox", "sodarace", "own")
SEARCH = "search.yaml"  # In the finished folder: a `config` for a search of that task.
