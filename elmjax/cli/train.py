"""Train a model, in a new folder. Prints that folder."""

import json
import shlex
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any

import tyro

import elmjax
from elmjax.cli import launching
from elmjax.cli.flags import WithConfig, given_flags
from elmjax.methods.elmer_training.settings import ElmerTraining
from elmjax.methods.invention.settings import Stage2Training, Stage3Training
from elmjax.runs.settings import DiffTraining
from elmjax.store import folder as files

USAGE = """usage: elmjax train diff RUN... [flags]     a model that mutates, on the diffs of runs
       elmjax train stage2 RUN... [flags]   a model that writes walkers, on those of runs
       elmjax train stage3 DIR [flags]      from Stage 2's, one that invents for a terrain
       elmjax train elmer [flags]           one that mutates strategies at an asked strength"""


@dataclass(frozen=True)
class FromRuns(WithConfig):
    runs: Annotated[tyro.conf.Positional[list[Path]], tyro.conf.arg(metavar="RUN...")] = field(
        default_factory=list
    )
    """The run folders."""


@dataclass(frozen=True)
class Diff(FromRuns, DiffTraining):
    """Train a model to write diffs, on those of finished runs."""


@dataclass(frozen=True)
class Stage2(FromRuns, Stage2Training):
    """Train a model to write whole walkers, on those of finished runs, and test it."""


@dataclass(frozen=True, kw_only=True)
class Stage3(WithConfig, Stage3Training):
    """Teach a Stage 2 model to invent a walker for a terrain, and test it."""

    stage2: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="DIR")]
    """The folder of Stage 2, or of a pipeline."""


@dataclass(frozen=True)
class Elmer(WithConfig, ElmerTraining):
    """Train a model to mutate, compile and translate trading strategies, and test it."""

    preset: str | None = None
    """smoke, cpu or paper. The file and the flags beat it."""


KINDS = {
    "diff": (Diff, ["runs"]),
    "stage2": (Stage2, ["runs"]),
    "stage3": (Stage3, ["stage2"]),
    "elmer": (Elmer, []),
}


def main(arguments: list[str]) -> None:
    if (kind := "".join(arguments[:1])) in ("-h", "--help"):
        print(f"{USAGE}\n\n{__doc__}\nFor the flags of one: elmjax train diff --help")
        return
    if kind not in KINDS:
        raise elmjax.UsageError(f"say what to train\n{USAGE}")
    flags, source = KINDS[kind]
    given = given_flags(arguments[1:], f"elmjax train {kind}", flags.__doc__ or "", flags, source)
    train(f"train {kind}", getattr(elmjax, f"train_{kind}"), given, *source)


def train(command: str, call: Callable[..., Path], given: dict[str, Any], inputs: str = "") -> None:
    if launching.is_dry(command, given, inputs):
        return
    speaks, folder = launching.join(given), call(**given)
    if speaks:
        announce(folder)


def announce(folder: Path) -> None:
    summary, name = json.loads((folder / files.SUMMARY).read_text()), shlex.quote(str(folder))
    kind = (manifest := files.read_manifest(folder, files.Training)).kind
    if kind == "diff":
        lines = [_of_diff(summary), f"To use it: elmjax evolve --mutator diff --model {name}"]
    elif kind == "elmer":
        lines = [
            _of_elmer(stage, summary[stage.lower()])
            for stage in ("SFT", "oDPO")
            if stage.lower() in summary
        ]
        lines.append(
            f"To use it: elmjax evolve --method elmer --model {name}{_bars(manifest.settings)}"
        )
    else:
        stages = summary if kind == "pipeline" else {kind: summary}
        lines = [_of_stage2(stages["stage2"])] if "stage2" in stages else []
        if "stage3" in stages:
            terrain = shlex.quote([*stages["stage3"]["conditioned"]][-1])
            lines += [
                *_of_stage3(stages["stage3"]),
                f"To use it: elmjax invent {name} --terrain {terrain}",
            ]
        lines.append(f"Open the report: {(folder / files.REPORT).as_uri()}")
    print("\n".join(lines), file=sys.stderr)
    print(folder)


def _of_diff(summary: dict[str, Any]) -> str:
    said = f"{summary['steps']:,} steps on {summary['examples']:,} diffs."
    if summary["held_out"]:
        before, after = summary["held_out_loss_before"], summary["held_out_loss"]
        said += f" The loss on held-out diffs went from {before:.3f} to {after:.3f}."
    return said


def _bars(settings: dict[str, Any]) -> str:
    """The flags that give a run the training's bars and periods."""
    usual = asdict(ElmerTraining().trading)
    own = {
        f"trading.{n}": v
        for n, v in settings["trading"].items()
        if v != usual[n] and n != "final_test"
    }
    flags = {"data": settings["data"], **own}
    return "".join(
        f" --{n.replace('_', '-')} {shlex.quote(str(v))}" for n, v in flags.items() if v is not None
    )


def _of_elmer(stage: str, tests: dict[str, Any]) -> str:
    compiler, spearman = tests["compiler"], tests["calibration"]["spearman"]
    return (
        f"After {stage}, {compiler['valid_share']:.0%} of held-out descriptions compile, and "
        f"{compiler['same_signals_share']:.0%} to the same signals. Spearman of strength against "
        f"displacement: {'none' if spearman is None else round(spearman, 3)}."
    )


def _of_stage2(summary: dict[str, Any]) -> str:
    test = summary["sampling"]
    return (
        f"Stage 2: {test['runnable_share']:.0%} of samples run. Their QD score is "
        f"{test['model']['qd_score']:,.0f}; that of as many from the data, "
        f"{test['data']['qd_score']:,.0f}."
    )


def _of_stage3(summary: dict[str, Any]) -> list[str]:
    before = summary["baselines"]["stage2"]
    warnings = [f"{summary['diverged']}."] if summary["diverged"] else []
    return warnings + [
        f"Stage 3, {name}: mean distance {row[name]['mean']:.1f}, best {row[name]['best']:.1f}; "
        f"Stage 2's, {before[name]['mean']:.1f} and {before[name]['best']:.1f}."
        for name, row in summary["conditioned"].items()
    ]
