"""Reads and writes Hugging Face checkpoints. Their names for tensors appear only in this file."""

import zlib
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh
from safetensors.numpy import save_file

from elmjax.core import UsageError
from elmjax.lm.architecture import Architecture
from elmjax.lm.mesh import parameter_sharding
from elmjax.lm.tensors import SAFETENSORS, open_tensors
from elmjax.lm.transformer import Transformer


class Naming(NamedTuple):
    trunk: str  # Comes before every name but the head's; some checkpoints leave it out.
    blocks: str
    ends: dict[str, str]
    parts: dict[str, str]  # Projections with one name are fused, in the order given here.
    stripes: int = 1  # A fused tensor takes turns among its projections this many times.
    transposed: bool = False  # Projections are stored as [inputs, outputs].


HEAD = "lm_head"
LLAMA = Naming(
    "model.",
    "layers",
    {"input": "embed_tokens", "norm": "norm"},
    {
        "attention_norm": "input_layernorm",
        "query": "self_attn.q_proj",
        "key": "self_attn.k_proj",
        "value": "self_attn.v_proj",
        "output": "self_attn.o_proj",
        "query_norm": "self_attn.q_norm",
        "key_norm": "self_attn.k_norm",
        "mlp_norm": "post_attention_layernorm",
        "gate": "mlp.gate_proj",
        "up": "mlp.up_proj",
        "down": "mlp.down_proj",
    },
)
GPT2 = Naming(
    "transformer.",
    "h",
    {"input": "wte", "positions": "wpe", "norm": "ln_f"},
    {
        "attention_norm": "ln_1",
        **dict.fromkeys(("query", "key", "value"), "attn.c_attn"),
        "output": "attn.c_proj",
        "mlp_norm": "ln_2",
        "up": "mlp.c_fc",
        "down": "mlp.c_proj",
    },
    transposed=True,
)
CODEGEN = GPT2._replace(
    parts={
        "attention_norm": "ln_1",
        **dict.fromkeys(("query", "value", "key"), "attn.qkv_proj"),
        "output": "attn.out_proj",
        "up": "mlp.fc_in",
        "down": "mlp.fc_out",
    },
    stripes=4,
    transposed=False,
)
NAMINGS = {"llama": LLAMA, "qwen2": LLAMA, "qwen3": LLAMA, "gpt2": GPT2, "codegen": CODEGEN}


class Stored(NamedTuple):
    """One tensor of a checkpoint, and the parameters that it holds."""

    name: str
    parameters: list[tuple[tuple[Any, ...], Any]]  # (path, variable)
    stripes: int
    transposed: bool


def read_transformer(folder: Path, shape: Architecture, mesh: Mesh) -> tuple[Transformer, int]:
    """The model, spread over the mesh, and a checksum of its architecture and stored weights."""
    graph, state = nnx.split(nnx.eval_shape(lambda: Transformer(shape, mesh, nnx.Rngs(0))))
    tensors, trunk = open_tensors(folder), NAMINGS[shape.family].trunk
    checksum = zlib.crc32(repr(replace(shape, dtype="")).encode())
    for name, parameters, stripes, transposed in _layout(state, shape):
        if not (read := tensors.get(name) or tensors.get(name.removeprefix(trunk))):
            raise UsageError(f"the checkpoint in {folder} lacks the tensor {name}")
        stored = read()
        checksum = zlib.crc32(stored.view(np.uint8).data, checksum)
        array, (outputs, *rest) = stored.T if transposed else stored, parameters[0][1].shape
        if array.shape != (outputs * len(parameters), *rest):
            raise UsageError(f"{name} in {folder} has the shape {stored.shape}, unlike config.json")
        parts = array.reshape(stripes, len(parameters), -1, *rest).swapaxes(0, 1)
        for (path, parameter), part in zip(parameters, parts, strict=True):
            value = np.ascontiguousarray(part.reshape(parameter.shape), jnp.dtype(shape.dtype))
            parameter.set_value(jax.device_put(value, parameter_sharding(mesh, path, value.shape)))
    return nnx.merge(graph, state), checksum


def write_weights(model: Transformer, folder: Path) -> None:
    """Of a model without adapters."""
    tensors = {}
    for name, parameters, stripes, transposed in _layout(nnx.state(model), model.shape):
        parts = [np.asarray(parameter.get_value()) for _, parameter in parameters]
        rest = parts[0].shape[1:]
        array = np.stack([part.reshape(stripes, -1, *rest) for part in parts], 1).reshape(-1, *rest)
        tensors[name] = np.ascontiguousarray(array.T if transposed else array)
    save_file(tensors, folder / SAFETENSORS, metadata={"format": "pt"})


def _layout(state: nnx.State, shape: Architecture) -> list[Stored]:
    naming, by_name = NAMINGS[shape.family], defaultdict(list)
    for path, parameter in nnx.to_flat_state(state):
        if path[0] == "blocks":
            owner = f"{naming.trunk}{naming.blocks}.{path[1]}.{naming.parts[str(path[-2])]}"
        else:
            owner = naming.trunk + naming.ends[str(path[1])] if path[1] in naming.ends else HEAD
        by_name[f"{owner}.{'bias' if path[-1] == 'bias' else 'weight'}"].append((path, parameter))
    layout = []
    for name, parameters in by_name.items():
        if fused := len(parameters) > 1:
            parameters.sort(key=lambda item: list(naming.parts).index(str(item[0][-2])))
        transposed = naming.transposed and parameters[0][0][0] == "blocks"
        layout.append(Stored(name, parameters, naming.stripes if fused else 1, transposed))
    return layout
