"""The measures of ELMER's analyses, on edits worked by hand."""

import pytest

from elmjax.tasks.trading.settings import SEEDS
from experiments.strategy_distance import kind_of_edit, syntax_distance

SEED, EXIT = SEEDS["averages"], "rsi(close, 14) < 40"
TOKENS = 15 + 24 + 10 + 10


@pytest.mark.parametrize(
    ("old", "new", "kind", "distance"),
    [
        ("100", "90", "parameter", 1 / TOKENS),
        ("ema(close, 100)", "sma(close, 90)", "indicator", 2 / TOKENS),
        ("< 40", "> 45", "comparator", 2 / TOKENS),
        ("&", "|", "logic", 1 / TOKENS),
        (EXIT, f"~({EXIT})", "logic", 3 / (TOKENS + 3)),
        (EXIT, f"{EXIT} & low > 1", "clause", 4 / (TOKENS + 4)),
        (EXIT, "roc(close, 14) > 40", "rewrite", 2 / TOKENS),
    ],
)
def test_kind_and_distance(old, new, kind, distance):
    child = SEED.replace(old, new)
    assert (kind_of_edit(SEED, child), syntax_distance(SEED, child)) == (kind, distance)
