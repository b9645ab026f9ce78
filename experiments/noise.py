"""Is the score that a run reports for its champion true, when the evaluator is noisy?

    python -m experiments.noise   # about 6 minutes

A cubic is fitted to 8 points of a known curve, which the evaluator draws afresh with noise. The
expected score of any program follows in closed form, and is the truth.
"""

import random
import shutil
import tempfile
import types

import numpy as np
import tyro

import elmjax
from experiments.common import interval, save

X, NOISE = np.linspace(-1, 1, 8), 1.0
CURVE = np.sin(2 * X)
START = "def f(x):\n    return 0.3 + 0.5 * x + 0.3 * x * x + 0.2 * x * x * x\n"
ARMS = {
    "one seed": {"seed": 0, "rescores": 0},
    "own seeds": {"rescores": 0},
    "default": {},
    "8 repeats": {"repeats": 8},
}


def evaluate(program):
    seen = CURVE + [random.gauss(0, NOISE) for _ in X]
    return -np.mean((program.f(X) - seen) ** 2)


def truth(text):
    """The search has changed only its numbers, so it is safe to run."""
    exec(text, vars(program := types.ModuleType("program")))
    return -np.mean((program.f(X) - CURVE) ** 2) - NOISE**2


def measure(own, seed, evaluations):
    run = elmjax.evolve(
        task=elmjax.Problem(START, evaluate),
        mutator="constants",
        population="ga",
        ga={"size": 8},
        batch=16,
        constants={"trials": 4},
        evaluations=evaluations,
        own={"per_process": 16, **own},
        seed=seed,
        out=tempfile.mkdtemp(),
        progress=False,
    )
    summary, true = run.summary, truth(run.best.program)
    shutil.rmtree(run.folder)
    return {
        "true_gain": true - truth(START),
        "best_fitness_error": summary["best_fitness"] - true,
        "fresh_error": summary["fresh_fitness"] - true,
        "covered": summary["fresh_low"] <= true <= summary["fresh_high"],
        "seconds": sum(summary["seconds"].values()),
    }


def main(seeds: int = 20, evaluations: int = 256):
    """The rule for rescoring was chosen on the seeds from 100."""
    results = {}
    for name, own in ARMS.items():
        rows = [measure(own, seed, evaluations) for seed in range(seeds)]
        results[name] = {key: interval(row[key] for row in rows) for key in rows[0]}
        results[name]["covered"] = [int(row["covered"]) for row in rows]
    most = -(NOISE**2) - truth(START)
    save("noise", {"seeds": seeds, "evaluations": evaluations, "greatest_gain": most, **results})


if __name__ == "__main__":
    tyro.cli(main)
