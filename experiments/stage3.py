"""Does Stage 3 work on both sets of terrains with both TENs, and on tunnels that it never saw?

    python -m experiments.stage3 sets      # Figures 18 and 19, and PPO with no warm start
    python -m experiments.stage3 tunnels   # Appendix I, with the warm start and without

Each arm is one Stage 3 from the model of `experiments.pipeline`. Finished arms are kept.
"""

from typing import Literal

import tyro

from experiments.common import save
from experiments.pipeline import Preset, base, stage3, verdict

SETS = {last: ["left-wall", "right-wall", last] for last in ("tunnel", "bumpy")}
SEEN, UNSEEN = (4, 8, 12, 20), (6, 10, 16)


def sets(preset):
    folder, settings, _ = base(preset)
    usual, arms = settings["stage3"], {}
    for last, terrains in SETS.items():
        for ten, resnet in (("table", None), ("resnet", usual["resnet"])):
            same = (terrains, ten) == (usual["terrains"], usual["ten"])
            changes = {"terrains": terrains, "ten": ten, "resnet": resnet}
            name = f"{last}-{ten}"
            arms[name] = folder / "stage3" if same else stage3(preset, name, **changes)
    if usual["warm_start"]["rounds"]:
        arms["no-warm-start"] = stage3(preset, "no-warm-start", warm_start={"rounds": 0})
    return arms


def tunnels(preset):
    seen, unseen = ([f"tunnel:headroom={h}" for h in heights] for heights in (SEEN, UNSEEN))
    changes = {"terrains": seen, "unseen": unseen, "ten": "resnet"}
    rounds = base(preset)[1]["stage3"]["warm_start"]["rounds"] or 1
    return {
        name: stage3(preset, f"tunnels-{name}", **changes, warm_start={"rounds": count})
        for name, count in (("warm", rounds), ("cold", 0))
    }


def main(part: Literal["sets", "tunnels"], /, preset: Preset = "cpu"):
    arms = {"sets": sets, "tunnels": tunnels}[part](preset)
    save(f"stage3_{part}_{preset}", {name: verdict(folder) for name, folder in arms.items()})


if __name__ == "__main__":
    tyro.cli(main)
