"""The settings of ELMER's training."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from msgspec import Meta

from elmjax.mutate.settings import ElmerSettings, SamplingSettings
from elmjax.runtime.launch import Precision, Seeded
from elmjax.tasks.trading.settings import TradingSettings
from elmjax.train.settings import (
    ChainSettings,
    OdpoSettings,
    ScratchSettings,
    StrengthGrpoSettings,
    TrainSettings,
)

Share = Annotated[float, Meta(ge=0, le=1)]


@dataclass(frozen=True)
class ElmerTraining(Precision, Seeded):
    data: str | None = None
    """A CSV file of bars."""
    model: str | None = None
    """The model to tune, by Hub name or folder. If unset, a new one of the `scratch` shape."""
    output: Literal["description", "code"] = "description"
    """What the model mutates."""
    grounded: bool = True
    """Label each example by its displacement. Else half get a strength at random, and half none."""
    mix: tuple[Annotated[float, Meta(gt=0, le=100)], Share, Share] = (1.0, 1.0, 1.0)
    """Examples of mutating, compiling and translating, for each program of the chains."""
    held_out: Annotated[float, Meta(gt=0, le=0.5)] = 0.05
    """The share of chains that is kept for the tests."""
    tests: Annotated[int, Meta(ge=1)] = 512
    """The most held-out programs that each test takes."""
    describer: str | None = None
    """A model that writes the descriptions, in place of the rule: NAME@URL, on a server."""
    trading: TradingSettings = field(default_factory=TradingSettings)
    chains: ChainSettings = field(default_factory=ChainSettings)
    scratch: ScratchSettings = field(
        default_factory=lambda: ScratchSettings(layers=4, copying=True)
    )
    sft: TrainSettings = field(default_factory=TrainSettings)
    odpo: OdpoSettings = field(default_factory=OdpoSettings)
    grpo: StrengthGrpoSettings = field(default_factory=StrengthGrpoSettings)
    sampling: SamplingSettings = field(default_factory=lambda: SamplingSettings(temperature=0.8))
    """Of the model's own children, in oDPO, in GRPO and in the tests."""

    @property
    def elmer(self) -> ElmerSettings:
        return ElmerSettings(**vars(self.sampling))
