"""From runs to the data set of Stage 2 (Lehman et al. 2022, section 6 and Appendix E)."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

from elmjax.core import Candidate, UsageError
from elmjax.methods.invention.settings import DataSettings
from elmjax.search.map_elites import MapElites
from elmjax.store.run import Run, read_database
from elmjax.tasks.sodarace.settings import SEEDS

FEWEST = 20
PROPERTIES = ("height", "width", "mass", "fitness")


@dataclass(frozen=True)
class WalkerRecord:
    program: str
    properties: dict[str, float]
    operator: str  # The one that made its last edit, with its model.
    held_out: bool = False


def gather(runs: list[Run], settings: DataSettings) -> tuple[list[WalkerRecord], dict[str, Any]]:
    """The data set, and the settings of the first run that is in it."""
    for run in runs:
        if run.settings["task"] != "sodarace":
            raise UsageError(f"{run.folder} is a run of {run.settings['task']}, not of sodarace")
    runs = list(compress(runs, included([run.settings["start"] for run in runs], settings.exclude)))
    distinct: dict[Any, WalkerRecord] = {}
    for record in sorted(_chosen(runs, settings), key=lambda s: (len(s.program), s.program)):
        # Programs with the same size and fitness make one body. The shortest stands for them.
        distinct.setdefault(tuple(record.properties.values()), record)
    found = {record.program: record for record in distinct.values()}
    if len(found) < FEWEST:
        raise UsageError(
            f"the data set has {len(found)} distinct programs, and training needs {FEWEST}; "
            "evolve for longer, add runs, or lower data.threshold"
        )
    shuffled = sorted(found, key=lambda program: hashlib.blake2b(program.encode()).digest())
    held = math.ceil(settings.held_out * len(found))
    records = [replace(found[p], held_out=rank < held) for rank, p in enumerate(shuffled)]
    return records, runs[0].settings


def included(starts: Iterable[str], exclude: Iterable[str]) -> list[bool]:
    """Which of the runs from these starts are in the data."""

    def seed(name: str) -> str:
        return Path(name).stem.lower().replace("_", "-")

    seeds, unwanted = list(map(seed, starts)), set(map(seed, exclude))
    if unknown := unwanted - {*seeds, *SEEDS}:
        raise UsageError(f"data.exclude names {min(unknown)!r}, from which no run began")
    if unwanted.issuperset(seeds):
        raise UsageError("data.exclude leaves no run; add runs from other seeds, or exclude fewer")
    return [own not in unwanted for own in seeds]


def _chosen(runs: list[Run], settings: DataSettings) -> list[WalkerRecord]:
    """Fitness is compared only among runs with the same race and map."""
    niches: dict[Any, list[WalkerRecord]] = defaultdict(list)
    for run in runs:
        archive = MapElites(run.settings["map"]["bounds"], run.settings["map"]["bins"])
        with read_database(run.folder) as database:
            kept = [c for c in database.admitted(0, len(database)) if archive.add(c)]
        setting = repr([run.settings[group] for group in ("sodarace", "map")])
        for candidate in kept if settings.keep == "threshold" else archive.champions.values():
            niche = archive.niche(candidate.outcome.descriptors)
            niches[setting, niche].append(_record(candidate, run))
    share, chosen = settings.threshold if settings.keep == "threshold" else 0, []
    for rivals in niches.values():
        least = share * max(record.properties["fitness"] for record in rivals)
        chosen += [record for record in rivals if record.properties["fitness"] >= least]
    return chosen


def _record(candidate: Candidate, run: Run) -> WalkerRecord:
    operator = candidate.operator
    if candidate.parents and operator != "ast":
        operator += f" ({Path(run.settings['model']).name})"
    properties = {**candidate.outcome.descriptors, "fitness": candidate.merit[0]}
    return WalkerRecord(candidate.program, properties, operator)


def operators(records: Iterable[WalkerRecord]) -> dict[str, int]:
    return dict(Counter(record.operator for record in records).most_common())


def comment(properties: dict[str, float]) -> str:
    """The annotation of Appendix H."""
    return "# " + ", ".join(f"{name} {properties[name]:.0f}" for name in PROPERTIES) + "\n"


def text_of(record: WalkerRecord, annotate: str) -> str:
    note, program = comment(record.properties), record.program
    return {"none": program, "prefix": note + program, "postfix": program + note}[annotate]
