"""Where a program can be edited: its statements and expressions, as offsets in its text.

Operators splice the text rather than print a changed tree, so comments and layout survive and
diffs stay small. The program is parsed here, never run.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from elmjax.sandbox.syntax import parse_or_empty

IMMOVABLE = (ast.FunctionDef, ast.ClassDef, ast.Return, ast.Import, ast.ImportFrom)
Scope = dict[str, int]  # Each local name, and the offset from which it has a value.


class Expression(NamedTuple):
    start: int
    end: int
    names: frozenset[str]  # The names it reads.


class Constant(NamedTuple):
    start: int
    end: int
    value: bool | int | float
    must_be_integer: bool  # It is an index, or an argument of `range`.


class Call(NamedTuple):
    function: str
    arguments: tuple[Expression, ...]  # The positional ones.


@dataclass(slots=True)
class Statement:
    """A statement with lines of its own. A compound one lists only the parts of its header."""

    start: int  # The offset of its first line.
    end: int  # The offset after the newline of its last line.
    indent: str
    kind: type[ast.stmt]
    scope: Scope
    loop_names: tuple[str, ...]  # The variables of the loops around it.
    block: list["Statement"]  # It and its siblings.
    target: Expression | None = None  # The single name that it assigns.
    value: Expression | None = None  # What it assigns, returns or tests.
    reads: list[Expression] = field(default_factory=list)  # Each name that it reads.
    constants: list[Constant] = field(default_factory=list)
    operators: list[Expression] = field(default_factory=list)  # The gaps between operands.
    calls: list[Call] = field(default_factory=list)

    @property
    def is_movable(self) -> bool:
        """Whether the program is likely to survive if this statement is copied or deleted."""
        return self.kind not in IMMOVABLE


@lru_cache(maxsize=2048)
def outline(program: str) -> list[Statement]:
    """The statements in order of their start; none if the program does not parse."""
    outliner = _Outliner(program)
    try:
        outliner.read_block(parse_or_empty(program).body, {}, ())
    except (ValueError, RecursionError):
        return []
    return outliner.statements


def _subexpressions(node: ast.AST) -> Iterator[ast.expr]:
    """The expressions directly in a node. A comprehension's own variables are left out."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            yield child
        elif isinstance(child, ast.comprehension):
            yield from (child.iter, *child.ifs)
        elif isinstance(child, ast.keyword | ast.arguments | ast.withitem):
            yield from _subexpressions(child)


class _Outliner:
    def __init__(self, program: str) -> None:
        self.program = program
        self.lines = program.split("\n")
        self.line_starts = [0, *accumulate(len(line) + 1 for line in self.lines)]
        self.statements: list[Statement] = []

    def offset(self, line: int, column: int) -> int:
        text = self.lines[line - 1]  # Python counts columns in UTF-8 bytes.
        column = column if text.isascii() else len(text.encode()[:column].decode())
        return self.line_starts[line - 1] + column

    def span(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        assert node.end_lineno and node.end_col_offset is not None
        start = self.offset(node.lineno, node.col_offset)
        return start, self.offset(node.end_lineno, node.end_col_offset)

    def read_block(self, nodes: list[ast.stmt], scope: Scope, loop_names: tuple[str, ...]) -> None:
        block: list[Statement] = []
        for node in nodes:
            start, end = self.span(node)
            line_start = self.line_starts[node.lineno - 1]
            line_end = self.line_starts[node.end_lineno or node.lineno]
            indent = self.program[line_start:start]
            statement = Statement(
                line_start, line_end, indent, type(node), scope, loop_names, block
            )
            shares_a_line = indent.strip() or self.program[end:line_end].strip()[:1] not in "#"
            if not (shares_a_line or self.program.startswith("elif ", start)):
                block.append(statement)
                self.statements.append(statement)
            self.read_header(node, statement)
            self.read_bodies(node, statement)

    def read_header(self, node: ast.stmt, statement: Statement) -> None:
        parts = {
            child: self.parse_expression(child, statement, must_be_integer=False)
            for child in _subexpressions(node)
        }
        value = getattr(node, "value", None) or getattr(node, "test", None)
        if value and not isinstance(node, ast.Expr):
            statement.value = parts[value]
        if isinstance(node, ast.Assign) and isinstance(name := node.targets[0], ast.Name):
            statement.target = Expression(*self.span(name), frozenset([name.id]))

    def read_bodies(self, node: ast.stmt, statement: Statement) -> None:
        scope, loop_names = statement.scope, statement.loop_names
        if isinstance(node, ast.FunctionDef):
            scope.setdefault(node.name, statement.end)
            scope, loop_names = {a.arg: statement.start for a in node.args.args}, ()
        elif isinstance(node, ast.For) and isinstance(node.target, ast.Name):
            loop_names = (*loop_names, node.target.id)
        for holder in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for name in ("body", "orelse", "finalbody"):
                if nodes := getattr(holder, name, None):
                    self.read_block(nodes, scope, loop_names)

    def parse_expression(
        self, node: ast.expr, statement: Statement, must_be_integer: bool
    ) -> Expression:
        start, end = self.span(node)
        match node:
            case ast.Name(id=name, ctx=ast.Load()):
                statement.reads.append(Expression(start, end, frozenset([name])))
                return statement.reads[-1]
            case ast.Name(id=name):
                since = end if statement.kind is ast.For else statement.end
                statement.scope.setdefault(name, since)
            case ast.Constant(value=int() | float() as number):
                statement.constants.append(Constant(start, end, number, must_be_integer))
            case ast.UnaryOp(ast.USub(), ast.Constant(value=int() | float() as number)):
                statement.constants.append(Constant(start, end, -number, must_be_integer))
            case ast.JoinedStr():  # Before Python 3.12 the parts of an f-string have no positions.
                pass
            case _:
                return Expression(start, end, self.read_parts(node, statement, must_be_integer))
        return Expression(start, end, frozenset())

    def read_parts(
        self, node: ast.expr, statement: Statement, must_be_integer: bool
    ) -> frozenset[str]:
        function = self.program[slice(*self.span(node.func))] if isinstance(node, ast.Call) else ""
        must_be_integer = function == "range" or (must_be_integer and not function)
        parts = {}
        for child in _subexpressions(node):
            is_index = isinstance(node, ast.Subscript) and child is node.slice
            parts[child] = self.parse_expression(child, statement, must_be_integer or is_index)
        if isinstance(node, ast.Call):
            statement.calls.append(Call(function, tuple(parts[a] for a in node.args)))
        elif isinstance(node, ast.BinOp | ast.Compare | ast.BoolOp):
            left, right, *_ = parts.values()
            statement.operators.append(Expression(left.end, right.start, frozenset()))
        return frozenset().union(*(part.names for part in parts.values()))
