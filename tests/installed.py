"""What `.ci/installed` checks of a bare install. It has no pytest, and downloads a model."""

import json
import os
import subprocess
import sys
from ctypes.util import find_library
from pathlib import Path

import elmjax
import physics
from elmjax.sandbox import landlock

CHECKOUT, SITE = Path(__file__).parents[1], Path(elmjax.__file__).parents[1]


def command(*arguments):
    return subprocess.check_output([Path(sys.executable).with_name("elmjax"), *arguments])


def refusal(call):
    try:
        call()
    except (elmjax.UsageError, ImportError) as error:
        return str(error)
    raise AssertionError("it was not refused")


assert SITE != CHECKOUT
for package in ("elmjax", "physics"):
    for path in (CHECKOUT / package).rglob("*"):
        if path.is_file() and "__pycache__" not in path.parts:
            assert (SITE / path.relative_to(CHECKOUT)).exists(), f"{path} is not installed"

sandbox = json.loads(command("doctor", "--json"))["sandbox"]
assert sandbox.pop("running a program") == "works"
if landlock.version() and find_library("seccomp"):  # Then no build of Python may weaken it.
    assert set(sandbox.values()) == {"stopped"}, sandbox

command("evolve", "--evaluations=64", "--batch=64", "--out=run")
command("resume", "run", "--evaluations=128")
run = elmjax.open_run("run")
assert len(run) == 129 and run.summary["niches"] > 1 and (run.folder / "report.html").exists()
assert len(run.to_dataframe()) == 129

new_model = {"from_scratch": True, "scratch": {"layers": 1, "width": 16}, "diffs": "runnable"}
trained = elmjax.train_diff(run, **new_model, out="model")
(trained / "summary.json").unlink()
elmjax.resume_training(trained)  # It reads its checkpoint.
assert elmjax.load_model(trained).generate(["def "], 4)
for task in ("circle-packing", "bin-packing", "regression", "trading"):
    few = {"task": task, "evaluations": 4, "mutator": "ast"}
    assert elmjax.sweep(settings=few, vary={"batch": [4]}, progress=False).best

needs = {
    "brax": lambda: physics.brax_env(run.walker(), physics.terrain()),
    "trading": lambda: elmjax.evolve(task="trading", trading={"market": "sp500"}),
    "gcs": lambda: elmjax.evolve(mirror="gs://none/none"),
}
sys.modules["gcsfs"] = None  # Some versions of orbax bring it, and it would reach the network.
for extra, call in needs.items():
    assert f"pip install 'elmjax[{extra}]'" in refusal(call), extra
has = "has" if hasattr(os, "memfd_create") else "lacks"
print(f"The bare install works, under Python {sys.version.split()[0]} that {has} os.memfd_create.")
