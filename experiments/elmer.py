"""Can a model be asked how far to move behaviour, and does that help a search? (Siper et al. 2026.)

    python -m experiments.elmer models        # three trainings
    python -m experiments.elmer calibration   # and the analyses of edits
    python -m experiments.elmer searches
    python -m experiments.elmer models --preset paper   # and so on; for an accelerator

Finished trainings and searches are kept. The models learn from the S&P 500's training period.
"""

import json
from collections import Counter
from itertools import product
from random import Random
from typing import Literal

import numpy as np
import tyro
from matplotlib.figure import Figure
from scipy.stats import spearmanr
from scipy.stats import t as student

import elmjax
from elmjax.methods import config, tasks
from elmjax.methods.elmer import lessons, probes
from elmjax.methods.elmer.operator import make_elmer
from elmjax.methods.elmer.settings import ElmerTraining
from elmjax.mutate.elmer_prompts import STRENGTHS
from elmjax.mutate.local import LocalWriter
from elmjax.store.folder import CHAINS, read_lines
from elmjax.train.chains import Chain
from elmjax.train.displacement import displacement
from experiments.common import DOCS, RUNS, evolved, remembered, save, trained
from experiments.strategy_distance import KINDS, kind_of_edit, syntax_distance

TRAININGS = {
    "grounded": {},
    "ungrounded": {"grounded": False, "odpo": {"parents": 0}},
    "code": {"output": "code"},
}
# Each one's folder within the trainings', and how it is asked.
ARMS = {
    "untrained": ("grounded/start", {"prompts": "trained", "max_new_tokens": 128}),
    "SFT, no strength": ("ungrounded", {"strengths": [0, 0, 0]}),
    "prompt only": ("ungrounded", {}),
    "grounded SFT": ("grounded/sft", {}),
    "oDPO": ("grounded", {}),
    "code-output oDPO": ("code", {}),
    "AST": (None, {}),
}
POPULATIONS, MARKETS = ("map-elites", "es-comma", "es-plus"), ("sp500", "nasdaq")
SIZES = {"cpu": {"seeds": 3, "evaluations": 480}, "paper": {"seeds": 6, "evaluations": 1000}}
BANDS = (0.005, 0.05, 0.2, 0.5, 1.0)  # Of displacement, within which operators are matched.


def training(preset, name):
    def train(_, **settings):
        return elmjax.train_elmer(preset, **settings)

    return trained(f"elmer-{preset}/{name}", None, train, **TRAININGS[name])


def settings_of(preset):
    stored = json.loads((training(preset, "grounded") / "training.json").read_text())["settings"]
    return config.merge_into(ElmerTraining(), stored)


def model_of(preset, arm):
    """The model and the `elmer` settings. A pretrained one, untuned, needs instructions."""
    folder, asking = ARMS[arm]
    if arm == "untrained" and (pretrained := settings_of(preset).model):
        return pretrained, {}
    return str(RUNS / f"elmer-{preset}" / folder), asking


def children_by(preset, arm):
    """Of the held-out parents: three each."""
    settings = settings_of(preset)
    task = tasks.trading_task(settings.trading, settings.data)
    chains = read_lines(training(preset, "grounded") / CHAINS, Chain)
    parents = lessons.hold_out(chains, settings.held_out)[1]
    parents = Random(0).sample(parents, min(len(parents), 64 if arm == "untrained" else 1000))
    if arm == "AST":
        found = list(by_edits(task, parents))
    else:
        model, asking = model_of(preset, arm)
        writer = LocalWriter(elmjax.load_model(model, dtype=settings.dtype))
        elmer = make_elmer(task, writer, config.merge_into(settings.elmer, asking))
        known = [(parent, task.describe(parent.program)) for parent in parents]
        strengths = STRENGTHS if any(elmer.settings.strengths) else [""] * 3
        found = probes.trials(elmer, task, known, strengths, seed=2)
    return [
        [*trial, parents[trial.parent].program, parents[trial.parent].fitness] for trial in found
    ]


def by_edits(task, parents):
    rng = Random(0)
    for at, parent in enumerate(parents):
        programs = [task.edit(parent.program, rng.choice(parents).program, rng)[1] for _ in "abc"]
        before, *after = task.observe([parent.program, *programs])
        for program, seen in zip(programs, after, strict=True):
            yield probes.Trial(
                at, "", "", program, False, displacement(before.trace, seen.trace), seen.fitness
            )


