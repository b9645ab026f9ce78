"""Run program files in the sandbox and score them. A failed program is a result, not an error."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import tyro

from elmjax import config
from elmjax.cli.flags import Switch
from elmjax.core import Outcome, UsageError, printable
from elmjax.runs.defaults import choose
from elmjax.runs.evaluation import evaluate_with
from elmjax.tasks.source import read_program


@dataclass(frozen=True)
class Arguments:
    files: Annotated[tyro.conf.Positional[list[Path]], tyro.conf.arg(metavar="FILE...")]
    """The programs."""
    task: str | None = None
    """A name, as for evolve, or your own folder; sodarace if unset."""
    data: str | None = None
    """As for evolve."""
    target: str | None = None
    """Likewise."""
    split: str | None = None
    """search, or one of the task's others: perturbed, test or held-out."""
    terrain: str | None = None
    """flat, left-wall, right-wall, bumpy or tunnel; flat if unset."""
    config: Path | None = None
    """A YAML file of settings, such as a run's settings.yaml. Flags beat it."""
    json: Switch = False
    """Print one JSON object for each file."""


def main(arguments: list[str]) -> None:
    given = tyro.cli(Arguments, args=arguments, prog="elmjax evaluate", description=__doc__)
    if not given.files:
        raise UsageError("name at least one program file")
    settings = choose(
        config.read_yaml(given.config) if given.config else {},
        {
            name: value
            for name in ("task", "data", "target", "split")
            if (value := getattr(given, name))
        },
        {"sodarace": {"terrain": given.terrain}} if given.terrain else {},
    )
    outcomes = evaluate_with([read_program(path) for path in given.files], settings)
    for path, outcome in zip(given.files, outcomes, strict=True):
        if given.json:
            print(json.dumps({"file": str(path), **asdict(outcome)}))
        else:
            print(printable(f"{path}: {_describe(outcome)}".replace("\n", " ")))


def _describe(outcome: Outcome) -> str:
    if outcome.fitness is None:
        return f"{outcome.status}: {outcome.detail}"
    numbers = {"fitness": outcome.fitness, **outcome.descriptors}
    told = ", ".join(["ok", *(f"{name} {value:.5g}" for name, value in numbers.items())])
    return f"{told}; {outcome.detail}" if outcome.detail else told
