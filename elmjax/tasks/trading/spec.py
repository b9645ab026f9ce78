"""The trading task, as a run sees it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from elmjax.config import Layer
from elmjax.core import Candidate, UsageError
from elmjax.tasks.spec import TaskContext, TaskSpec
from elmjax.tasks.trading.settings import BOUNDS, BRIEF, SEEDS, TradingSettings

if TYPE_CHECKING:
    from elmjax.tasks.trading.task import Trading


def trading_task(settings: TradingSettings, data: str | None) -> "Trading":
    from elmjax.tasks.trading.markets import load
    from elmjax.tasks.trading.task import Trading
    from physics.cache import enable_compilation_cache

    bars = load(settings, data)
    enable_compilation_cache()
    return Trading(bars, settings)


def _final_test(
    context: TaskContext[TradingSettings], program: str, checksum: str | None
) -> dict[str, float]:
    from elmjax.tasks.trading.markets import load
    from elmjax.tasks.trading.task import backtest_held_out

    if not context.settings.final_test:
        return {}
    if (bars := load(context.settings, context.data)).checksum != checksum:
        raise UsageError("the bars changed during the run; put them back, and resume to test it")
    statistics = backtest_held_out(program, bars, context.settings)
    return {"fitness": statistics.pop("sharpe"), **statistics}


def _describe(settings: Layer, summary: Mapping[str, Any], best: Candidate) -> list[str]:
    bars = settings["data"] or settings["trading"]["market"] or "synthetic"
    lines = [f"Those are Sharpe ratios in validation ({bars})"]
    holding = best.outcome.descriptors.get("buy_and_hold")
    lines[0] += "." if holding is None else f"; buy-and-hold's is {holding:.3g}."
    if "tested_id" in summary:
        is_best = summary["tested_id"] == best.id
        whose = "The best" if is_best else "A run is tested once. An earlier best"
        own, holding = summary["test_fitness"], summary["test_buy_and_hold"]
        lines.append(f"{whose} has {own:.3g} in the test period, and buy-and-hold {holding:.3g}.")
    return lines


SPEC = TaskSpec[TradingSettings](
    BRIEF,
    SEEDS,
    BOUNDS,
    lambda context: trading_task(context.settings, context.data),
    "trading",
    method="elmer",
    defaults={"map": {"floor": -5, "bins": 8}},
    reads_data=True,
    trees=True,
    traced=True,
    final_test=_final_test,
    describe=_describe,
)
