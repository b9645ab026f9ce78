"""How do size, data and annotations change Stage 2? (Figures 12 to 15, Appendices E and H.)

    python -m experiments.stage2                  # about 30 minutes on one core
    python -m experiments.stage2 --preset paper   # for accelerators

Each arm differs from the Stage 2 of `experiments.pipeline` as its name says, and learns from the
same runs. On a CPU every arm has the smallest size. Finished arms are kept.
"""

import tyro

import elmjax
from experiments.common import save, trained
from experiments.pipeline import Preset, base, read

SIZES = {"smoke": [], "cpu": ["0.1M"], "paper": ["0.1M", "85M", "300M", "680M"]}
NEW_MODEL = {"model": None, "scratch": None}


def main(preset: Preset = "cpu"):
    folder, settings, _ = base(preset)
    usual, runs = settings["stage2"], sorted((folder / "stage1").iterdir())
    arms = {f"size-{size}": NEW_MODEL | {"size": size} for size in SIZES[preset]}
    size = arms["size-0.1M"] if preset == "cpu" else {}
    arms["threshold-0.5"] = size | {"data": usual["data"] | {"threshold": 0.5}}
    arms["final-maps"] = size | {"data": usual["data"] | {"keep": "final-maps"}}
    arms |= {place: size | {"annotate": place} for place in ("prefix", "postfix")}
    folders = {"pipeline": folder / "stage2"}
    for name, changes in arms.items():
        stem = f"pipeline-{preset}/stage2-{name}"
        folders[name] = trained(stem, runs, elmjax.train_stage2, **usual | changes)
    save(f"stage2_{preset}", {name: read(made) for name, made in folders.items()})


if __name__ == "__main__":
    tyro.cli(main)
