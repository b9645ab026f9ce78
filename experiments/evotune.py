"""Does training the model help the search? (EvoTune, on online bin packing.)

    python -m experiments.evotune compare --seeds 5        # about 25 minutes on one core
    python -m experiments.evotune compare --preset paper   # for accelerators
    python -m experiments.evotune pretrained               # 17 minutes a seed; SmolLM2-135M
    python -m experiments.evotune scoring                  # on an idle machine

`compare` runs the model frozen, with forward-KL DPO and with ordinary DPO. On a CPU the model is
that of `experiments.heuristic_model`. Finished runs are kept.
"""

import time
from statistics import fmean
from typing import Literal

import numpy as np
import tyro
from matplotlib.figure import Figure

import elmjax
from experiments.common import DOCS, evolved, save, spread
from experiments.heuristic_model import small_model

ARMS = {
    "frozen": {"method": "funsearch", "retrain_every": 0},
    "forward": {},
    "reverse": {"dpo": {"kl": "reverse"}},
}
SHORT = {"learning_rate": 1e-3, "epochs": 2}  # For an arm with many more pairs.
# In so short a run, the paper's threshold lets in winners that only equal best fit.
SMALL_ARMS = ARMS | {"forward-30th-percentile": {"dpo": {"percentile": 30}, "train": SHORT}}
SMALL = {
    "task": "bin-packing",
    "method": "evotune",
    "evaluations": 1024,
    "retrain_every": 128,
    "islands": {"horizon": 1536},
    "prompt": {"max_new_tokens": 64, "feedback": 0},
    "train": {"learning_rate": 1e-3, "epochs": 8},
    "dpo": {"percentile": 99},
    "sandbox": {"steps": 0},  # The model writes no loops.
}
TOP = 50


def gaps(children):
    """Of the distinct programs that ran, the best first."""
    ran = {c.program: c.outcome.fitness for c in children if c.outcome.fitness is not None}
    return sorted(-score for score in ran.values())


def figures(run):
    children, summary = list(run), run.summary
    distinct = sorted(set(gaps(children)))
    late = children[-len(children) // 4 :]
    return {
        "best_gap": -summary["best_fitness"],
        "best_on_perturbed": -summary["perturbed_fitness"],
        "best_on_test": -summary["test_fitness"],
        "top_50_gap": fmean(gaps(children)[:TOP]),
        "top_50_scores_gap": fmean(distinct[:TOP]),
        "distinct_scores": len(distinct),
        "distinct_programs": len(gaps(children)),
        "valid_share": summary["runnable_share"],
        "late_distinct_scores": len(set(gaps(late))),
        "seconds": sum(summary["seconds"].values()),
        "training_seconds": summary["seconds"].get("train", 0),
    }


def best_fit(run):
    return {split: -run.summary[f"seed{split}_fitness"] for split in ("", "_perturbed", "_test")}


def compare(preset, seeds):
    if preset == "cpu":
        usual, arms = SMALL | {"model": small_model()}, SMALL_ARMS
    else:
        usual, arms = {"preset": "evotune-paper", "dpo": {}}, ARMS
    runs = {arm: [] for arm in arms}
    for seed in range(seeds):
        for arm, changes in arms.items():
            settings = usual | changes | {"dpo": usual["dpo"] | changes.get("dpo", {})}
            runs[arm].append(evolved(f"evotune-{preset}/{arm}-{seed}", **settings, seed=seed))
    results = {}
    for arm, own in runs.items():
        rows = list(map(figures, own))
        results[arm] = {name: [row[name] for row in rows] for name in rows[0]}
    save(f"evotune_{preset}", {"best_fit": best_fit(runs["frozen"][0]), **results})
    plot(runs, DOCS / f"evotune-{preset}.png")


def plot(runs, path):
    measures = {
        f"Mean gap of the best {TOP} programs, %": lambda found: fmean(found[:TOP]),
        "Distinct scores": lambda found: len(set(found)),
    }
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for axes, (title, measure) in zip(figure.subplots(1, 2), measures.items(), strict=True):
        for arm, own in runs.items():
            steps = np.linspace(0, len(own[0]), 25).astype(int)[4:]
            curves = np.array([[measure(gaps(r[:n])) for n in steps] for r in map(list, own)])
            axes.plot(steps, curves.mean(axis=0), label=arm)
            axes.fill_between(steps, curves.min(axis=0), curves.max(axis=0), alpha=0.15)
        axes.set(title=title, xlabel="evaluations")
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=100)


def pretrained(seeds):
    """The champion is also scored on 200 test instances, since 20 leave much to luck."""
    rows = []
    for seed in range(seeds):
        run = evolved(f"evotune-pretrained/{seed}", preset="funsearch-cpu", seed=seed)
        limits = {"steps": 0, "seconds": 100, "output_mb": 256}  # A champion may print.
        many = {"bin_packing": {"instances": 200}, "sandbox": limits}
        programs = [run[0].program, run.best.program]
        before, after = elmjax.evaluate(programs, "bin-packing", split="test", **many)
        wider = {"best_fit_on_200": -before.fitness, "best_on_200": -after.fitness}
        rows.append(figures(run) | wider | {"program": run.best.program})
    save("evotune_pretrained", {"best_fit": best_fit(run), "runs": rows})


def scoring():
    """Seconds to run, check and score each task's seed, on one worker."""
    results = {}
    for name in ("bin-packing", "tsp", "flatpack"):
        seconds = []
        with elmjax.make_task(name, workers=1) as task:
            for _ in range(11):
                started = time.perf_counter()
                task.score(task.build([task.program]))
                seconds.append(time.perf_counter() - started)
        results[name] = {"first": seconds[0], "later": spread(seconds[1:])}
    save("evotune_scoring", results)


def main(
    part: Literal["compare", "pretrained", "scoring"],
    /,
    preset: Literal["cpu", "paper"] = "cpu",
    seeds: int = 3,
):
    if part == "compare":
        compare(preset, seeds)
    elif part == "pretrained":
        pretrained(seeds)
    else:
        scoring()


if __name__ == "__main__":
    tyro.cli(main)
