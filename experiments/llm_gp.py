"""What does a model as an operator cost, and gain? (Hemberg et al. 2024, the five variants.)

    python -m experiments.llm_gp     # about an hour on two cores; finished runs are kept
    python -m experiments.llm_gp --model NAME --server URL --price 0.15 0.6

The problem is x0^2 + x1^2, with 30 generations of 10. Unconstrained replies tend to run to their
limit, so those runs have 5 generations, and only their error rates are compared.
"""

import sqlite3
from collections import Counter
from contextlib import closing
from statistics import fmean

import tyro
from matplotlib.figure import Figure

from experiments.common import DOCS, evolved, save, spread

NAMES = {
    "random": "Random",
    "tutorial": "Tutorial GP",
    "llm": "LLM",
    "mu-xo": "LLM_GP_Mu_XO",
    "full": "LLM_GP",
}
CLASSIC = ("random", "tutorial")
# With examples a small model mostly copies them, and its first generation would be Random's.
FROM_NOTHING = (
    "Write a random mathematical expression.\n"
    "Use only brackets and these primitives: $primitives\n"
    "Reply with JSON alone, in this format: $format"
)
ASKING = {"prompts": {"initialisation": FROM_NOTHING}, "max_new_tokens": 128}


def run_of(variant, seed, model, constrained=True):
    gp = {"variant": variant}
    if variant not in CLASSIC:
        gp |= ASKING | {"constrained": constrained}
    name = f"llm-gp/{model['model'].replace('/', '-')}" if variant not in CLASSIC else "llm-gp"
    return evolved(
        f"{name}/{variant}{'' if constrained else '-free'}-{seed}",
        method="llm-gp",
        gp=gp,
        regression={"data_seed": seed},
        batch=10,
        evaluations=300 if constrained else 50,
        seed=seed,
        progress=False,
        **({} if variant in CLASSIC else model),
    )


def figures(run, price):
    """The result is the model's choice where it names one, and else the fittest."""
    summary = run.summary
    whose = "named_" if "named_id" in summary else ""
    result = run[summary["named_id"]] if whose else run.best
    read, written = (summary.get(f"{kind}_tokens", 0) for kind in ("prompt", "completion"))
    naming = summary.get("calls", {}).get("best", {}).get("seconds", 0)
    return {
        "held_out_error": -summary[f"{whose}held_out_fitness"],
        "held_out_error_of_fittest": -summary["held_out_fitness"],
        "held_out_error_of_zero": -summary["seed_held_out_fitness"],
        "size": result.outcome.descriptors["size"],
        "mean_size": fmean(c.outcome.descriptors["size"] for c in run[1:]),
        "seconds": sum(summary["seconds"].values()) - summary["seconds"]["load"] + naming,
        "prompt_tokens": read,
        "completion_tokens": written,
        "cost": (read * price[0] + written * price[1]) / 1e6,
    }


def errors(runs):
    counts = Counter()
    for run in runs:
        for operator, row in run.summary.get("calls", {}).items():
            counts.update({(operator, name): row[name] for name in ("calls", "errors")})
            counts.update({("all", name): row[name] for name in ("calls", "errors")})
    return {o: [counts[o, "errors"], counts[o, "calls"]] for o, _ in counts}


def reasons(runs):
    counts = Counter()
    kinds = (
        "cut short",
        "no JSON",
        "primitives",
        "not one expression",
        "does not hold",
        "no number",
    )
    for run in runs:
        with closing(sqlite3.connect(run.folder / "run.sqlite")) as database:
            for (error,) in database.execute("SELECT error FROM calls WHERE error != ''"):
                counts[next((kind for kind in kinds if kind in error), "other")] += 1
    return dict(counts.most_common())


def plot(rows, path):
    figure = Figure(figsize=(9, 2.6), layout="constrained")
    titles = {
        "held_out_error": "held-out error",
        "size": "nodes in the result",
        "seconds": "seconds",
    }
    for axes, (name, title) in zip(figure.subplots(1, 3, sharey=True), titles.items(), strict=True):
        for place, own in enumerate(rows.values()):
            axes.plot([row[name] for row in own], [place] * len(own), "o", alpha=0.45)
        axes.set(title=title, yticks=range(len(rows)), yticklabels=[NAMES[v] for v in rows])
        axes.set(xscale="log" if name == "seconds" else "linear", ylim=(len(rows) - 0.5, -0.5))
    figure.savefig(path, dpi=110)


def main(
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    server: str | None = None,
    seeds: int = 3,
    price: tuple[float, float] = (1.5, 2.0),
):
    """`price` is for a million tokens read, and for a million written."""
    asked, results, rows = {"model": model, "server": server}, {}, {}
    for variant in NAMES:
        runs = [run_of(variant, s, asked) for s in range(30 if variant in CLASSIC else seeds)]
        own = rows[variant] = [figures(run, price) for run in runs]
        results[variant] = {name: spread(row[name] for row in own) for name in own[0]}
        results[variant] |= {"seeds": len(runs), "errors_and_calls": errors(runs)}
        results[variant]["exact"] = sum(row["held_out_error"] == 0 for row in own)
    if not server:
        runs = [run_of("full", seed, asked, constrained=False) for seed in range(seeds)]
        results["full, unconstrained"] = {
            "errors_and_calls": errors(runs),
            "reasons": reasons(runs),
        }
    save("llm_gp", {"model": model, "price": price, **results})
    plot(rows, DOCS / "llm-gp.png")


if __name__ == "__main__":
    tyro.cli(main)
