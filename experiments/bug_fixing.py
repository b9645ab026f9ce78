"""How often does one mutation fix a function, by its number of bugs? (Figures 1, 2, 20 and 21.)

    python -m experiments.bug_fixing                  # about half an hour on two cores
    python -m experiments.bug_fixing --preset paper   # the paper's trials, for an accelerator

Each cell is one batch of a run, all children of the buggy seed. Finished cells are kept.
"""

import json
from random import Random
from typing import Literal

import numpy as np
import tyro
from matplotlib.figure import Figure
from scipy.stats import binomtest

from experiments import node_mutation
from experiments.common import DOCS, RESULTS, evolved, remembered, save

GP_TRIALS = 100_000
SMOL = "HuggingFaceTB/SmolLM2-135M"
CARPER = "CarperAI/diff-codegen-350m-v2"
SHORT = {"max_new_tokens": 96, "temperature": 0.8}
PRESETS = {
    "cpu": {
        "diff, guided": (512, {"mutator": "diff", "model": SMOL, "diff": SHORT}),
        "diff, free": (128, {"mutator": "diff", "model": SMOL, "diff": SHORT | {"mode": "free"}}),
        "rewrite": (256, {"mutator": "rewrite", "model": SMOL, "prompt": SHORT}),
    },
    "paper": {
        "diff, free": (GP_TRIALS, {"mutator": "diff", "model": CARPER, "diff": {"mode": "free"}}),
        "rewrite": (GP_TRIALS, {"mutator": "rewrite", "model": "Qwen/Qwen2.5-Coder-7B-Instruct"}),
    },
}
# Per cent, read off the paper's plots.
PAPER = {
    "parity": {"GP": [0.43, 0.065, 0.015, 0.004, 0], "300M diff model": [8.7, 15, 12, 28, 0.7]},
    "quadratic": {"GP": [0.87, 0.05], "300M diff model": [8, 11]},
}


def share(fixed, trials):
    interval = binomtest(fixed, trials).proportion_ci(method="wilson")
    percents = {
        "percent": 100 * fixed / trials,
        "low": 100 * interval.low,
        "high": 100 * interval.high,
    }
    return {"fixed": fixed, "trials": trials, **percents}


def by_gp(task):
    rng = Random(0)
    rate = node_mutation.tuned_rate(task, GP_TRIALS, rng)  # The counts below are of fresh trials.
    bugs = range(1, len(PAPER[task]["GP"]) + 1)
    return rate, [
        share(node_mutation.fixes(task, n, rate, GP_TRIALS, rng), GP_TRIALS) for n in bugs
    ]


def by_model(name, task, bugs, trials, settings):
    batch, children = min(trials, 50_000), []
    for seed in range(trials // batch):
        size = {"evaluations": batch, "batch": batch, "seed": seed}
        children += evolved(f"{name}-{seed}", task=task, start=f"bugs-{bugs}", **size, **settings)[
            1:
        ]
    return share(sum(child.outcome.fitness == 1 for child in children), trials)


def plot(results, path):
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, (task, arms) in zip(
        figure.subplots(1, 2, width_ratios=[2, 1]), results.items(), strict=True
    ):
        bugs = np.arange(len(arms["GP"])) + 1
        for number, (name, cells) in enumerate(arms.items()):
            low, mean, high = np.array([[c["low"], c["percent"], c["high"]] for c in cells]).T
            errors = np.abs([mean - low, high - mean])
            axes.errorbar(bugs + 0.05 * (number - 1.5), mean, errors, marker="o", label=name)
        for (name, percents), colour in zip(PAPER[task].items(), ("C0", "grey"), strict=True):
            axes.plot(bugs, percents, ":x", color=colour, label=f"paper: {name}")
        axes.set_yscale("symlog", linthresh=0.001, linscale=0.4)
        axes.set(title=task, xlabel="bugs", xticks=bugs, ylim=(-0.0003, 100), ylabel="fixed")
        axes.yaxis.set_major_formatter("{x:g}%")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def main(preset: Literal["cpu", "paper"] = "cpu", models: bool = True):
    """With --no-models, their published cells are kept, and only GP is run."""
    results, rates = {}, {}
    saved = {} if models else json.loads((RESULTS / f"bug_fixing_{preset}.json").read_text())
    for task in PAPER:
        rates[task], cells = remembered(f"bugs-{preset}/{task}-gp", lambda task=task: by_gp(task))
        results[task] = saved.get(task, {}) | {"GP": cells}
        for arm, (trials, settings) in PRESETS[preset].items() if models else ():
            stem = f"bugs-{preset}/{task}-{arm.replace(', ', '-')}"
            results[task][arm] = [
                by_model(f"{stem}-{bugs}", task, bugs, trials, settings)
                for bugs in range(1, len(cells) + 1)
            ]
    save(f"bug_fixing_{preset}", {**saved, "gp_rates": rates, **results, "paper_percent": PAPER})
    plot(results, DOCS / f"bug-fixing-{preset}.png")


if __name__ == "__main__":
    tyro.cli(main)
