"""Asking a trained model for a walker."""

from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from elmjax import config
from elmjax.core import Outcome, PathLike, UsageError
from elmjax.methods.invention.evaluator import WalkerEvaluator
from elmjax.methods.invention.settings import InventSettings, Stage3Training
from elmjax.runs.commands import write_summary
from elmjax.runtime.commands import Inputs, Sweepable
from elmjax.store import folder as files

MAX_SAMPLES = 2**20


@dataclass(frozen=True)
class Invention:
    """A program, and how it did on the terrain that it was invented for."""

    program: str
    outcome: Outcome


def invent(
    folder: PathLike,
    terrain: str,
    samples: int = 64,
    *,
    temperature: float = 1.0,
    seed: int = 0,
) -> list[Invention]:
    """Sample walkers for a terrain from a pipeline's or a Stage 3 folder, and race them on it.

    The furthest comes first, and failures last.
    """
    if not 1 <= samples <= MAX_SAMPLES:
        raise UsageError(f"samples must be from 1 to {MAX_SAMPLES:,}, not {samples}")
    stage, manifest = find_stage(folder, "stage3")
    from elmjax.methods.invention.policy import TerrainPolicy
    from elmjax.tasks.sodarace.terrains import read_terrain

    ground = read_terrain(terrain)
    settings = config.merge_into(Stage3Training(), manifest.settings, {"mesh": {"model": 1}})
    policy = TerrainPolicy.load(stage / files.MODEL, settings)
    written = policy.sample(policy.vector(terrain), [0] * samples, f"invent {seed}", temperature)
    with closing(WalkerEvaluator(manifest, None)) as evaluator:
        (outcomes,) = evaluator.race(written, [ground])
    inventions = map(Invention, [sample.program for sample in written], outcomes)
    return sorted(inventions, key=lambda i: (i.outcome.fitness is None, -(i.outcome.fitness or 0)))


def find_stage(place: PathLike, kind: str) -> tuple[Path, files.Training]:
    """The finished training of this kind: the folder itself, or that stage of a pipeline."""
    folder = Path(place).expanduser()
    first = f"elmjax train stage2 {folder} --out STAGE2"
    remedy = first if kind == "stage2" else f"{first}, then elmjax train stage3 STAGE2"
    lacks = f"{folder} holds no trained Stage {kind[-1]} model"
    if (folder / files.MANIFEST).exists():
        raise UsageError(f"{lacks}: it is a Stage 1 run. To train one: {remedy}")
    if not (folder / files.TRAINING).exists():
        raise UsageError(f"{lacks}; to make one: elmjax pipeline --out DIR")
    found = files.read_manifest(folder, files.Training).kind
    if found not in (kind, "pipeline"):
        remedy = f"train stage3 {folder}" if found == "stage2" else "pipeline --out DIR"
        raise UsageError(f"{lacks}: it is a {found} training. To make one: elmjax {remedy}")
    stage = folder / kind if found == "pipeline" else folder
    if not (stage / files.SUMMARY).exists():
        raise UsageError(f"{lacks} yet; to finish it: elmjax resume {folder}")
    return stage, files.read_manifest(stage, files.Training)


def stage_inputs(name: str, kind: str) -> Inputs:
    about = f"The folder of Stage {kind[-1]}, or of a pipeline."
    return Inputs(name, "DIR", about, lambda folder: find_stage(folder, kind))


def _check(**keywords: Any) -> InventSettings:
    from elmjax.tasks.sodarace.terrains import read_terrain

    read_terrain((settings := config.merge_into(InventSettings(), keywords)).terrain)
    return settings


def _start(folder: PathLike, out: Path, resume: bool, progress: bool, **keywords: Any) -> Path:
    made = invent(folder, **asdict(_check(**keywords)))
    return write_summary([invention.outcome for invention in made], out)


COMMAND = Sweepable(
    inputs=stage_inputs("folder", "stage3"),
    check=_check,
    start=_start,
    metric="best_fitness",
)
