"""Writes the folders of the present format version, which every later elmjax must open and resume.

    python tests/data/make_folders.py

It overwrites none: once a version is released, its folders never change.
"""

import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import elmjax
from elmjax.runtime.checkpointer import Checkpointer
from elmjax.store.folder import FORMAT_VERSION

HERE = Path(__file__).absolute().parent
RUN = {"mutator": "diff,ast:3", "batch": 8, "siblings": 4, "retrain_every": 8}
RUN |= {"diff": {"max_new_tokens": 8}, "train": {"lora_rank": 1}, "model": "tiny"}
TRAINING = {"from_scratch": True, "diffs": "runnable", "train": {"epochs": 4}}
TRAINING["scratch"] = {"layers": 1, "width": 8, "heads": 1, "vocabulary": 300}
SWEEP = {"settings": {"task": "regression", "evaluations": 8}, "vary": {"batch": [4, 8]}}


def stop_at_step_2(self, step, state, save, reach=Checkpointer.reach):
    reach(self, step, state, save)
    if step == 2:
        raise KeyboardInterrupt


def plain(run):
    return [vars(candidate) | {"outcome": vars(candidate.outcome)} for candidate in run]


def logits(folder):
    return elmjax.load_model(folder).logits([[1, 2, 3]])[0, -1, :8].tolist()


def main():
    (target := HERE / f"format-{FORMAT_VERSION}").mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        shutil.copytree(HERE / "tiny", "tiny")
        run = elmjax.evolve(**RUN, evaluations=12, out="run")
        with suppress(KeyboardInterrupt), patch.object(Checkpointer, "reach", stop_at_step_2):
            elmjax.train_diff("run", **TRAINING, out="training")
        elmjax.sweep(**SWEEP, trials=1, out="sweep")
        # As a lost machine leaves it: its rows in parts.
        with suppress(KeyboardInterrupt), patch("elmjax.runs.assembly.write_held_out") as ending:
            ending.side_effect = KeyboardInterrupt
            elmjax.evolve(**SWEEP["settings"], batch=4, out="lost", mirror="mirror")
        made_again = shutil.ignore_patterns(".*", "tensorboard", "report.html", "model")
        for name in ("run", "training", "sweep"):
            shutil.copytree(name, target / name, ignore=made_again)
        shutil.copytree("mirror", target / "mirror")
        trained = elmjax.resume_training("training")
        expected = {
            "candidates": plain(run),
            "summary": run.summary,
            "run_logits": logits("run/model"),
            "training_logits": logits(trained),
            "sweep": elmjax.open_sweep("sweep").trials[0].value,
            "mirrored": plain(elmjax.open_run("lost")),
        }
        (target / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
