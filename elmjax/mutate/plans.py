"""Chooses where a model is to write: a number, an expression, the end of a line, or statements."""

import ast
from collections.abc import Callable
from functools import partial
from random import Random
from typing import NamedTuple

from elmjax.core import EditError
from elmjax.mutate.continuations import (
    Continuation,
    parse_expression,
    parse_line_end,
    parse_statements,
)
from elmjax.mutate.markers import editable_statements, may_change
from elmjax.mutate.outline import Statement


class EditPlan(NamedTuple):
    """The text from `start` to `end` is replaced. The model continues the program from `cut`."""

    start: int
    end: int
    cut: int
    parse: Callable[[str], Continuation] | None  # None for a deletion, which needs no model.
    banned_prefix: str = ""  # The reply may not begin as this text does.

    def apply(self, program: str, text: str = "") -> str:
        return program[: self.start] + text + program[self.end :]

    def suffix(self, program: str) -> str:
        """The rest of the line after the cut."""
        return program[self.cut : program.index("\n", self.cut) + 1]


def plan_edit(program: str, rng: Random) -> EditPlan:
    """Draw a kind of edit and a place for it. Raises EditError if the program offers none."""
    statements = [s for s in editable_statements(program) if s.is_movable or s.kind is ast.Return]
    for _ in range(20 if statements else 0):
        (planner,) = rng.choices(list(PLANNERS), list(PLANNERS.values()))
        plan = planner(program, statements, rng)
        if plan and may_change(program, plan.start, plan.end):
            return plan
    raise EditError("found nothing to change")


def _replace_constant(program: str, statements: list[Statement], rng: Random) -> EditPlan | None:
    """The cut may fall after a number's first digits, or 10 could never become 12."""
    if not (constants := [c for statement in statements for c in statement.constants]):
        return None
    weights = [0.25 if c.must_be_integer or isinstance(c.value, bool) else 1 for c in constants]
    ((start, end, _, _),) = rng.choices(constants, weights)
    cut = rng.choice([start, *(i for i in range(start, end) if program[i].isdigit())])
    kept = program[start:cut]
    return EditPlan(start, end, cut, lambda reply: parse_expression(kept + reply), program[cut:end])


def _replace_expression(program: str, statements: list[Statement], rng: Random) -> EditPlan | None:
    """Replace an argument, or a value that is assigned, returned or tested."""
    expressions = [a for s in statements for call in s.calls for a in call.arguments]
    expressions += [s.value for s in statements if s.value and not s.calls]
    if not expressions:
        return None
    start, end, _ = rng.choice(expressions)
    return EditPlan(start, end, start, parse_expression, banned_prefix=program[start:end])


def _replace_line_end(program: str, statements: list[Statement], rng: Random) -> EditPlan | None:
    if not (plan := _replace_expression(program, statements, rng)):
        return None
    return plan._replace(end=program.index("\n", plan.end), parse=parse_line_end)


def _insert_lines(program: str, statements: list[Statement], rng: Random) -> EditPlan:
    # Later places are likelier: the model has then seen more of the program.
    (statement,) = rng.choices(statements, range(1, len(statements) + 1))
    # Just before a `return`, the likeliest thing to write is that `return`.
    banned_prefix = "return" if statement.kind is ast.Return else "#"
    return _write_statements(statement, statement.start, rng)._replace(banned_prefix=banned_prefix)


def _replace_lines(program: str, statements: list[Statement], rng: Random) -> EditPlan | None:
    statement = rng.choice(statements)
    if not statement.is_movable:
        return None
    following = [s for s in statement.block if s.start >= statement.start and s.is_movable]
    return _write_statements(statement, rng.choice(following[:2]).end, rng)


def _write_statements(first: Statement, end: int, rng: Random) -> EditPlan:
    parse = partial(parse_statements, indent=first.indent, count=rng.choice((1, 1, 2)))
    return EditPlan(first.start, end, first.start + len(first.indent), parse, banned_prefix="#")


def _delete_lines(program: str, statements: list[Statement], rng: Random) -> EditPlan | None:
    statement = rng.choice(statements)
    if not statement.is_movable or len(statement.block) == 1:
        return None
    return EditPlan(statement.start, statement.end, statement.start, None)


PLANNERS: dict[Callable[[str, list[Statement], Random], EditPlan | None], float] = {
    _replace_constant: 55,
    _replace_expression: 20,
    _replace_line_end: 7,
    _insert_lines: 11,
    _replace_lines: 4,
    _delete_lines: 3,
}
