"""Train a model to write diffs, on those of finished runs. Prints the folder that then holds it."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

import elmjax
from elmjax.cli.flags import given_flags
from elmjax.methods.settings import DiffTraining

USAGE = "usage: elmjax train diff RUN... [flags]"


@dataclass(frozen=True)
class Flags(DiffTraining):
    runs: Annotated[tyro.conf.Positional[list[Path]], tyro.conf.arg(metavar="RUN...")] = field(
        default_factory=list
    )
    """The run folders."""
    config: Path | None = None
    """A YAML file of settings. Flags beat it."""


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(f"{USAGE}\n\n{__doc__}\nFor the flags: elmjax train diff --help")
        return
    if arguments[:1] != ["diff"]:
        raise elmjax.UsageError(f"say what to train; {USAGE}")
    settings = given_flags(arguments[1:], "elmjax train diff", __doc__, Flags, always=["runs"])
    announce(elmjax.train_diff(**settings))


def announce(folder: Path) -> None:
    summary = json.loads((folder / "summary.json").read_text())
    said = f"{summary['steps']:,} steps on {summary['examples']:,} diffs."
    if summary["held_out"]:
        before, after = summary["held_out_loss_before"], summary["held_out_loss"]
        said += f" The loss on held-out diffs went from {before:.3f} to {after:.3f}."
    print(f"{said}\nTo use it: elmjax evolve --mutator diff --model {folder}", file=sys.stderr)
    print(folder)