def analyse(rows):
    """An arm with no strengths has them dealt in turn, so its correlation is that of chance."""
    trials = [probes.Trial(*row[:-2]) for row in rows]
    trials = [t._replace(strength=t.strength or STRENGTHS[n % 3]) for n, t in enumerate(trials)]
    result = probes.calibration(trials)
    ran = [
        (t, *row[-2:]) for t, row in zip(trials, rows, strict=True) if t.displacement is not None
    ]
    if len(ran) < 30:
        return result, {}
    moved, asked, parent = np.array(
        [(t.displacement, STRENGTHS.index(t.strength), t.parent) for t, _, _ in ran]
    ).T
    rng, groups = np.random.default_rng(0), [np.flatnonzero(parent == p) for p in np.unique(parent)]
    draws = (
        np.concatenate([groups[g] for g in rng.integers(len(groups), size=len(groups))])
        for _ in range(400)
    )
    result["spearman_95"] = np.percentile(
        [spearmanr(asked[d], moved[d])[0] for d in draws], [2.5, 97.5]
    )
    syntax = [syntax_distance(program, t.program) for t, program, _ in ran]
    result["syntax_against_displacement"] = spearmanr(syntax, moved)[0]
    kinds = Counter((t.strength, kind_of_edit(program, t.program)) for t, program, _ in ran)
    result["kinds"] = {
        s: {k: kinds[s, k] / (asked == n).sum() for k in KINDS} for n, s in enumerate(STRENGTHS)
    }
    change = np.array([t.fitness - fitness for t, _, fitness in ran])
    bands = np.digitize(moved, BANDS, right=True)
    result["matched"] = {
        f"{BANDS[n - 1]} to {BANDS[n]}": {
            "children": int((bands == n).sum()),
            "sharpe_change": interval(change[bands == n]),
            "share_that_loses_0.25": (change[bands == n] < -0.25).mean(),
        }
        for n in range(1, len(BANDS))
    }
    return result, {s: moved[asked == n] for n, s in enumerate(STRENGTHS)}


def interval(values):
    """The mean, and Student's 95% interval."""
    half = student.ppf(0.975, len(values) - 1) * np.std(values, ddof=1) / np.sqrt(len(values))
    return (np.mean(values) + np.array([0, -half, half])).tolist()


def calibration(preset):
    results, moved = {}, {}
    for arm in ARMS:
        rows = remembered(
            f"elmer-{preset}/children/{arm}", lambda arm=arm: children_by(preset, arm)
        )
        results[arm], moved[arm] = analyse(rows)
    summaries = {
        n: json.loads((training(preset, n) / "summary.json").read_text()) for n in TRAININGS
    }
    save(f"elmer_calibration_{preset}", {**results, "trainings": summaries})
    shown = ["prompt only", "grounded SFT", "oDPO", "code-output oDPO"]
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    for axes, arm in zip(figure.subplots(1, 4, sharey=True), shown, strict=True):
        axes.violinplot(list(moved[arm].values()), showmedians=True, showextrema=False, widths=0.8)
        for edge in summaries["grounded"]["edges"][1:-1]:
            axes.axhline(edge, color="grey", linestyle=":", linewidth=1)
        axes.set(
            title=f"{arm}: {results[arm]['spearman']:.2f}", xticks=[1, 2, 3], xticklabels=STRENGTHS
        )
    figure.axes[0].set(ylabel="displacement", ylim=(0, 1))
    figure.savefig(DOCS / f"elmer-{preset}.png", dpi=110)


def search(preset, arm, population, market, seed):
    model, asking = model_of(preset, arm) if arm != "AST" else (None, {})
    run = evolved(
        f"elmer-{preset}/searches/{arm}/{population}-{market}-{seed}",
        method="elmer",
        population=population,
        trading={"market": market},
        evaluations=SIZES[preset]["evaluations"],
        seed=seed,
        progress=False,
        **({"model": model, "elmer": asking} if model else {"mutator": "ast"}),
    )
    best, summary = np.maximum.accumulate([c.merit[0] for c in run]), run.summary
    return {
        "area": best[1:].mean(),
        "validation": best[-1],
        "test": summary["test_fitness"],
        "runnable_share": summary["runnable_share"],
        "validation_buy_and_hold": run.best.outcome.descriptors["buy_and_hold"],
        "test_buy_and_hold": summary["test_buy_and_hold"],
    }


def searches(preset):
    cells = list(product(POPULATIONS, MARKETS, range(SIZES[preset]["seeds"])))
    rows = {arm: [search(preset, arm, *cell) for cell in cells] for arm in ARMS}
    results = {}
    for arm in ARMS:
        own, ast = (
            {n: np.array([r[n] for r in rows[a]]) for n in rows[a][0]} for a in (arm, "AST")
        )
        results[arm] = {name: interval(values) for name, values in own.items()}
        results[arm] |= {f"{n}_over_ast": interval(own[n] - ast[n]) for n in ("area", "test")}
        results[arm]["area_under_odpo"] = interval([r["area"] for r in rows["oDPO"]] - own["area"])
        results[arm]["best_test"] = own["test"].max()
        results[arm]["area_by_population"] = dict(
            zip(POPULATIONS, own["area"].reshape(3, -1).mean(axis=1), strict=True)
        )
    save(f"elmer_searches_{preset}", {"searches_an_arm": len(cells), **SIZES[preset], **results})


def main(
    part: tyro.conf.Positional[Literal["models", "calibration", "searches"]],
    preset: Literal["cpu", "paper"] = "cpu",
):
    for name in TRAININGS:
        training(preset, name)
    if part != "models":
        {"calibration": calibration, "searches": searches}[part](preset)


if __name__ == "__main__":
    tyro.cli(main)
