"""Several devices, in one process or in two, against one device."""

import json
import os
import subprocess
import sys

import numpy as np
import on_a_mesh
import pytest
from helpers import DATA, TINY, loopback

import elmjax
from elmjax.lm import tensors
from elmjax.lm.kv_cache import slot_bytes
from elmjax.store.checkpoints import Checkpoints
from elmjax.train.learner import Learner, Optimizer
from elmjax.train.settings import TrainSettings
from tests.train.test_learning import ADAM


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    return folder, on_a_mesh.measure(folder, {})


@pytest.mark.slow
@pytest.mark.parametrize("hosts", [1, 2])
def test_eight_devices_race_sample_and_train_as_one_does(alone, tiny, tmp_path, hosts):
    address, environment = loopback()
    environment |= {"JAX_NUM_CPU_DEVICES": str(8 // hosts), "PYTHONPATH": os.pathsep.join(sys.path)}
    script = [sys.executable, on_a_mesh.__file__, tmp_path, json.dumps({"model": 2})]
    processes = [
        subprocess.Popen([*script, *[address, "2", str(k)] * (hosts - 1)], env=environment)
        for k in range(hosts)
    ]
    try:
        assert [process.wait(240) for process in processes] == [0] * hosts
    finally:
        for process in processes:
            process.kill()

    folder, expected = alone
    for host in range(hosts):
        found = np.load(tmp_path / f"found-{host}.npz")
        assert (found["devices"], expected["devices"]) == (8, 1)
        assert found["shards"].tolist() == [[48 // 2, 32 // 4]]  # Weights and moments alike.
        assert found["text"].tolist() == expected["text"]
        for name in (
            "distance",
            "sft",
            "dpo",
            "ppo",
            "logits",
            "logits of gpt2",
            "logits of codegen",
        ):
            np.testing.assert_allclose(found[name], expected[name], 1e-3, 1e-4, err_msg=name)
        for name in ("sft change", "dpo change", "ppo change"):
            error = np.linalg.norm(found[name] - expected[name])
            assert error < 0.01 * np.linalg.norm(expected[name]), name

    like = Optimizer(Learner(tiny.transformer, TrainSettings(**ADAM), 0)).state
    theirs, ours = (Checkpoints(place / "host-0").load(like) for place in (tmp_path, folder))
    for name, array in theirs["weights"].items():
        np.testing.assert_allclose(array, ours["weights"][name], atol=1e-3)
        assert not np.array_equal(array, like["weights"][name])


@pytest.mark.slow
def test_a_split_tensor_is_read_a_shard_at_a_time():
    script = f"""
import elmjax
from elmjax.lm import checkpoint, tensors
reads, found = [], tensors.open_tensors
def noting(name, tensor):
    def part(index):
        reads.append((name, (array := tensor.part(index)).size))
        return array
    return tensors.Tensor(tensor.shape, part)
checkpoint.open_tensors = lambda folder: {{n: noting(n, t) for n, t in found(folder).items()}}
checkpoint.CHECKSUM_CHUNK = 1024
model = elmjax.load_model({TINY!r}, mesh={{"model": 4}})
print(max(size for name, size in reads if "embed" in name), model.checksum)
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    out = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    whole = tensors.open_tensors(DATA / "tiny")["model.embed_tokens.weight"]().size
    assert out.split() == [str(whole // 4), elmjax.load_model(TINY).checksum]


SAMPLE_AND_NOTE_THE_CACHES = """
import json, sys
import jax
import elmjax
from elmjax.lm import decode_loop, platform
from elmjax.lm.attention import KV
from elmjax.lm.chunks import ChunkShape, chunk_bytes
from elmjax.lm.transformer import Transformer

folder, mesh, platform.override, prompts = json.loads(sys.argv[1])
splits = set()

def noting(function):
    def call(*arguments, **keywords):
        for layer in jax.tree.leaves(arguments, lambda node: isinstance(node, KV)):
            if isinstance(layer, KV) and not isinstance(layer.keys, jax.core.Tracer):
                for array in layer:
                    shard = array.addressable_shards[0].data
                    splits.add((len(array) // len(shard), array.shape[1] // shard.shape[1]))
        return function(*arguments, **keywords)
    return call

Transformer.__call__ = noting(Transformer.__call__)
decode_loop.decode_tokens = noting(decode_loop.decode_tokens)
model = elmjax.load_model(folder, mesh=mesh)
texts = model.generate(prompts, 20, seed=1)
print(json.dumps([texts, [*splits], chunk_bytes(model.transformer, ChunkShape(64, 64, 4, 256))]))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("platform", "model", "split"), [("cpu", 2, [2, 2]), ("tpu", 2, [2, 2]), ("tpu", 4, [1, 1])]
)
def test_every_cache_is_split_by_its_heads_where_they_divide(tiny, platform, model, split):
    prompts = ["def f(x):" * 9, "import os\n" * 9, "x y " * 30] * 7  # Three trees, of two heads.
    arguments = json.dumps([str(TINY), {"model": model}, platform, prompts])
    script = [sys.executable, "-c", SAMPLE_AND_NOTE_THE_CACHES, arguments]
    out = subprocess.check_output(script, env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"})
    texts, splits, cost = json.loads(out)
    assert texts == tiny.generate(prompts, 20, seed=1) and splits == [split]
    slots = 64 * 64 * 3 // 2 + (4 + 8) * 256  # The rows' own, the trees', and their copies.
    assert cost == slots * slot_bytes(tiny.transformer.shape) // (split[0] * split[1])


@pytest.mark.parametrize(
    ("mesh", "cause"),
    [({"model": 2}, "must divide"), ({"data": 3}, "needs 3 devices"), ({"modle": 1}, "modle")],
)
def test_a_mesh_that_does_not_fit_is_refused(mesh, cause, tmp_path):
    with pytest.raises(elmjax.UsageError, match=cause):
        elmjax.load_model(TINY, mesh=mesh)
    with pytest.raises(elmjax.UsageError, match=cause):
        elmjax.evolve(model=TINY, mesh=mesh, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())
