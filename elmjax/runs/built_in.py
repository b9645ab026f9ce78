"""The tasks that have names: each one's seeds, map, defaults and evaluator."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from elmjax.config import Layer
from elmjax.core import Brief, Task
from elmjax.runs.settings import Settings
from elmjax.tasks.heuristics.settings import HEURISTICS
from elmjax.tasks.regression import settings as regression
from elmjax.tasks.repair import problems
from elmjax.tasks.sodarace import settings as sodarace
from elmjax.tasks.trading import settings as trading

if TYPE_CHECKING:
    from elmjax.tasks.heuristics.task import Benchmark
    from elmjax.tasks.trading.task import Trading

HEURISTIC_DEFAULTS: dict[str, Layer] = {
    "bin-packing": {
        "map": {"floor": -200},
        "islands": {"temperature": 0.4},
        "sandbox": {"seconds": 10},
    },
    "tsp": {"map": {"floor": -20}, "sandbox": {"seconds": 20, "steps": 5_000_000, "output_mb": 64}},
    "flatpack": {"map": {"floor": -1}, "sandbox": {"seconds": 20, "steps": 5_000_000}},
}


class Kind(NamedTuple):
    brief: Brief
    seeds: Mapping[str, Path | str]  # Each one's file or text. The first is the default.
    bounds: dict[str, tuple[float, float]]
    make: Callable[[Settings], Task]
    method: str = "elm"
    defaults: Layer | None = None  # They lie beneath the user's settings.
    splits: tuple[str, ...] = ()  # Those that the search never sees.
    reads_data: bool = False
    trees: bool = False  # Its programs are parsed whole and never run, so no part can be frozen.
    traced: bool = False  # It has edits of its own, and suits ELMER.


def _sodarace(settings: Settings) -> Task:
    from elmjax.lm.mesh import make_mesh
    from elmjax.tasks.sodarace.task import Sodarace

    # With no `data`, the mesh has all the devices.
    devices = list(make_mesh(settings.mesh).devices.flat) if settings.mesh.data else None
    return Sodarace(settings.sodarace, settings.sandbox, settings.workers, devices)


def _repair(settings: Settings) -> Task:
    from elmjax.tasks.repair.task import Repair

    return Repair(problems.PROBLEMS[settings.task], settings.sandbox, settings.workers)


def _heuristics(settings: Settings) -> Task:
    from elmjax.tasks.heuristics.task import Heuristics

    return Heuristics(settings.task, _rules(settings), settings.sandbox, settings.workers)


def _rules(settings: Settings) -> "Benchmark":
    from elmjax.tasks.heuristics import bin_packing, flatpack

    if settings.task == "bin-packing":
        return bin_packing.BinPacking(settings.bin_packing, settings.split, settings.data)
    if settings.task == "flatpack":
        return flatpack.FlatPack(settings.flatpack, settings.split)
    from elmjax.tasks.heuristics.tsp import Tsp

    return Tsp(settings.tsp, settings.split)


def _regression(settings: Settings) -> Task:
    from elmjax.tasks.regression.data import load
    from elmjax.tasks.regression.task import Regression

    data, language = load(settings.regression, settings.data, settings.target)
    return Regression(data, language, settings.regression, settings.split)


def trading_task(settings: trading.TradingSettings, data: str | None) -> "Trading":
    from elmjax.tasks.trading.markets import load
    from elmjax.tasks.trading.task import Trading
    from physics.cache import enable_compilation_cache

    bars = load(settings, data)
    enable_compilation_cache()
    return Trading(bars, settings)


BUILT_IN = {
    "sodarace": Kind(sodarace.BRIEF, sodarace.SEEDS, sodarace.BOUNDS, _sodarace),
    **{
        name: Kind(problem.brief, problem.seeds, problems.BOUNDS, _repair)
        for name, problem in problems.PROBLEMS.items()
    },
    **{
        name: Kind(
            *(*outline, _heuristics, "funsearch", HEURISTIC_DEFAULTS[name], ("perturbed", "test")),
            reads_data=name == "bin-packing",
        )
        for name, outline in HEURISTICS.items()
    },
    "regression": Kind(
        *(regression.BRIEF, regression.SEEDS, regression.BOUNDS, _regression, "llm-gp"),
        splits=("test", "held-out"),
        reads_data=True,
        trees=True,
    ),
    "trading": Kind(
        *(trading.BRIEF, trading.SEEDS, trading.BOUNDS),
        lambda settings: trading_task(settings.trading, settings.data),
        "elmer",
        {"map": {"floor": -5, "bins": 8}},
        reads_data=True,
        trees=True,
        traced=True,
    ),
}
