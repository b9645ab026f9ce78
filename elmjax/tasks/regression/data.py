"""The rows to fit, from a named problem or a CSV file, and their division into three parts."""

import keyword
import re
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np

from elmjax.core import UsageError
from elmjax.tasks.regression.expressions import FUNCTIONS, Expressions
from elmjax.tasks.regression.problems import PROBLEMS
from elmjax.tasks.regression.settings import RegressionSettings
from elmjax.tasks.tables import Table, plain_name, read_table

USUAL_TARGETS = ("y", "target")
ARITHMETIC = ("+", "-", "*", "/")


class Data(NamedTuple):
    variables: list[str]
    inputs: np.ndarray  # [rows, variables]
    target: np.ndarray  # [rows]


def load(
    settings: RegressionSettings, path: str | None, target: str | None
) -> tuple[Data, Expressions]:
    if settings.functions == ():
        raise UsageError("regression.functions must name at least one function")
    if path and settings.problem:
        raise UsageError("give either regression.problem or --data, not both")
    if not path and (target or settings.inputs):
        raise UsageError("--target and regression.inputs name columns of a file; give --data too")
    if (problem := PROBLEMS.get(settings.problem or "squares")) is None:
        known = ", ".join(PROBLEMS)
        raise UsageError(f"unknown problem {settings.problem!r}; choose from: {known}")
    functions, constants = (ARITHMETIC, None) if path else (problem.functions, problem.constants)
    if settings.constants is not None:
        constants = None if isinstance(settings.constants, str) else settings.constants
    if path:
        data = _read(Path(path), target, settings.inputs)
    else:
        inputs = problem.inputs(Random(f"points {settings.shuffle}"))
        data = Data([f"x{n}" for n in range(inputs.shape[1])], inputs, problem.truth(*inputs.T))
    return data, Expressions(data.variables, settings.functions or functions, constants)


def part(data: Data, settings: RegressionSettings, split: str) -> Data:
    """Rows with the same inputs stay together, so none is both searched on and tested."""
    distinct, groups = np.unique(data.inputs, axis=0, return_inverse=True)
    order = list(range(len(distinct)))
    Random(f"split {settings.shuffle}").shuffle(order)
    held = max(round(settings.held_out * len(order)), 1)
    tested = held + max(round(settings.test * (len(order) - held)), 1)
    if tested >= len(order):
        raise UsageError(
            f"{len(order)} distinct rows are too few to divide into search, test and held-out data"
        )
    chosen = {"held-out": order[:held], "test": order[held:tested], "search": order[tested:]}[split]
    rows = np.isin(groups, chosen)
    return Data(data.variables, data.inputs[rows], data.target[rows])


def _read(path: Path, target: str | None, inputs: tuple[str, ...]) -> Data:
    table = read_table(path, [target] if target else USUAL_TARGETS)
    if not any(table.header):
        raise UsageError(f"{path} has no header; name the columns in its first row")
    named = [column for column, name in enumerate(table.header) if name]  # Not a frame's index.
    wanted = _column(table, target) if target else table.find(*USUAL_TARGETS)
    wanted = named[-1] if wanted is None else wanted
    columns = [_column(table, name) for name in inputs] or [c for c in named if c != wanted]
    if wanted in columns or not columns:
        raise UsageError(f"{path} needs a column for the target, and other columns for the inputs")
    variables = [_variable(table.header[column], column) for column in columns]
    if twice := [name for name in variables if variables.count(name) > 1]:
        raise UsageError(f"{path} has more than one input named {twice[0]!r}")
    *given, values = table.numbers([*columns, wanted])
    return Data(variables, np.array(given).T, np.array(values))


def _column(table: Table, name: str) -> int:
    if (column := table.find(name)) is None:
        names = ", ".join(filter(None, table.header))
        raise UsageError(f"{table.path} has no column {name!r}; it has: {names:.400}")
    return column


def _variable(header: str, column: int) -> str:
    name = plain_name(header)
    if not re.fullmatch("[a-z0-9_]{1,64}", name):
        return f"column_{column + 1}"
    if name[0].isdigit():
        return f"x{name}"
    return f"{name}_" if keyword.iskeyword(name) or name in FUNCTIONS else name
