"""The standard description of a strategy. `both` and `either` do the work of brackets."""

from elmjax.tasks.numerals import numeral
from elmjax.tasks.trading.gptl import Boolean, Comparison, Numeric, Series, Strategy

ACTIONS = ("Go long", "Go short", "Exit a long", "Exit a short")
COMPARATORS = {">": "is above", "<": "is below", ">=": "is at least", "<=": "is at most"}
LOGIC = {"&": "both {} and {}", "|": "either {} or {}", "~": "it is false that {}"}
INDICATORS = {
    "sma": "average",
    "ema": "exponential average",
    "highest": "maximum",
    "lowest": "minimum",
    "stdev": "deviation",
    "rsi": "RSI",
    "roc": "rate of change",
    "zscore": "z-score",
}
# For a new tokenizer: a token for each part of a tree, in a description and in a program alike.
# A small model loses its place among tokens such as `, ` that say nothing.
TOKEN_PATTERN = "|".join(
    [
        r"the \d+-bar |(?<=-bar )[\w -]+? of \w+|both |either |it is false that ",
        r"\w+\(\w+, |(?<=[a-z], )\d+\)|~\(|[()]",
        r"-?\d+(?:\.\d+)?|\b(?:open|high|low|close|volume)\b|\.?\n",
    ]
)


def describe(strategy: Strategy) -> str:
    return "".join(f"{a} when {_boolean(s)}.\n" for a, s in zip(ACTIONS, strategy, strict=True))


def _boolean(node: Boolean) -> str:
    if isinstance(node, Comparison):
        return f"{_numeric(node.left)} {COMPARATORS[node.comparator]} {_numeric(node.right)}"
    return LOGIC[node.operator].format(*map(_boolean, node.operands))


def _numeric(value: Numeric) -> str:
    if not isinstance(value, Series):
        return numeral(value)
    if not value.indicator:
        return value.field
    return f"the {value.period}-bar {INDICATORS[value.indicator]} of {value.field}"
