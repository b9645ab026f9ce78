"""Does tuning a diff model on its accepted diffs improve search? (Figures 8 to 11, Appendix D.)

    python -m experiments.diff_tuning small        # a model from scratch; 45 minutes on two cores
    python -m experiments.diff_tuning pretrained   # SmolLM2-135M; 40 minutes
    python -m experiments.diff_tuning pretrained --preset paper     # for accelerators

The small model first learns every `ast` edit that ran, good or bad. That stands in for the paper's
pretraining on GitHub, and gives the "untuned" model. The tuned runs have other random seeds than
the runs that they learned from. Run it on an idle machine; it goes on from where it was stopped.
"""

import json
from dataclasses import dataclass
from typing import Literal

import numpy as np
import tyro
from matplotlib.figure import Figure

from elmjax import load_model
from elmjax.store.run import read_database
from elmjax.tasks.sodarace.settings import SEEDS
from experiments.common import DOCS, evolved, save, spread, trained

RANDOM_SEEDS = 3
SEARCH_PHASES = ("mutate", "build", "score", "store", "train")


@dataclass(frozen=True)
class Preset:
    starts: tuple[str, ...]
    search: dict  # Settings of every run.
    tuning: dict  # Settings of the tuning.
    model: str | None = None  # None for the small model.
    corpus: int = 0  # `ast` evaluations from each seed program, for the small model.
    scratch: dict | None = None
    free: int | None = None  # Evaluations in free mode, if fewer.
    online: int = 0  # Evaluations between rounds, in the runs that retrain as they go.


PAPER_SEARCH = {"evaluations": 1_024_000, "batch": 512, "siblings": 1, "dtype": "bfloat16"}
PRESETS = {
    ("small", "cpu"): Preset(
        tuple(SEEDS),
        {"evaluations": 2048, "batch": 128, "siblings": 8},
        {"epochs": 1, "learning_rate": 3e-3},
        corpus=24_000,
        online=512,
    ),
    ("small", "paper"): Preset(
        tuple(SEEDS),
        PAPER_SEARCH,
        {"batch": 64, "learning_rate": 1e-3},
        corpus=1_024_000,
        scratch={"layers": 8, "width": 512, "heads": 8, "vocabulary": 4096},
        online=51_200,
    ),
    ("pretrained", "cpu"): Preset(
        ("square",),
        {"evaluations": 512, "batch": 64, "siblings": 16},
        {"epochs": 2, "learning_rate": 1e-3},
        model="HuggingFaceTB/SmolLM2-135M",
        free=128,
    ),
    ("pretrained", "paper"): Preset(
        tuple(SEEDS),
        PAPER_SEARCH,
        {"lora_rank": 0, "batch": 32, "pack_tokens": 2048, "remat": True},
        model="CarperAI/diff-codegen-350m-v2",
        online=51_200,
    ),
}


def pretrain(stem, preset):
    settings = {"mutator": "ast", "siblings": 8, "seed": 100, "evaluations": preset.corpus}
    corpus = [evolved(f"{stem}/corpus-{start}", start=start, **settings) for start in SEEDS]
    options = {
        "from_scratch": True,
        "diffs": "runnable",
        "held_out": 0.02,
        "scratch": preset.scratch,
    }
    return trained(f"{stem}/small", corpus, **options)


