"""The tasks that have names."""

from typing import Any

from elmjax.tasks.heuristics import spec as heuristics
from elmjax.tasks.regression import spec as regression
from elmjax.tasks.repair import spec as repair
from elmjax.tasks.sodarace import spec as sodarace
from elmjax.tasks.spec import TaskSpec
from elmjax.tasks.trading import spec as trading

TASKS: dict[str, TaskSpec[Any]] = {
    "sodarace": sodarace.SPEC,
    "parity": repair.PARITY,
    "quadratic": repair.QUADRATIC,
    "bin-packing": heuristics.BIN_PACKING,
    "tsp": heuristics.TSP,
    "flatpack": heuristics.FLATPACK,
    "regression": regression.SPEC,
    "trading": trading.SPEC,
}
