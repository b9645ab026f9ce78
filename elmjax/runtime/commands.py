"""The table of commands, and what a command states about itself.

The command line, sweeps, dry runs, `resume` and `write_report` all find their work here. A line of
the table holds import paths, so a module is loaded only when its command is used.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from elmjax.config import Layer
from elmjax.core import UsageError
from elmjax.store import folder as files

if TYPE_CHECKING:
    from elmjax.runtime.dry_run.memory import Need

Settings = TypeVar("Settings")
Role = TypeVar("Role")
OBJECT = "python"  # It stands in stored settings for a Python object, which no folder can hold.


class Entry(NamedTuple):
    summary: str  # For `--help`.
    command: str = ""  # The path of a `Sweepable`, of a `Resumable`, or of a `JobCommand`.
    cli: str = "elmjax.cli.job:main"  # It takes the command's name and its arguments.


# The last word of a training's name is the `kind` that its folder stores.
COMMANDS = {
    "evolve": Entry("evolve programs in a new folder, and print it", "elmjax.runs.commands:EVOLVE"),
    "resume": Entry(
        "go on with a stopped run, training, pipeline or sweep, or extend a finished run",
        cli="elmjax.cli.resume:main",
    ),
    "train diff": Entry(
        "train a model that mutates, on the diffs of finished runs",
        "elmjax.methods.invention.diff_model:COMMAND",
    ),
    "train steer": Entry(
        "train a model that aims its edits at niches, on searches of its own",
        "elmjax.methods.steering.training:COMMAND",
    ),
    "train stage2": Entry(
        "train a model that writes whole walkers, on those of finished runs, and test it",
        "elmjax.methods.invention.stage2:COMMAND",
    ),
    "train stage3": Entry(
        "train a Stage 2 model to invent a walker for a terrain, and test it",
        "elmjax.methods.invention.stage3:COMMAND",
    ),
    "train elmer": Entry(
        "train a model that mutates trading strategies at an asked strength, and test it",
        "elmjax.methods.elmer_training.training:COMMAND",
    ),
    "pipeline": Entry(
        "evolve walkers, train a model on them, and teach it to invent one for a terrain",
        "elmjax.methods.invention.pipeline:COMMAND",
    ),
    "invent": Entry(
        "print a walker for a terrain, from a trained model",
        "elmjax.methods.invention.inventor:COMMAND",
        "elmjax.cli.verbs:invent",
    ),
    "evaluate": Entry(
        "score program files", "elmjax.runs.commands:EVALUATE", "elmjax.cli.verbs:evaluate"
    ),
    "init": Entry("write a small task to start your own from", cli="elmjax.cli.verbs:init"),
    "export": Entry("print every candidate of a run as JSON Lines", cli="elmjax.cli.verbs:export"),
    "report": Entry(
        "write the report.html of a folder, or compare several", cli="elmjax.cli.verbs:report"
    ),
    "sweep": Entry(
        "run a command over a grid or a search of settings",
        "elmjax.sweeps.sweep:COMMAND",
        "elmjax.cli.verbs:sweep",
    ),
    "doctor": Entry(
        "show the devices, the versions, and what the sandbox enforces",
        cli="elmjax.cli.verbs:doctor",
    ),
    "benchmark": Entry(
        "check and time the engine, the sampler, a training step and a search on this machine",
        cli="elmjax.cli.verbs:benchmark",
    ),
}


class Inputs(NamedTuple):
    """The folders or files that a command takes by position."""

    name: str  # Of the keyword.
    metavar: str  # It ends in three dots if there may be several.
    help: str
    check: Callable[[Any], object]  # Takes the keyword's value, and raises UsageError.

    @property
    def many(self) -> bool:
        return self.metavar.endswith("...")

    def keyword(self, paths: Sequence[str]) -> dict[str, str | Sequence[str]]:
        if not self.many and len(paths) != 1:
            raise UsageError(f"inputs must name one folder: {self.help}")
        return {self.name: paths if self.many else paths[0]}


@dataclass(frozen=True, kw_only=True)
class Sweepable(Generic[Settings]):
    """A command that a sweep can run."""

    settings: type[Settings]
    # From the keywords, which may include `config` and `preset`, to settings. Raises UsageError.
    check: Callable[..., Settings]
    # Takes the inputs, those keywords, `out`, `resume` and `progress`. Returns the folder, in which
    # it leaves a summary.json.
    start: Callable[..., Path]
    metric: str  # The figure of that summary that a sweep compares, unless it names another.
    inputs: Inputs | None = None
    # From keywords to plain data that stands for them, and to those that must stay Python objects.
    split: Callable[[Layer], tuple[Layer, Layer]] = lambda keywords: (keywords, {})
    check_metric: Callable[[str], None] | None = None  # Refuses a figure that no summary has.
    running_metrics: tuple[str, ...] = ()  # Those that a `callback` can read after each batch.


@dataclass(frozen=True, kw_only=True)
class Resumable:
    """A command that leaves a folder, and can go on with it."""

    resume: Callable[..., Path]  # Takes the folder, and the settings that change. Returns it.
    announce: Callable[[Path], list[str]]  # The closing lines for the terminal.
    report: Callable[[Path], Path] | None = None  # Writes report.html.
    compared: Callable[[Path], list[Path]] = lambda folder: [folder]  # What it adds to `compare`.
    joins_hosts: bool = True


@dataclass(frozen=True, kw_only=True)
class JobCommand(Sweepable[Settings], Resumable):
    """A run or a training. Its flags are generated from its settings."""

    presets: str = ""  # The help of --preset, if it has presets that its settings do not name.
    # The steps of a dry run. It takes the settings, a mesh, and the inputs.
    trace: Callable[..., Iterator["Need"]] | None = None


def deferred(path: str) -> Callable[..., Any]:
    """The function at this import path, loaded when it is called. It keeps jax out of `--help`."""
    return lambda *arguments, **keywords: resolve_name(path)(*arguments, **keywords)


def load(name: str, role: type[Role]) -> Role:
    """The command of this name. Raises UsageError, with the choices, if it lacks the role."""

    def command(name: str) -> object:
        return name in COMMANDS and (path := COMMANDS[name].command) and resolve_name(path)

    if isinstance(found := command(name), role):
        return found
    known = (other for other in COMMANDS if isinstance(command(other), role))
    raise UsageError(f"unknown command {name!r}; choose from: {', '.join(known)}")


def name_of_training(kind: str) -> str:
    return next((name for name in COMMANDS if name.split()[-1] == kind), f"train {kind}")


def name_in(folder: Path) -> str:
    """The command that made a folder. Any other folder is left to a run's commands to refuse."""
    if (folder / files.TRAINING).exists():
        return name_of_training(files.read_manifest(folder, files.Training).kind)
    return "sweep" if (folder / files.SWEEP).exists() else "evolve"


def made_by(folder: Path) -> Resumable:
    return load(name_in(folder), Resumable)
