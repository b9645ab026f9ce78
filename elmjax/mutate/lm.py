"""The `lm` operator: cut the program somewhere, and let the model write a little from there.

The model sees only what comes before the cut. Shown the old text, a small model copies it. All
children of one parent share a single pass of the model over that parent, wherever they are cut.
"""

import ast
from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from typing import NamedTuple

from elmjax.core import Proposal, Request
from elmjax.lm.draw import Sampling
from elmjax.lm.model import Model
from elmjax.lm.sampler import Row, sample
from elmjax.mutate.edits import bad_edit, propose
from elmjax.mutate.outline import Statement, outline
from elmjax.mutate.replies import Reading, read_expression, read_line_end, read_statements
from elmjax.mutate.settings import LmSettings

PREAMBLE = "# Python 3\n"  # So that even a cut in the first line follows a token.


class Plan(NamedTuple):
    """The text from `start` to `end` gives way to what the model writes from `cut` on."""

    start: int
    end: int
    cut: int
    read: Callable[[str], Reading] | None  # None for a deletion, which needs no reply.
    unlike: str = ""  # The reply may not begin as this does.


class LmMutator:
    def __init__(self, model: Model, settings: LmSettings) -> None:
        self._model, self._codec = model, model.codec
        self._sampling = Sampling(settings.temperature, settings.top_k, settings.top_p)
        self._max_new_tokens = settings.max_new_tokens

    def __call__(self, requests: Sequence[Request]) -> list[Proposal]:
        proposals: dict[int, Proposal] = {}
        asked: list[tuple[int, Plan, Row, str]] = []
        for index, request in enumerate(requests):
            parent, rng = request.parents[0].program, Random(request.seed)
            plan = plan_edit(parent, rng)
            if plan is None:
                proposals[index] = bad_edit("lm", "found nothing to change")
            elif plan.read is None:
                proposals[index] = propose("lm", parent, parent[: plan.start] + parent[plan.end :])
            else:
                row, lead = self._ask(parent, plan, rng.getrandbits(64))
                if row.cut + row.max_new_tokens <= self._model.transformer.shape.context:
                    asked.append((index, plan, row, lead))
                else:
                    proposals[index] = bad_edit("lm", "the cut lies past the model's context")

        outputs = sample(self._model.transformer, [row for _, _, row, _ in asked], self._sampling)
        for (index, plan, row, lead), new in zip(asked, outputs, strict=True):
            reply = self._reply(row.prompt[: row.cut], lead, new)
            proposals[index] = _apply(requests[index].parents[0].program, plan, reply)
        return [proposals[index] for index in range(len(requests))]

    def _ask(self, parent: str, plan: Plan, seed: int) -> tuple[Row, str]:
        """The row to sample, and the `lead`: what a token that straddles the cut has before it."""
        prompt, cut, lead = self._codec.cut(PREAMBLE + parent, len(PREAMBLE) + plan.cut)

        def is_done(new: list[int]) -> bool:
            assert plan.read
            ended = new[-1] in self._model.end_tokens
            return ended or plan.read(self._reply(prompt[:cut], lead, new)).complete

        first_tokens = self._codec.first_tokens(lead, plan.unlike)
        return Row(prompt, cut, seed, self._max_new_tokens, is_done, first_tokens), lead

    def _reply(self, prompt: Sequence[int], lead: str, new: list[int]) -> str:
        text = self._codec.continuation(prompt, new).removeprefix(lead)
        return text.replace("\r\n", "\n").replace("\r", "\n")


def _apply(parent: str, plan: Plan, reply: str) -> Proposal:
    assert plan.read
    text = plan.read(reply).text
    if not text.strip():
        return bad_edit("lm", "the reply holds no complete edit", reply)
    return propose("lm", parent, parent[: plan.start] + text + parent[plan.end :], reply)


def plan_edit(program: str, rng: Random) -> Plan | None:
    """Choose a kind of edit and its place; None if the program offers neither."""
    statements = [s for s in outline(program) if s.is_movable or s.kind is ast.Return]
    for _ in range(20 if statements else 0):
        (planner,) = rng.choices(list(PLANNERS), list(PLANNERS.values()))
        if plan := planner(program, statements, rng):
            return plan
    return None


def _replace_constant(program: str, statements: list[Statement], rng: Random) -> Plan | None:
    """A number may keep its first digits: 10 could not otherwise become 12."""
    if not (constants := [c for statement in statements for c in statement.constants]):
        return None
    weights = [0.25 if c.counts or isinstance(c.value, bool) else 1 for c in constants]
    ((start, end, _, _),) = rng.choices(constants, weights)
    cut = rng.choice([start, *(i for i in range(start, end) if program[i].isdigit())])
    kept = program[start:cut]
    return Plan(start, end, cut, lambda reply: read_expression(kept + reply), program[cut:end])


def _replace_expression(program: str, statements: list[Statement], rng: Random) -> Plan | None:
    """An argument, or a value that is assigned, returned or tested."""
    expressions = [a for s in statements for call in s.calls for a in call.arguments]
    expressions += [s.value for s in statements if s.value and not s.calls]
    if not expressions:
        return None
    start, end, _ = rng.choice(expressions)
    return Plan(start, end, start, read_expression, unlike=program[start:end])


def _replace_line_end(program: str, statements: list[Statement], rng: Random) -> Plan | None:
    if not (plan := _replace_expression(program, statements, rng)):
        return None
    return plan._replace(end=program.index("\n", plan.end), read=read_line_end)


def _insert_lines(program: str, statements: list[Statement], rng: Random) -> Plan:
    # Later places are likelier: the model has then seen more of the program.
    (statement,) = rng.choices(statements, range(1, len(statements) + 1))
    # Just before a `return`, the likeliest thing to write is that `return`.
    unlike = "return" if statement.kind is ast.Return else "#"
    return _write_statements(statement, statement.start, rng)._replace(unlike=unlike)


def _replace_lines(program: str, statements: list[Statement], rng: Random) -> Plan | None:
    statement = rng.choice(statements)
    if not statement.is_movable:
        return None
    following = [s for s in statement.block if s.start >= statement.start and s.is_movable]
    return _write_statements(statement, rng.choice(following[:2]).end, rng)


def _write_statements(first: Statement, end: int, rng: Random) -> Plan:
    read = partial(read_statements, indent=first.indent, wanted=rng.choice((1, 1, 2)))
    return Plan(first.start, end, first.start + len(first.indent), read, unlike="#")


def _delete_lines(program: str, statements: list[Statement], rng: Random) -> Plan | None:
    statement = rng.choice(statements)
    if not statement.is_movable or len(statement.block) == 1:
        return None
    return Plan(statement.start, statement.end, statement.start, None)


PLANNERS: dict[Callable[[str, list[Statement], Random], Plan | None], float] = {
    _replace_constant: 55,
    _replace_expression: 20,
    _replace_line_end: 7,
    _insert_lines: 11,
    _replace_lines: 4,
    _delete_lines: 3,
}
