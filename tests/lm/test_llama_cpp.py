"""A search on a real server: llama.cpp's, with a small chat model."""

import json
import re
import shutil
import socket
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import httpx2
import ml_dtypes  # noqa: F401  It teaches numpy the checkpoint's bfloat16.
import numpy as np
import pytest
from helpers import skip_unless_served, task_folder, wait_for
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

import elmjax
from elmjax.lm.server import CompletionRequest, ContextLengthExceeded, Server

pytestmark = pytest.mark.hub

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# A model this small rambles for minutes, or copies the parent. So the server holds it to a short
# reply with a number of two digits.
GRAMMAR = r"""
root ::= "```python\ndef guess():\n    return " number (" " [-+*] " " number)? "\n```"
number ::= [1-9] [0-9]
"""


def write_gguf(folder, path):
    """Converts a SmolLM2 checkpoint to llama.cpp's format, with weights of 8 bits."""
    import gguf

    config, tokenizer = (
        json.loads((folder / f"{name}.json").read_bytes()) for name in ("config", "tokenizer")
    )
    layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    ids, kinds = tokenizer["model"]["vocab"], gguf.TokenType
    tokens, special = sorted(ids, key=ids.get), {t["content"] for t in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if t in special else kinds.NORMAL for t in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, stored in load_file(folder / "model.safetensors").items():
        tensor = stored.astype(np.float32)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring features, and transformers the two halves of a head.
            halves = tensor.reshape(-1, 2, config["hidden_size"] // heads // 2, tensor.shape[1])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        kind = gguf.GGMLQuantizationType["Q8_0" if tensor.ndim == 2 else "F32"]
        writer.add_tensor(
            names.get_name(name, [".weight"]), gguf.quantize(tensor, kind), raw_dtype=kind
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """An HTTP client of a server with two slots, which share a context of 4,096 tokens."""
    if not (program := shutil.which("llama-server")):
        pytest.skip("llama-server is not on PATH; `make test-hub` installs it if it has micromamba")
    skip_unless_served(MODEL)
    model = tmp_path_factory.mktemp("llama") / "model.gguf"
    write_gguf(Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"])), model)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # One thread, since several spin while they wait for each other on a busy machine.
    flags = f"--host 127.0.0.1 --port {port} --ctx-size 4096 --parallel 2 --threads 1 --metrics"
    with (
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http,
        subprocess.Popen(
            [program, "--model", model, "--grammar", GRAMMAR, *flags.split()]
        ) as process,
    ):

        def ready():
            with suppress(httpx2.TransportError):
                return http.get("/health").is_success

        try:
            wait_for(ready, process)
            yield http
        finally:
            process.kill()
            model.unlink()


@pytest.fixture
def server(llama):
    url = str(llama.base_url.join("/v1"))
    with closing(Server(url, MODEL, chats=True, key="", retries=0, seconds=120)) as server:
        yield server


def request(prompt, replies=1, max_tokens=4096):
    messages = [{"role": "user", "content": prompt}]
    return CompletionRequest(messages, replies, 0, max_tokens, 0.0, 1.0, ())


def tokens_written(llama):
    """By the server's own meter, which is apart from the usage in its answers."""
    metrics = llama.get("/metrics").text
    return int(re.search(r"^llamacpp:tokens_predicted_total (\d+)", metrics, re.M)[1])


def test_a_search_gets_children_counts_their_tokens_and_resumes(llama, tmp_path, no_report):
    before, task = tokens_written(llama), task_folder(tmp_path / "task")
    settings = {"server": str(llama.base_url), "model": MODEL, "siblings": 4}  # More than slots.
    run = elmjax.evolve(task=task, **settings, evaluations=8, out=tmp_path / "run")
    first = list(run)
    assert run.best.outcome.fitness > run.summary["seed_fitness"]
    assert run.summary["completion_tokens"] == tokens_written(llama) - before

    run = elmjax.resume(run.folder, evaluations=12)
    assert list(run)[: len(first)] == first and run.summary["evaluations"] == 12
    assert run.summary["statuses"].keys() <= {"ok", "unchanged"}
    assert run.summary["completion_tokens"] == tokens_written(llama) - before


def test_the_tokens_of_every_choice_are_billed(llama, server):
    before, asked = tokens_written(llama), request("Write a function that returns 40.", replies=2)
    one, other = server.complete(asked)
    assert one.finished and "return 40" in one.text
    assert one.usage.completion + other.usage.completion == tokens_written(llama) - before
    text = llama.post("/apply-template", json={"messages": asked.prompt}).json()["prompt"]
    tokens = llama.post("/tokenize", json={"content": text}).json()["tokens"]
    assert (one.usage.prompt, other.usage.prompt) == (len(tokens), 0)


def test_a_reply_past_its_limit_is_cut_and_a_prompt_past_the_context_is_refused(server):
    assert not server.complete(request("Write a function.", max_tokens=3))[0].finished
    with pytest.raises(ContextLengthExceeded, match="2048"):
        server.complete(request("word " * 3000))
