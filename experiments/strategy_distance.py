"""How one strategy's text and trees differ from another's.

GPTL's `~`, `&` and `|` bind as Python's `not`, `and` and `or` do, so Python's parser can make the
trees. The strategies must be legal, and nothing runs them.
"""

import ast
import re
from functools import reduce
from typing import NamedTuple

# The slightest first. A subtree, a crossover and a new signal all look like a rewrite.
KINDS = ("parameter", "indicator", "comparator", "logic", "clause", "rewrite")
SIGNALS = ("long_entry", "short_entry", "long_exit", "short_exit")
NUMBER = r"-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
IN_PYTHON = str.maketrans({"&": " and ", "|": " or ", "~": " not "})


class Comparison(NamedTuple):
    comparator: str
    left: tuple  # A number, a field, or an indicator with its field and period, as tokens.
    right: tuple


class Logic(NamedTuple):
    operator: str
    operands: tuple  # One for `not`, and else two.


def trees(program):
    """One for each signal."""
    text = " ".join(re.sub(r"#.*", "", program).lower().split()).translate(IN_PYTHON)
    text = re.sub(NUMBER, lambda number: f" {float(number[0])} ", text)
    _, *parts = re.split(rf"({'|'.join(SIGNALS)}) ?[:=]", text)
    signals = dict(zip(parts[::2], parts[1::2], strict=True))
    return [_tree(ast.parse(signals[name].strip(), mode="eval").body) for name in SIGNALS]


def _tree(node):
    match node:
        case ast.BoolOp(operator, operands):
            name = type(operator).__name__
            return reduce(lambda *pair: Logic(name, pair), map(_tree, operands))
        case ast.UnaryOp(ast.Not(), operand):
            return Logic("Not", (_tree(operand),))
        case ast.Compare(left, [comparator], [right]):
            return Comparison(type(comparator).__name__, _tree(left), _tree(right))
        case ast.Call(ast.Name(indicator), [ast.Name(field), ast.Constant(period)]):
            return indicator, "(", field, ",", period, ")"
        case ast.Name(field):
            return (field,)
    return (ast.literal_eval(node),)


def _tokens(tree, nested=False):
    """As elmjax writes a strategy: with brackets after `~`, and around a pair within a pair."""
    if isinstance(tree, Comparison):
        return [*tree.left, tree.comparator, *tree.right]
    if len(tree.operands) == 1:
        return [tree.operator, "(", *_tokens(tree.operands[0]), ")"]
    left, right = (_tokens(operand, nested=True) for operand in tree.operands)
    tokens = [*left, tree.operator, *right]
    return ["(", *tokens, ")"] if nested else tokens


def syntax_distance(parent, child):
    """Levenshtein's, on GPTL's tokens, as a share of the longer program."""

    def tokens(program):
        signals = zip(SIGNALS, trees(program), strict=True)
        return [token for name, tree in signals for token in (name, ":", *_tokens(tree))]

    a, b = tokens(parent), tokens(child)
    row = list(range(len(b) + 1))
    for i, left in enumerate(a, 1):
        above, row = row, [i]
        for j, right in enumerate(b):
            row.append(min(above[j] + (left != right), above[j + 1] + 1, row[j] + 1))
    return row[-1] / max(len(a), len(b))


def kind_of_edit(parent, child):
    """The largest kind among the differences."""
    found = [k for pair in zip(trees(parent), trees(child), strict=True) for k in _kinds(*pair)]
    return max(found, key=KINDS.index, default="parameter")


def _kinds(old, new):
    if old == new:
        return
    if isinstance(old, Comparison) and isinstance(new, Comparison):
        own = {"comparator"} if old.comparator != new.comparator else set()
        changes = [(a, b) for a, b in zip(old[1:], new[1:], strict=True) if a != b]
        sources = [_source(a) != _source(b) for a, b in changes]
        own |= {"indicator" if source else "parameter" for source in sources}
        yield from ["rewrite"] if sum(sources) + ("comparator" in own) > 1 else own
    elif isinstance(old, Logic) and isinstance(new, Logic) and len(old[1]) == len(new[1]):
        yield from ["logic"] * (old.operator != new.operator)
        for pair in zip(old.operands, new.operands, strict=True):
            yield from _kinds(*pair)
    else:
        before, after = _comparisons(old), _comparisons(new)
        yield (
            "logic"
            if before == after
            else "clause"
            if before < after or after < before
            else "rewrite"
        )


def _comparisons(tree):
    if isinstance(tree, Comparison):
        return {tree}
    return set().union(*map(_comparisons, tree.operands))


def _source(side):
    """The indicator and the field that it reads; None for a number."""
    return None if isinstance(side[0], float) else side[:3]
