"""Print every candidate of a run as JSON Lines, in order, the seed first."""

import json
from dataclasses import dataclass

import tyro

import elmjax
from elmjax.cli.flags import Folder


@dataclass(frozen=True)
class Arguments:
    folder: Folder
    """The run folder."""


def main(arguments: list[str]) -> None:
    given = tyro.cli(Arguments, args=arguments, prog="elmjax export", description=__doc__)
    for candidate in elmjax.open_run(given.folder):
        row = dict(vars(candidate))
        outcome = row.pop("outcome")
        print(json.dumps(row | vars(outcome)))
