"""Sample walkers for a terrain from a trained model, race them, and print the best program."""

import json
import sys
from dataclasses import asdict, dataclass, field

import tyro

import elmjax
from elmjax.cli.flags import Folder, Switch
from elmjax.core import printable
from elmjax.methods.invention.settings import InventSettings


@dataclass(frozen=True, kw_only=True)
class Arguments(InventSettings):
    folder: Folder
    """The folder of a pipeline, or of Stage 3."""
    terrain: str = field()
    """Such as tunnel; or for a model with a ResNet, any terrain, such as tunnel:headroom=8."""
    json: Switch = False
    """Print one JSON object for each sample, the best first."""


def main(arguments: list[str]) -> None:
    given = asdict(tyro.cli(Arguments, args=arguments, prog="elmjax invent", description=__doc__))
    as_json = given.pop("json")
    inventions = elmjax.invent(**given)
    best, terrain = inventions[0], given["terrain"]
    if as_json:
        for made in inventions:
            print(json.dumps({"terrain": terrain, **asdict(made.outcome), "program": made.program}))
    elif best.outcome.fitness is None:
        raise elmjax.UsageError(
            f"none of the {len(inventions)} samples made a walker ({best.outcome.status}: "
            f"{best.outcome.detail}); raise --samples, or train for longer"
        )
    else:
        ran = sum(made.outcome.fitness is not None for made in inventions)
        said = f"This one goes {best.outcome.fitness:.1f} on {terrain}."
        print(f"{ran} of {len(inventions)} samples ran. {said}", file=sys.stderr)
        print(printable(best.program), end="")
