"""The eight kinds of edit of a strategy's trees."""

from collections.abc import Callable, Iterator
from random import Random
from typing import Any, NamedTuple

from elmjax.tasks.trading import gptl, random_strategies
from elmjax.tasks.trading.gptl import Boolean, Comparison, Logic, Series, Strategy
from elmjax.tasks.trading.random_strategies import OSCILLATORS, SMOOTHERS

MAX_COMPARISONS = 3  # No edit makes a signal grow past this many.
MAX_ATTEMPTS = 100
Path = tuple[int, ...]


class Context(NamedTuple):
    rng: Random
    donor: Strategy  # For crossover.
    volume: bool  # Whether the bars have a volume.


def edit(strategy: Strategy, context: Context, kind: str | None = None) -> tuple[str, Strategy]:
    """Make one random edit. Returns its kind and the child, which is the parent if none applies."""
    rng = context.rng
    for _ in range(MAX_ATTEMPTS):
        chosen = kind or rng.choices(list(KINDS), [weight for weight, _ in KINDS.values()])[0]
        at = rng.randrange(len(strategy))
        places = list(_nodes_with_paths(strategy[at]))
        path, node = places[0] if chosen == "signal" else rng.choice(places)
        if (new := KINDS[chosen][1](node, context)) is None or new == node:
            continue
        child = (*strategy[:at], _replaced(strategy[at], path, new), *strategy[at + 1 :])
        if _fits(child, at, strategy[at]):
            return chosen, child
    return chosen, strategy


def _parameter(node: Boolean, context: Context) -> Boolean | None:
    if not isinstance(node, Comparison):
        return None
    side = context.rng.choice(("left", "right"))
    value, other = node[1:] if side == "left" else node[:0:-1]
    if isinstance(value, Series):
        period = random_strategies.round_period(value.period * 2 ** context.rng.uniform(-1, 1))
        period = min(period, max(value.period, random_strategies.PERIODS[1]))
        changed: Any = value._replace(period=period) if value.indicator else value
    else:
        scale = OSCILLATORS.get(getattr(other, "indicator", ""))
        step = scale[1] if scale else abs(value) / 10 or 1.0
        changed = float(f"{value + step * context.rng.choice((-2, -1, 1, 2)):.6g}")
    return node._replace(**{side: changed})


def _indicator(node: Boolean, context: Context) -> Boolean | None:
    """Swap in an indicator or field in the same units, or an oscillator with its own threshold."""
    if not isinstance(node, Comparison):
        return None
    rng = context.rng
    if not isinstance(series := getattr(node, side := rng.choice(("left", "right"))), Series):
        return None
    if series.field != "volume" and rng.random() < 0.3:
        series = series._replace(field=rng.choice(random_strategies.PRICES))
    elif series.indicator in ("", *SMOOTHERS):
        name = rng.choice(("", *SMOOTHERS))
        period = (series.period or random_strategies.random_period(rng)) if name else 0
        series = Series(series.field, name, period)
    elif series.indicator in OSCILLATORS and isinstance(node.right, float):
        middle, step, _ = OSCILLATORS[series.indicator]
        steps = round(max(-20, min((node.right - middle) / step, 20)))
        middle, step, _ = OSCILLATORS[name := rng.choice(list(OSCILLATORS))]
        node = node._replace(right=float(middle + step * steps))
        series = series._replace(indicator=name)
    return node._replace(left=series) if side == "left" else node._replace(right=series)


def _comparator(node: Boolean, context: Context) -> Boolean | None:
    if not isinstance(node, Comparison):
        return None
    return node._replace(comparator=context.rng.choices(gptl.COMPARATORS, (4, 4, 1, 1))[0])


def _logic(node: Boolean, context: Context) -> Boolean | None:
    if isinstance(node, Comparison):
        return Logic("~", (node,)) if context.rng.random() < 0.2 else None
    if node.operator == "~":
        return node.operands[0]
    return node._replace(operator="&" if node.operator == "|" else "|")


def _clause(node: Boolean, context: Context) -> Boolean:
    rng = context.rng
    if isinstance(node, Logic) and node.operator != "~":
        return rng.choice(node.operands)
    operator = rng.choice("&&|")
    return Logic(operator, (node, random_strategies.random_comparison(rng, context.volume)))


def _subtree(node: Boolean, context: Context) -> Boolean:
    return random_strategies.random_boolean(context.rng, context.volume, logic=0.15)


def _crossover(node: Boolean, context: Context) -> Boolean:
    return context.rng.choice([*gptl.nodes(context.rng.choice(context.donor))])


def _signal(node: Boolean, context: Context) -> Boolean:
    return random_strategies.random_boolean(context.rng, context.volume)


# Each kind with its weight. An edit that does not apply to the chosen node is drawn again.
KINDS: dict[str, tuple[float, Callable[[Boolean, Context], Boolean | None]]] = {
    "parameter": (5, _parameter),
    "indicator": (2.5, _indicator),
    "comparator": (2, _comparator),
    "logic": (2, _logic),
    "clause": (1, _clause),
    "subtree": (1, _subtree),
    "crossover": (1, _crossover),
    "signal": (1, _signal),
}


def _nodes_with_paths(node: Boolean, path: Path = ()) -> Iterator[tuple[Path, Boolean]]:
    yield path, node
    for index, operand in enumerate(node.operands if isinstance(node, Logic) else ()):
        yield from _nodes_with_paths(operand, (*path, index))


def _replaced(node: Boolean, path: Path, new: Boolean) -> Boolean:
    if not path:
        return new
    assert isinstance(node, Logic)
    operands = list(node.operands)
    operands[path[0]] = _replaced(operands[path[0]], path[1:], new)
    return Logic(node.operator, tuple(operands))


def _fits(child: Strategy, at: int, before: Boolean) -> bool:
    def comparisons(signal: Boolean) -> int:
        return sum(isinstance(node, Comparison) for node in gptl.nodes(signal))

    return (
        comparisons(child[at]) <= max(MAX_COMPARISONS, comparisons(before))
        and gptl.depth(child[at]) <= max(MAX_COMPARISONS, gptl.depth(before))
        and sum(1 for signal in child for _ in gptl.nodes(signal)) <= gptl.MAX_NODES
    )
