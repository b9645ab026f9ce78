"""Does a model that is trained to aim its edits earn its place beside random ones?

    python -m experiments.steering aim             # about 4 minutes, after the training
    python -m experiments.steering evaluations     # about 20 minutes of one core
    python -m experiments.steering seconds         # about 30 minutes, on an idle machine

The first to run trains the model, which takes about 30 minutes. The settings were chosen on seeds
100 to 103, and these are seeds 0 to 9. Finished measurements are kept.
"""

import itertools
import json
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from random import Random
from typing import Literal

import numpy as np
import tyro
from scipy import stats

import elmjax
import physics
from experiments.common import DOCS, RUNS, cores, interval, remembered, save
from experiments.hybrid import in_a_fresh_process

MODEL = RUNS / "steer-model"
AXES = {"height": 36, "width": 36, "mass": 300}  # The map's upper bounds. Each has 12 bins.
STARTS = "square", "cppn-fixed"  # The training saw only the first.
EVALUATIONS, SECONDS, PARENTS, AIMS = 5120, 40, 100, 8


class Scale:
    """The control, with no model: mostly a `body` edit, and then a stretch to the aim's size."""

    aims, parents = True, 2

    def __init__(self):
        self.task, self.body = elmjax.make_task(workers=1), elmjax.make_mutator("body", workers=1)

    def __call__(self, requests):
        programs = [
            request.parents[0].program if made.failure or request.seed % 4 == 0 else made.program
            for request, made in zip(requests, self.body(requests), strict=True)
        ]
        built = zip(requests, programs, self.task.build(programs), strict=True)
        return [
            scaled(made.data, request.aim) if isinstance(made, elmjax.Artifact) else program
            for request, program, made in built
        ]


def scaled(data, aim):
    (walker,) = physics.unpack(physics.pack([data]))
    joints = np.array(walker["joints"])
    joints *= [aim["width"], aim["height"]] / np.ptp(joints, axis=0).clip(0.1)
    lines = [f"j{k} = wc.add_joint({x:.2f}, {y:.2f})" for k, (x, y) in enumerate(joints)]
    for i, j, link in walker["muscles"]:
        drive = f", False, {link['amplitude']:.2f}, {link['phase']:.2f}" if "phase" in link else ""
        lines.append(f"wc.add_muscle(j{i}, j{j}{drive})")
    body = "".join(
        f"    {x}\n" for x in ["wc = walker_creator()", *lines, "return wc.get_walker()"]
    )
    return f"from walk_creator import walker_creator\n\n\ndef make_walker():\n{body}"


def operator(name, **steer):
    """The keywords that choose it."""
    if name == "steer":
        return {"mutator": name, "model": str(MODEL), "steer": steer}
    if name == "more-steer":
        return operator("steer") | {"bandit": {"prompt_token": 0.02, "completion_token": 0.4}}
    return {"mutator": Scale() if name == "scale" else name}


def ratio(ours, theirs):
    """The geometric mean over the seeds, and its interval."""
    return {name: np.exp(x) for name, x in interval(np.log(np.divide(ours, theirs))).items()}


def quick_run(name, **settings):
    shutil.rmtree(RUNS / name, ignore_errors=True)
    return elmjax.evolve(out=RUNS / name, progress=False, workers=1, **settings)


def niche(descriptors):
    return tuple(min(int(12 * descriptors[name] / top), 12) for name, top in AXES.items())


def aimed_requests(seed):
    """Champions of a search by `ast`, of which the training saw none, each sent to neighbours."""
    run = quick_run(f"aim-{seed}", method="hybrid", mutator="ast", evaluations=20_000, seed=seed)
    rng, champions, requests = Random(seed), list(run.map.champions.values()), []
    for parent in rng.sample(champions, PARENTS):
        own = niche(parent.outcome.descriptors)
        around = itertools.product(*(range(max(k - 1, 0), min(k + 2, 12)) for k in own))
        for target in rng.choices([other for other in around if other != own], k=AIMS):
            aim = {a: (k + 0.5) * AXES[a] / 12 for a, k in zip(AXES, target, strict=True)}
            request = elmjax.Request((parent, rng.choice(champions)), rng.getrandbits(64))
            requests.append(request.with_aim(aim))
    shutil.rmtree(run.folder)
    return requests


