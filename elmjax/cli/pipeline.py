"""Evolve walkers, train a model on them, and teach it to invent one for a terrain."""

from dataclasses import dataclass

import elmjax
from elmjax.cli.flags import WithConfig, given_flags
from elmjax.cli.train import train
from elmjax.methods.invention.settings import PipelineSettings


@dataclass(frozen=True)
class Flags(WithConfig, PipelineSettings):
    pass


def main(arguments: list[str]) -> None:
    train("pipeline", elmjax.pipeline, given_flags(arguments, "elmjax pipeline", __doc__, Flags))
