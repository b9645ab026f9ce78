"""How many strategies a second are parsed and scored, and how does that grow with the bars?

    python -m experiments.backtests   # about two minutes, on an idle machine

Each length has a process of its own. Every strategy is new and random, and the caches of indicators
start empty; only the first call, which compiles, is left out.
"""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from random import Random

import elmjax
from experiments.common import save, spread

BARS, STRATEGIES, SEEDS = (5000, 25_000, 100_000), 4096, range(3)


def measure(bars):
    rates = []
    for seed in SEEDS:
        with elmjax.make_task("trading", trading={"bars": bars, "data_seed": seed}) as task:
            task([task.program])
            rng = Random(seed)
            programs = [task.random_program(rng) for _ in range(STRATEGIES)]
            started = time.perf_counter()
            assert all(outcome.status == "ok" for outcome in task.score(task.build(programs)))
            rates.append(STRATEGIES / (time.perf_counter() - started))
    return {
        "strategies_a_second": spread(rates),
        "nanoseconds_a_bar": spread(1e9 / rate / bars for rate in rates),
        "peak_memory_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def main():
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        save("backtests", dict(zip(map(str, BARS), pool.map(measure, BARS), strict=True)))


if __name__ == "__main__":
    main()