def aim(seed):
    requests, found = aimed_requests(seed), {}
    settings = {name: operator(name) for name in ("ast", "constants", "body", "scale")}
    settings |= {f"steer at {t}": operator("steer", temperature=t) for t in (0, 0.4, 0.7)}
    with elmjax.make_task(workers=1) as task:
        for name, given in settings.items():
            mutate = (
                given["mutator"] if name == "scale" else elmjax.make_mutator(workers=1, **given)
            )
            children = task([getattr(made, "program", made) for made in mutate(requests)])
            ran = [(r, c) for r, c in zip(requests, children, strict=True) if c.descriptors]
            before, asked, after = (
                np.array([[own[axis] for axis in AXES] for own in side])
                for side in zip(
                    *((r.parents[0].outcome.descriptors, r.aim, c.descriptors) for r, c in ran),
                    strict=True,
                )
            )
            hits = sum(niche(child.descriptors) == niche(request.aim) for request, child in ran)
            inherited = sum(request.parents[0].outcome.fitness for request, _ in ran)
            found[name] = {"ran": len(ran) / len(requests), "hit": hits / len(requests)}
            found[name]["fitness_kept"] = sum(child.fitness for _, child in ran) / inherited
            for k, axis in enumerate(AXES):
                changes = (asked - before)[:, k], (after - before)[:, k]
                found[name][axis] = float(stats.spearmanr(*changes).statistic)
    return found


def evaluations(seed):
    found = {}
    for start, name in itertools.product(STARTS, ("ast", "body", "scale", "steer")):
        given = {"start": start, "seed": seed, "evaluations": EVALUATIONS, **operator(name)}
        run = quick_run(f"steering-{seed}", **given)
        found[f"{start} {name}"] = {key: run.summary[key] for key in ("qd_score", "niches")}
    shutil.rmtree(run.folder)
    return found


def kept(measure, seed):
    return remembered(f"steering-{measure.__name__}-{seed}", partial(measure, seed))


def over_seeds(measure, seeds):
    """By row and by figure, a value for each seed. A process takes a seed on each core."""
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")) as pool:
        rows = list(pool.map(partial(kept, measure), range(seeds)))
    return {
        name: {key: [r[name][key] for r in rows] for key in own} for name, own in rows[0].items()
    }


def with_intervals(table):
    return {name: {key: interval(x) for key, x in row.items()} for name, row in table.items()}


def seconds(seeds):
    """The operators take turns. Each run has a fresh process, whose start is on the clock."""
    curves = {name: [] for name in ("ast", "body", "steer", "more-steer")}
    for seed, name in itertools.product(range(seeds), curves):
        given = {"method": "hybrid", "seed": seed, "evaluations": 10**8, **operator(name)}
        timed = in_a_fresh_process(folder := f"steering-{name}-{seed}", seconds=SECONDS, **given)
        curves[name].append(np.array(timed["curve"]))
        shutil.rmtree(RUNS / folder, ignore_errors=True)
    times = np.linspace(0, SECONDS, 81)
    at = {
        name: np.array(
            [[np.interp(times, c[:, 0], c[:, k], left=0) for k in (1, 2, 3)] for c in own]
        )
        for name, own in curves.items()
    }
    draw(times, {name: own[:, 1] for name, own in at.items() if name != "more-steer"})
    ends = {name: own[..., -1].T for name, own in at.items()}
    reached = [
        np.interp(q, own[1], times) for q, own in zip(ends["ast"][1], at["steer"], strict=True)
    ]
    keys = "evaluations", "qd_score", "niches"
    return {
        **with_intervals({name: dict(zip(keys, own, strict=True)) for name, own in ends.items()}),
        **{
            f"{a} over {b}": ratio(ends[a][1], ends[b][1])
            for a, b in (("steer", "ast"), ("body", "ast"), ("steer", "body"))
        },
        "seconds_for_steer_to_reach_ast": interval(reached),
        "at_100000_evaluations": {
            name: {
                key: interval(np.interp(10**5, c[:, 1], c[:, k], right=np.nan) for c in own)
                for k, key in ((2, "qd_score"), (3, "niches"))
            }
            for name, own in curves.items()
        },
    }


def draw(times, scores):
    from matplotlib.figure import Figure

    axes = (figure := Figure((6, 3.6), layout="constrained")).subplots()
    for name, own in scores.items():
        axes.plot(times, own.mean(axis=0), label=f"hybrid with {name}")
        axes.fill_between(times, own.min(axis=0), own.max(axis=0), alpha=0.15)
    axes.set(xlabel="Seconds", ylabel="QD score", xlim=(0, SECONDS), ylim=(0, None))
    axes.legend(loc="upper left")
    figure.savefig(DOCS / "steering-cpu.png", dpi=120)


def main(part: Literal["aim", "evaluations", "seconds"], /, seeds: int = 10):
    if not (MODEL / "summary.json").exists():
        elmjax.train_steer(out=MODEL, resume=True, seed=7)
    if part == "aim":
        training = json.loads((MODEL / "summary.json").read_text())
        results = {"training": training, **with_intervals(over_seeds(aim, seeds))}
    elif part == "evaluations":
        results = with_intervals(table := over_seeds(evaluations, seeds))
        for start, name in itertools.product(STARTS, ("ast", "body", "scale")):
            scores = (table[f"{start} {own}"]["qd_score"] for own in ("steer", name))
            results[f"{start} steer over {name}"] = ratio(*scores)
    else:
        results = seconds(seeds)
    save(f"steering-{part}", results)


if __name__ == "__main__":
    tyro.cli(main)
