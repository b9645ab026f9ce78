"""Races, samples and trains on whatever devices and hosts there are, and saves what came out.

python on_a_mesh.py FOLDER MESH_AS_JSON [COORDINATOR COUNT INDEX]
"""

import json
import sys
from pathlib import Path

import jax
import numpy as np
from helpers import DATA, random_walker

import elmjax
import physics
from elmjax.lm import mesh as meshes
from elmjax.store.checkpoints import Checkpoints
from elmjax.train.dpo import DpoTrainer, PreferenceGroup
from elmjax.train.episodes import Episode
from elmjax.train.learner import Learner, Network
from elmjax.train.ppo import PpoTrainer
from elmjax.train.settings import TrainSettings
from elmjax.train.sft import SftTrainer
from elmjax.train.ten import Ten
from tests.train.test_learning import ADAM, siblings


def metrics_of(steps):
    return np.array([[step["loss"], step["gradient_norm"]] for step in steps])


def change(learner, before):
    return np.concatenate(
        [(meshes.fetch(learner.weights[n]) - a).ravel() for n, a in before.items()]
    )


def start_of(learner):
    return {name: meshes.fetch(array) for name, array in learner.weights.items()}


def sft(model, folder):
    learner = Learner(model.transformer, TrainSettings(**ADAM, epochs=3, remat=True), 0)
    before, trainer = start_of(learner), SftTrainer(learner, siblings(), seed=0)
    steps = metrics_of(trainer.run())
    Checkpoints(folder / f"host-{jax.process_index()}").save(1, trainer.optimizer.state)
    state = [trainer.optimizer.state["weights"]["blocks-0-up-weight"]]
    state += [array for array in trainer.optimizer.state["optimizer"] if array.shape == (48, 32)]
    model.transformer, base = learner.model(), model.transformer
    logits, model.transformer = model.logits([[1, 2, 3]]), base
    shards = sorted({array.addressable_shards[0].data.shape for array in state})
    return {"sft": steps, "sft change": change(learner, before), "logits": logits, "shards": shards}


def dpo(model):
    learner = Learner(model.transformer, TrainSettings(**ADAM, epochs=3, lora_rank=2), 0)
    groups = [
        PreferenceGroup(tuple(range(k, k + 20)), [((1, 2), (3,)), ((4,), (5, k))]) for k in range(6)
    ]
    before = start_of(learner)
    steps = metrics_of(DpoTrainer(learner, groups, beta=0.4, kl="forward").run())
    return {"dpo": steps, "dpo change": change(learner, before)}


def ppo(model):
    rng, settings = np.random.default_rng(0), TrainSettings(**ADAM | {"learning_rate": 1e-3})
    ten = Ten(model.transformer.vocabulary.input.embedding[...][0], 2)
    policy = Learner(model.transformer, settings, 0, prefix=ten)
    reference, before = Network(model.transformer, ten), start_of(policy)
    trainer = PpoTrainer(
        policy, reference=reference, kl_cost=0.2, reward_scale=100, value_learning_rate=1e-3
    )
    episodes = [Episode((~(k % 2), *rng.integers(1, 9, 12).tolist())) for k in range(16)]
    rewards = 9.0 * np.arange(16)
    trainer.update(trainer.make_batch(episodes, rewards)[0], 1e-3, 0)
    _, after = trainer.make_batch(episodes, rewards)
    return {"ppo": list(after.values()), "ppo change": change(policy, before)}


def measure(folder, mesh):
    model, rng = elmjax.load_model(DATA / "tiny", mesh=mesh), np.random.default_rng(0)
    batch = physics.pack([random_walker(rng, 4 + k % 4) for k in range(21)])
    devices = model.transformer.mesh.devices
    return {
        "devices": meshes.global_mesh(model.transformer.mesh).size,
        "distance": physics.simulate(
            batch, physics.terrain("bumpy"), 1.0, devices=devices
        ).distance,
        "text": model.generate(["def f(x):", "import", "x" * 40] * 2, 12, seed=1),
        **{
            f"logits of {name}": elmjax.load_model(DATA / name, mesh=mesh).logits([[1, 2, 3]])
            for name in ("gpt2", "codegen")  # Their tensors are fused, transposed or striped.
        },
        **sft(model, folder),
        **dpo(model),
        **ppo(model),
    }


if __name__ == "__main__":
    folder, mesh, *hosts = sys.argv[1:]
    if hosts:
        elmjax.join_hosts(hosts[0], *map(int, hosts[1:]))
    meshes.LARGE = 1  # So that even these matrices are split along both axes.
    found = measure(Path(folder), json.loads(mesh))
    np.savez(Path(folder, f"found-{jax.process_index()}.npz"), **found)
