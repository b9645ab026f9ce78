"""Does POET keep finding new, hard terrains and solving them? Could a direct search solve those?

    python -m experiments.poet   # about 15 minutes

The hardest solved terrains of a run are those on which all of its champions together do worst. For
each, the hybrid search starts from Square, and gets as many races as the whole POET run made.
"""

import numpy as np
import tyro
from matplotlib.figure import Figure

import elmjax
from experiments.common import DOCS, evolved, save

HARDEST = 3


def terrain_of(program):
    line = program.partition("\n")[0]
    return line.removeprefix("# terrain: ") if line.startswith("# terrain: ") else "flat"


def champions(run):
    """By terrain."""
    members = sorted(run.map.champions.values(), key=lambda member: member.outcome.fitness)
    return {terrain_of(member.program): member for member in members}


def direct(name, terrain, seed, races, solved):
    """Its best distance, and the races after which it had solved the terrain, if it did."""
    run = evolved(
        name,
        method="hybrid",
        mutator="body",
        sodarace={"terrain": terrain},
        evaluations=races,
        seed=seed,
        progress=False,
    )
    reached = (row["evaluations"] for row in run.history if row["best_fitness"] >= solved)
    return {"direct": run.best.outcome.fitness, "direct_solved_after": next(reached, None)}


def measure(seed, evaluations):
    run = evolved(f"poet-{seed}", method="poet", evaluations=evaluations, seed=seed, progress=False)
    best, solved, summary = champions(run), run.settings["poet"]["solved"], run.summary
    programs, means = [member.program for member in best.values()], {}
    for terrain in (name for name, member in best.items() if member.outcome.fitness >= solved):
        means[terrain] = np.mean(
            [o.fitness or 0 for o in elmjax.evaluate(programs, terrain=terrain)]
        )
    races = evaluations + summary["further_races"]
    hardest = [
        {"terrain": terrain, "poet": best[terrain].outcome.fitness}
        | direct(f"poet-{seed}-direct-{rank}", terrain, seed, races, solved)
        for rank, terrain in enumerate(sorted(means, key=means.get)[:HARDEST])
    ]
    done, counts = np.transpose([(row["evaluations"], row["annecs"]) for row in run.history])
    return {
        "races": races,
        "seconds": sum(summary["seconds"].values()),
        "terrains": summary["terrains"],
        "annecs_by_tenth": np.interp(np.linspace(0, evaluations, 11), done, counts).round(),
        "hardest": hardest,
    }, (done, counts)


def main(seeds: tuple[int, ...] = (0, 1, 2), evaluations: int = 300_000):
    rows, curves = zip(*(measure(seed, evaluations) for seed in seeds), strict=True)
    figure = Figure(figsize=(5, 3), layout="constrained")
    axes = figure.subplots()
    for seed, (done, counts) in zip(seeds, curves, strict=True):
        axes.plot(done / 1000, counts, label=f"seed {seed}")
    axes.set(xlabel="thousands of evaluations", ylabel="new, hard terrains solved (ANNECS)")
    axes.legend(frameon=False)
    figure.savefig(DOCS / "poet-cpu.png", dpi=110)
    save("poet", {"evaluations": evaluations, "seeds": dict(zip(seeds, rows, strict=True))})


if __name__ == "__main__":
    tyro.cli(main)
