"""Random strategies and their parts.

Both sides of a comparison are in the same units, although the grammar does not demand that.
"""

from random import Random

from elmjax.tasks.trading.gptl import SIGNALS, Boolean, Comparison, Logic, Series, Strategy

PERIODS = (2, 200)
PRICES = ("close", "close", "close", "open", "high", "low")
SMOOTHERS = ("sma", "ema", "highest", "lowest")  # In the units of their field.
# The middle of each one's thresholds, their step, and how many steps they go to either side.
OSCILLATORS = {"rsi": (50, 5, 6), "roc": (0, 1, 6), "zscore": (0, 0.5, 4)}


def random_strategy(rng: Random, volume: bool) -> Strategy:
    return tuple(random_boolean(rng, volume) for _ in SIGNALS)


def random_boolean(rng: Random, volume: bool, logic: float = 0.4) -> Boolean:
    if rng.random() >= logic:
        return random_comparison(rng, volume)
    (operator,) = rng.choices("&|~", (5, 3, 1))
    operands = [random_boolean(rng, volume, logic / 5) for _ in range(1 + (operator != "~"))]
    return Logic(operator, tuple(operands))


def random_comparison(rng: Random, volume: bool) -> Comparison:
    (comparator,), kind = rng.choices((">", "<", ">=", "<="), (4, 4, 1, 1)), rng.random()
    field = rng.choice(PRICES)
    if kind < 0.45:
        name = rng.choice(list(OSCILLATORS))
        middle, step, steps = OSCILLATORS[name]
        threshold = float(middle + step * rng.randint(-steps, steps))
        return Comparison(comparator, Series(field, name, random_period(rng)), threshold)
    if kind < 0.52:
        return Comparison(comparator, *(Series(field, "stdev", random_period(rng)) for _ in "ab"))
    fields = ("volume",) * 2 if volume and kind < 0.58 else (field, rng.choice(PRICES))
    left, right = (
        Series(each, rng.choices(SMOOTHERS, (3, 3, 1, 1))[0], random_period(rng)) for each in fields
    )
    return Comparison(comparator, Series(fields[0]) if rng.random() < 0.5 else left, right)


def random_period(rng: Random) -> int:
    low, high = PERIODS
    return round_period(low * (high / low) ** rng.random())


def round_period(period: float) -> int:
    """Round to a period that a person might choose."""
    step = 1 if period < 20 else 5 if period < 100 else 10
    return max(step * round(period / step), PERIODS[0])
