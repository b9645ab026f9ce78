"""The rows to fit, from a named problem or a CSV file, and their division into three parts."""

import keyword
import re
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np

from elmjax.core import UsageError
from elmjax.tasks.numerals import is_numeral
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
    groups: np.ndarray  # [rows], numbered from 0 as they first occur; equal rows share one
    predicted: str = ""  # The target's column.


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
        inputs = problem.inputs(Random(f"points {settings.data_seed}"))
        names = [f"x{n}" for n in range(inputs.shape[1])]
        data = Data(names, inputs, problem.truth(*inputs.T), np.arange(len(inputs)))
    return data, Expressions(data.variables, settings.functions or functions, constants)


def part(data: Data, settings: RegressionSettings, split: str) -> Data:
    """A row stays with its repeats, so none is both searched on and tested."""
    order = list(range(data.groups.max() + 1))
    Random(f"split {settings.data_seed}").shuffle(order)
    held = max(round(settings.held_out * len(order)), 1)
    tested = held + max(round(settings.test * (len(order) - held)), 1)
    if tested >= len(order):
        raise UsageError(
            f"{len(order)} distinct rows are too few to divide into search, test and held-out data"
        )
    chosen = {"held-out": order[:held], "test": order[held:tested], "search": order[tested:]}[split]
    rows = np.isin(data.groups, chosen)
    return data._replace(
        inputs=data.inputs[rows], target=data.target[rows], groups=data.groups[rows]
    )


def _read(path: Path, target: str | None, inputs: tuple[str, ...]) -> Data:
    table = read_table(path, [target] if target else [])
    if not any(table.header):
        raise UsageError(f"{path} has no header; name the columns in its first row")
    named = [
        c for c, name in enumerate(table.header) if name not in ("", "Unnamed: 0")
    ]  # No index.
    wanted = _column(table, target) if target else table.find(*USUAL_TARGETS)
    wanted = named[-1] if wanted is None else wanted
    columns = [_column(table, name) for name in inputs] or [c for c in named if c != wanted]
    if wanted in columns or not columns:
        raise UsageError(f"{path} needs a column for the target, and other columns for the inputs")
    variables = [_variable(table.header[column], column) for column in columns]
    variables = [
        f"{v}_{c + 1}" if variables.count(v) > 1 else v
        for v, c in zip(variables, columns, strict=True)
    ]
    if len(set(variables)) < len(variables):
        raise UsageError(
            f"{path} has inputs that cannot be told apart: {', '.join(variables):.400}"
        )
    for column in [] if inputs else columns:
        if not any(is_numeral(row.cells[column]) for row in table.rows[:100]):
            hint = "is not a number; to leave the column out, name the others in regression.inputs"
            raise table.fault(0, column, f"{table.rows[0].cells[column]!r:.40} {hint}")
    *given, values = table.numbers([*columns, wanted])
    seen: dict[tuple[str, ...], int] = {}
    groups = [seen.setdefault(tuple(row.cells[c] for c in named), len(seen)) for row in table.rows]
    return Data(
        variables, np.array(given).T, np.array(values), np.array(groups), table.header[wanted]
    )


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