def experiment(stem, kind, preset):
    """The runs of each arm, by seed program, and the trained models."""
    arms, models = {start: {} for start in preset.starts}, {}

    def arm(name, starts, first_seed=0, **settings):
        slug = name.replace(", ", "-").replace(" ", "-")
        for start in starts:
            arms[start][name] = [
                evolved(
                    f"{stem}/{kind}-{slug}-{start}-{seed}",
                    start=start,
                    seed=seed,
                    **preset.search | settings,
                )
                for seed in range(first_seed, first_seed + RANDOM_SEEDS)
            ]
        return [run for start in starts for run in arms[start][name]]

    def tune(name, runs):
        models[name] = trained(f"{stem}/{kind}-{name}", runs, model=base, train=preset.tuning)
        return {"mutator": "diff", "model": models[name], "first_seed": RANDOM_SEEDS}

    base = preset.model or models.setdefault("pretrained", pretrain(stem, preset))
    tuned = tune("tuned", arm("untuned", preset.starts, mutator="diff", model=base))
    arm("tuned", preset.starts, **tuned)
    arm("ast", preset.starts, mutator="ast")
    free = {"diff": {"mode": "free"}, "evaluations": preset.free or preset.search["evaluations"]}
    arm("untuned, free", ["square"], mutator="diff", model=base, **free)
    arm("tuned, free", ["square"], **tuned, **free)
    if preset.online:
        online = {"retrain_every": preset.online, "train": preset.tuning}
        arm("retrained online", ["square"], mutator="diff", model=base, **online)
    if "cppn-mutable" in arms:
        fixed = tune("tuned-on-fixed", arms["cppn-fixed"]["untuned"])
        arm("tuned on cppn-fixed", ["cppn-mutable"], **fixed)
    if not load_model(
        base
    ).writes_diffs:  # It was guided until it was tuned: compare like with like.
        arm("tuned, guided", ["square"], **tuned, diff={"mode": "guided"})
    return arms, models


def curves(run):
    """After each batch. The seconds leave out loading the model, but not compiling it."""
    with read_database(run.folder) as database:
        steps = database.steps()
    spent = [sum(phases.get(name, 0) for name in SEARCH_PHASES) for _, _, phases in steps]
    return {
        "evaluations": np.array([done for done, _, _ in steps]),
        "seconds": np.cumsum(spent),
        **{name: np.array([m[name] for _, m, _ in steps]) for name in ("niches", "qd_score")},
    }


def figures(arms):
    """Each arm's end, and where it stood when the first run of any arm had ended."""
    lines = {name: list(map(curves, runs)) for name, runs in arms.items()}
    moment = min(
        line["seconds"][-1] for name in ("untuned", "tuned", "ast") for line in lines[name]
    )
    table = {"equal_seconds": moment}
    for name, runs in arms.items():
        summaries = [run.summary for run in runs]
        measures = (
            "evaluations",
            "niches",
            "qd_score",
            "best_fitness",
            "valid_share",
            "runnable_share",
        )
        row = {measure: [summary[measure] for summary in summaries] for measure in measures}
        row["per_second"] = [line["evaluations"][-1] / line["seconds"][-1] for line in lines[name]]
        row["qd_at_equal_seconds"] = [
            np.interp(moment, x["seconds"], x["qd_score"]) for x in lines[name]
        ]
        table[name] = {
            key: spread(values) | {"mean": np.mean(values)} for key, values in row.items()
        }
    return table


def plot(arms, path):
    panels = [(y, x) for y in ("niches", "qd_score") for x in ("evaluations", "seconds")]
    names = list(dict.fromkeys(name for start in arms.values() for name in start))
    figure = Figure(figsize=(12, 0.6 + 2.3 * len(arms)), layout="constrained")
    handles = {}
    for row, (start, by_arm) in zip(
        figure.subplots(len(arms), 4, squeeze=False), arms.items(), strict=True
    ):
        for name, runs in by_arm.items():
            for line in map(curves, runs):
                for axes, (y, x) in zip(row, panels, strict=True):
                    (handles[name],) = axes.plot(line[x], line[y], f"C{names.index(name)}", lw=1)
                    axes.set(xlabel=x, title=f"{start}: {y.replace('qd_', 'QD ')}")
    figure.legend(
        handles.values(), handles, loc="outside lower center", ncols=len(names), frameon=False
    )
    figure.savefig(path, dpi=90)


def main(kind: Literal["small", "pretrained"], /, preset: Literal["cpu", "paper"] = "cpu"):
    arms, models = experiment(f"diff-{preset}", kind, PRESETS[kind, preset])
    trainings = {name: json.loads((f / "summary.json").read_text()) for name, f in models.items()}
    results = {start: figures(by_arm) for start, by_arm in arms.items()}
    save(f"diff_tuning_{kind}_{preset}", {"trainings": trainings, **results})
    plot(arms, DOCS / f"diff-tuning-{kind}-{preset}.png")


if __name__ == "__main__":
    tyro.cli(main)
