"""Reads Hugging Face checkpoints. Their names for things appear in this file and nowhere else."""

import json
import math
import zlib
from dataclasses import astuple
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx
from safetensors import SafetensorError, safe_open

from elmjax.core import UsageError
from elmjax.lm.transformer import Architecture, Transformer

VOCABULARY_NAMES = {"input": "model.embed_tokens", "norm": "model.norm", "output": "lm_head"}
BLOCK_NAMES = {
    "attention_norm": "input_layernorm",
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "output": "self_attn.o_proj",
    "mlp_norm": "post_attention_layernorm",
    "gate": "mlp.gate_proj",
    "up": "mlp.up_proj",
    "down": "mlp.down_proj",
}


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    if not isinstance(content, dict):
        raise UsageError(f"{path} does not hold a JSON object")
    return content


def read_architecture(config: dict[str, Any]) -> Architecture:
    """Translate a config.json, refusing whatever the transformer would get wrong."""
    if (kind := config.get("model_type")) != "llama":
        raise UsageError(f"the architecture {kind!r} is not supported; Llama-family models are")
    if (activation := config.get("hidden_act", "silu")) != "silu":
        raise UsageError(f"the activation {activation!r} is not supported")
    if config.get("quantization_config"):
        raise UsageError("quantised checkpoints are not supported")
    try:
        heads = config["num_attention_heads"]
        head_size = config.get("head_dim") or config["hidden_size"] // heads
        return Architecture(
            vocabulary=config["vocab_size"],
            width=config["hidden_size"],
            hidden=config["intermediate_size"],
            layers=config["num_hidden_layers"],
            heads=heads,
            kv_heads=config.get("num_key_value_heads") or heads,
            head_size=head_size,
            context=config.get("max_position_embeddings", 2048),
            rope_frequencies=tuple(
                _rope_frequencies(config, head_size).astype(np.float32).tolist()
            ),
            norm_epsilon=config.get("rms_norm_eps", 1e-6),
            attention_bias=config.get("attention_bias", False),
            mlp_bias=config.get("mlp_bias", False),
            tied_embeddings=config.get("tie_word_embeddings", False),
        )
    except KeyError as key:
        raise UsageError(f"the model's config.json lacks {key}") from None


def _rope_frequencies(config: dict[str, Any], head_size: int) -> np.ndarray:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    base = rope.get("rope_theta", config.get("rope_theta", 10_000))
    frequencies = float(base) ** -(np.arange(0, head_size, 2) / head_size)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "default":
        return frequencies
    if kind == "linear":
        return frequencies / rope["factor"]
    if kind == "llama3":  # Slow frequencies are stretched, fast ones kept, with a ramp between.
        turns = frequencies * rope["original_max_position_embeddings"] / (2 * math.pi)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        return frequencies * (kept + (1 - kept) / rope["factor"])
    raise UsageError(f"the rope scaling {kind!r} is not supported")


def read_end_tokens(folder: Path) -> frozenset[int]:
    """The tokens with which the model ends a text."""
    tokens: set[int] = set()
    for path in (folder / "config.json", folder / "generation_config.json"):
        if path.exists() and (end := read_json(path).get("eos_token_id")) is not None:
            tokens.update(end if isinstance(end, list) else [end])
    return frozenset(tokens)


def read_transformer(folder: Path) -> tuple[Transformer, str]:
    """The model in float32, and a checksum of its architecture, tokenizer and weights."""
    shape = read_architecture(read_json(folder / "config.json"))
    graph, state = nnx.split(nnx.eval_shape(lambda: Transformer(shape, nnx.Rngs(0))))
    files = _open_weights(folder)
    checksum = zlib.crc32(repr([*astuple(shape), *sorted(read_end_tokens(folder))]).encode())
    if (tokenizer := folder / "tokenizer.json").exists():
        checksum = zlib.crc32(tokenizer.read_bytes(), checksum)
    for path, parameter in nnx.to_flat_state(state):
        if (name := _foreign_name(path)) not in files:
            raise UsageError(f"the checkpoint in {folder} lacks the tensor {name}")
        stored = files[name].get_tensor(name)
        checksum = zlib.crc32(stored.view(np.uint8), checksum)
        if stored.shape != parameter.shape:
            raise UsageError(f"{name} in {folder} has the shape {stored.shape}, unlike config.json")
        parameter.set_value(jax.device_put(stored.astype(np.float32)))
    return nnx.merge(graph, state), f"{checksum:08x}"


def _open_weights(folder: Path) -> dict[str, Any]:
    """Each tensor's name, and the open file that holds it."""
    index = folder / "model.safetensors.index.json"
    if (folder / "model.safetensors").exists():
        shards = {"model.safetensors"}
    elif index.exists():
        shards = set(read_json(index).get("weight_map", {}).values())
    else:
        raise UsageError(f"{folder} holds no model.safetensors; other formats are not read")
    files = {}
    for shard in shards:
        try:
            file = safe_open(folder / shard, framework="numpy")
        except (OSError, SafetensorError) as error:
            raise UsageError(f"cannot read {folder / shard}: {error}") from None
        files.update(dict.fromkeys(file.keys(), file))
    return files


def _foreign_name(path: tuple[Any, ...]) -> str:
    suffix = "bias" if path[-1] == "bias" else "weight"
    if path[0] == "vocabulary":
        return f"{VOCABULARY_NAMES[path[1]]}.{suffix}"
    return f"model.layers.{path[1]}.{BLOCK_NAMES[path[-2]]}.{suffix}"
