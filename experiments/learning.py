"""Does a model that learns inside a run, by GRPO, beat the same model frozen?

    python -m experiments.learning bin-packing     # about 20 minutes of one core
    python -m experiments.learning flatpack        # about as long

Both have the search of `experiments.evotune compare`, and a model of `experiments.heuristic_model`.
The settings were chosen on seeds 100 to 102, and these are seeds 0 to 9. Finished runs are kept.
"""

from typing import Literal

import numpy as np
import tyro

from experiments.common import evolved, interval, save
from experiments.evotune import SMALL, figures
from experiments.heuristic_model import GRAMMARS, small_model

# Half of the usual instances, for ten seeds in the time of five.
TASKS = {
    "bin-packing": {"bin_packing": {"instances": 10}},
    "flatpack": {"flatpack": {"sides": [9, 11]}, "prompt": {"max_new_tokens": 128, "feedback": 0}},
}
ARMS = {
    "frozen": {"method": "funsearch", "retrain_every": 0},
    "grpo": {"retrain_loss": "grpo", "train": {"learning_rate": 4e-3, "epochs": 2}},
}


def run_of(task, arm, seed, **changes):
    own = {"task": task, "model": small_model(task), "start": GRAMMARS[task].start, "seed": seed}
    settings = SMALL | TASKS[task] | ARMS[arm] | own | changes
    return evolved(f"learning/{task}-{arm}-{seed}", progress=False, **settings)


def main(task: Literal["bin-packing", "flatpack"], /, seeds: int = 10):
    runs = [{arm: run_of(task, arm, seed) for arm in ARMS} for seed in range(seeds)]
    rows = [{arm: figures(run) for arm, run in own.items()} for own in runs]
    results = {"seed_gap": -runs[0]["frozen"].summary["seed_fitness"]}
    for name in rows[0]["frozen"]:
        frozen, tuned = (np.array([row[arm][name] for row in rows]) for arm in ARMS)
        results[name] = {"frozen": interval(frozen), "grpo": interval(tuned)}
        results[name] |= {"change": interval(tuned - frozen), "lower_in": (tuned < frozen).sum()}
    save(f"learning-{task}", results)


if __name__ == "__main__":
    tyro.cli(main)
