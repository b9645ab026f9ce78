"""The three heuristic tasks, as a run sees them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from elmjax.config import Layer
from elmjax.tasks.heuristics import settings
from elmjax.tasks.spec import ClosableTask, TaskContext, TaskSpec

if TYPE_CHECKING:
    from elmjax.tasks.heuristics.task import Benchmark


def _bin_packing(context: TaskContext[settings.BinPackingSettings]) -> "Benchmark":
    from elmjax.tasks.heuristics.bin_packing import BinPacking

    return BinPacking(context.settings, context.split, context.data)


def _tsp(context: TaskContext[settings.TspSettings]) -> "Benchmark":
    from elmjax.tasks.heuristics.tsp import Tsp

    return Tsp(context.settings, context.split)


def _flatpack(context: TaskContext[settings.FlatPackSettings]) -> "Benchmark":
    from elmjax.tasks.heuristics.flatpack import FlatPack

    return FlatPack(context.settings, context.split)


def _spec(
    name: str, benchmark: Callable[[Any], "Benchmark"], defaults: Layer, reads_data: bool = False
) -> TaskSpec[Any]:
    def make(context: TaskContext[Any]) -> ClosableTask:
        from elmjax.tasks.heuristics.task import Heuristics

        return Heuristics(name, benchmark(context), context.limits, context.workers)

    brief, seeds, bounds = settings.HEURISTICS[name]
    return TaskSpec(
        brief,
        seeds,
        bounds,
        make,
        name.replace("-", "_"),
        method="funsearch",
        defaults=defaults,
        splits=("perturbed", "test"),
        reads_data=reads_data,
        siblings_on_a_server=8,
    )


LIMITS = {"seconds": 20, "steps": 5_000_000}
BIN_PACKING = _spec(
    "bin-packing",
    _bin_packing,
    {"map": {"floor": -200}, "islands": {"temperature": 0.4}, "sandbox": {"seconds": 10}},
    reads_data=True,
)
TSP = _spec("tsp", _tsp, {"map": {"floor": -20}, "sandbox": LIMITS | {"output_mb": 64}})
FLATPACK = _spec("flatpack", _flatpack, {"map": {"floor": -1}, "sandbox": LIMITS})
