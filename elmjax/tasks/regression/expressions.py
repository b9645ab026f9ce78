"""The language of arithmetic expressions. Python's parser reads one, and nothing ever runs it."""

import ast
import math
import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from elmjax.tasks.numerals import numeral
from elmjax.tasks.regression.primitives import PrimitiveSet, Tree

MAX_CHARACTERS, MAX_NODES, MAX_DEPTH = 20_000, 2047, 100
CACHE_SIZE = 16_384
OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "**": 4}
UNARY_MINUS, ATOM = 3, 5
FUNCTIONS: dict[str, np.ufunc] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power},
    **{name: getattr(np, name) for name in ("sin", "cos", "exp", "log", "sqrt", "abs", "tanh")},
}
Columns = Mapping[str, np.ndarray]


class NotAllowed(ValueError):
    """An expression that uses more than its primitives, or is too large."""


class Expressions:
    """Parses and prints expressions. It is the `TreeLanguage` of the `gp` operator.

    If `constants` is None, every number is allowed. 0 is always allowed.
    """

    def __init__(
        self, variables: Sequence[str], functions: Sequence[str], constants: Sequence[float] | None
    ) -> None:
        numerals = tuple(dict.fromkeys(map(numeral, constants or ())))
        arities = {name: FUNCTIONS[name].nin for name in functions}
        self.primitives = PrimitiveSet(arities, (*variables, *numerals), constants is None)
        self._variables, self._numerals = {*variables}, {"0", *numerals}
        self._parsed: dict[str, Tree] = {}  # Texts that were recently parsed or printed.
        self.show = lru_cache(CACHE_SIZE)(self._show)

    def _show(self, tree: Tree) -> str:
        """Print a tree with only the brackets that are needed to parse it back."""
        texts: list[str] = []
        precedences: list[int] = []  # That of each text's outermost operator.
        for node in reversed(tree):
            if node not in FUNCTIONS:
                texts.append(node)
                precedences.append(UNARY_MINUS if node[0] == "-" else ATOM)
            elif precedence := PRECEDENCE.get(node):
                left = texts.pop()
                left = f"({left})" if precedences.pop() < precedence + (node == "**") else left
                right = f"({texts[-1]})" if precedences[-1] <= precedence else texts[-1]
                texts[-1], precedences[-1] = f"{left} {node} {right}", precedence
            else:
                texts[-1], precedences[-1] = f"{node}({texts[-1]})", ATOM
        if len(text := texts[0] + "\n") <= MAX_CHARACTERS and len(tree) <= MAX_DEPTH:
            self._cache(text, tree)
        return text

    def parse(self, text: str) -> Tree:
        """Raises NotAllowed, or ValueError if it is no expression at all."""
        return self._parsed.get(text) or self._cache(text, self._parse(text))

    def _cache(self, text: str, tree: Tree) -> Tree:
        if len(self._parsed) >= CACHE_SIZE:
            self._parsed.clear()
        self._parsed[text] = tree
        return tree

    def _parse(self, text: str) -> Tree:
        if len(text) > MAX_CHARACTERS:
            raise NotAllowed(f"it is past the limit of {MAX_CHARACTERS:,} characters")
        source = text.strip().lower().replace("^", "**")
        try:
            with warnings.catch_warnings(action="ignore"):
                root = ast.parse(source, mode="eval").body
        except SyntaxError as error:
            place = f" at character {error.offset}" if error.offset else ""
            raise ValueError(f"not one expression: {error.msg}{place}") from None
        except UnicodeError:
            raise ValueError("not one expression: it holds half of a character") from None
        except (RecursionError, MemoryError):
            raise NotAllowed(f"it is nested past the limit of {MAX_DEPTH}") from None
        tree: list[str] = []
        self._walk(root, tree, MAX_DEPTH, source)
        if len(tree) > MAX_NODES:
            raise NotAllowed(f"it is past the limit of {MAX_NODES:,} nodes")
        return tuple(tree)

    def _walk(self, node: ast.expr, tree: list[str], depth_left: int, source: str) -> None:
        name, children = self._primitive_of(node)
        if not name or (children and name not in self.primitives.functions):
            what = name or ast.get_source_segment(source, node)
            raise NotAllowed(f"{what!r:.60} is not among the primitives: {self.primitives}")
        if depth_left < 0:
            raise NotAllowed(f"it is nested past the limit of {MAX_DEPTH}")
        tree.append(name)
        for child in children:
            self._walk(child, tree, depth_left - 1, source)

    def _primitive_of(self, node: ast.expr) -> tuple[str, Sequence[ast.expr]]:
        """A node's name, which is empty if it can be no primitive, and its children."""
        match node:
            case ast.BinOp():
                return OPERATORS.get(type(node.op), ""), (node.left, node.right)
            case ast.Name():
                return node.id if node.id in self._variables else "", ()
            case ast.Constant():
                return self._number(node.value, 1), ()
            case ast.UnaryOp(ast.USub(), ast.Constant(value)) if self._number(value, -1):
                return self._number(value, -1), ()
            case ast.UnaryOp(ast.USub(), operand):
                return "-", (ast.Constant(0), operand)
            case ast.Call(ast.Name(name), [argument], []):
                return name, (argument,)
        return "", ()

    def _number(self, value: Any, sign: int) -> str:
        if type(value) not in (int, float) or not value < 1e308:
            return ""
        name = numeral(sign * value)
        return name if self.primitives.any_number or name in self._numerals else ""


def evaluate(tree: Tree, values: Columns) -> np.ndarray | float:
    """Evaluate a tree on whole columns at once. A leaf that is not in `values` is a number."""
    stack: list[np.ndarray | float] = []
    for node in reversed(tree):
        if node in values:
            stack.append(values[node])
        elif (function := FUNCTIONS.get(node)) is None:
            stack.append(float(node))
        elif function.nin == 1:
            stack[-1] = function(stack[-1])
        else:
            left = stack.pop()
            stack[-1] = function(left, stack[-1])
    return stack[0]


def squared_error(tree: Tree, values: Columns, target: np.ndarray) -> float:
    """The mean squared error. Raises FloatingPointError if any step on any row is not finite."""
    with np.errstate(all="raise", under="ignore"):
        error = float(np.add.reduce(np.square(evaluate(tree, values) - target))) / len(target)
    if not math.isfinite(error):  # Not every platform raises.
        raise FloatingPointError("overflow")
    return error
