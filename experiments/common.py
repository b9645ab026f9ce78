"""What the experiments share: where things go, the hardware's name, and sets of walkers."""

import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import closing
from importlib import metadata
from pathlib import Path

import jax
import numpy as np

import elmjax
from elmjax.config import flatten
from elmjax.runs.settings import read_settings
from elmjax.tasks.sodarace.builder import walker_creator
from physics.machine import cores

RESULTS = Path(__file__).parent / "results"
DOCS = Path(__file__).parents[1] / "docs"
RUNS = Path(__file__).parents[1] / "runs" / "experiments"
LONG_RUN = {"mutator": "ast", "evaluations": 100_000}


def save(name, results):
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    machine = {
        "processor": next(names, platform.machine()),
        "cores": cores(),
        "python": platform.python_version(),
        "jax": metadata.version("jax"),
        "devices": [device.device_kind for device in jax.devices()],
    }
    text = json.dumps(_rounded({"machine": machine, **results}), indent=1)
    (RESULTS / f"{name}.json").write_text(text + "\n")
    print(text)


def _rounded(value):
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if hasattr(value, "tolist") or isinstance(value, tuple):
        return _rounded(np.asarray(value).tolist())
    if isinstance(value, list):
        return list(map(_rounded, value))
    return float(f"{value:.4g}") if isinstance(value, float) else value


def spread(values):
    values = [float(value) for value in values]
    return {"median": statistics.median(values), "min": min(values), "max": max(values)}


def evolved(name, **settings):
    """The run of this name, started or finished as need be."""
    folder = RUNS / name
    if not (folder / "run.json").exists():
        return elmjax.evolve(out=folder, **settings)
    run = elmjax.open_run(folder)
    _require_settings(folder, run.settings, settings)
    done = (folder / "summary.json").exists() and len(run) > settings["evaluations"]
    return run if done else elmjax.resume(folder, **settings)


def trained(name, source, train=elmjax.train_diff, /, **settings):
    """The folder of the training or pipeline of this name, started or finished as need be."""
    folder = RUNS / name
    if (folder / "training.json").exists():
        _require_settings(
            folder, json.loads((folder / "training.json").read_text())["settings"], settings
        )
        return elmjax.resume_training(folder)
    return train(source, out=folder, **settings)


def _require_settings(folder, stored, wanted):
    """A changed preset must not report the old one's runs."""
    stored = dict(flatten(stored))
    for name, value in flatten(wanted):
        value = str(value) if isinstance(value, Path) else value
        if value not in (None, {}) and name != "progress" and stored.get(name) != value:
            raise SystemExit(f"{folder} was made with another {name}; delete it")


def timed_command(folder, *arguments):
    """Run elmjax afresh into the folder, in a process of its own: its time and peak memory."""
    shutil.rmtree(folder, ignore_errors=True)
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "elmjax", *arguments, f"--out={folder}"])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"the run in {folder} failed")
    return {"wall_seconds": time.perf_counter() - started, "peak_memory_mb": usage.ru_maxrss / 1024}


def remembered(name, measure):
    """What `measure()` gave the first time, so that a stopped experiment goes on."""
    if not (path := RUNS / f"{name}.json").exists():
        result = json.dumps(measure())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(result)
    return json.loads(path.read_text())


def champions(run):
    """The walkers of a run's final map, best first."""
    from elmjax.runs import tasks

    ranked = sorted(run.map.champions.values(), key=lambda c: c.merit, reverse=True)
    with closing(tasks.make_task(read_settings(run.settings))) as task:
        return [made.data.plain() for made in task.build([c.program for c in ranked])]


def mixed_corpus(count, seed, joints=(5, 32), muscles=0.5):
    """Random bodies 4 to 24 across. Each joint links to its 2 or 3 nearest forerunners."""
    rng, walkers = np.random.default_rng(seed), []
    for size in rng.integers(joints[0], joints[1] + 1, count):
        wc, box = walker_creator(), rng.uniform(4, 24, 2) * max(1, np.sqrt(size / 32))
        while len(wc.joints) < size:
            wc.add_joint(*rng.uniform(0, box))
        points = np.array([(joint.x, joint.y) for joint in wc.joints])
        for index, joint in enumerate(wc.joints):
            nearest = np.argsort(np.hypot(*(points[:index] - points[index]).T))
            for other in nearest[: rng.integers(2, 4)]:
                passive, amplitude, phase = rng.uniform(0, (1, 1.5, 2 * np.pi)).tolist()
                wc.add_muscle(joint, wc.joints[other], bool(passive >= muscles), amplitude, phase)
        walkers.append(wc.get_walker())
    return walkers
