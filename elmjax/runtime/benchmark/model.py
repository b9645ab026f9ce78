"""The benchmark's language model, a Llama with random weights, and the same model in NumPy."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from flax import nnx

from elmjax.lm.families import read_architecture
from elmjax.lm.mesh import make_mesh, replicated
from elmjax.lm.transformer import Transformer

# The blocks are those of SmolLM2-135M and of Llama-3.2-1B. There are fewer, to compile sooner.
CPU_MODEL = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9}
CPU_MODEL |= {"num_key_value_heads": 3, "num_hidden_layers": 8, "vocab_size": 16_384}
ACCELERATOR_MODEL = {"hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 32}
ACCELERATOR_MODEL |= {"num_key_value_heads": 8, "num_hidden_layers": 8, "vocab_size": 32_768}


def random_model() -> Transformer:
    """With a copy on each of this host's devices."""
    on_cpu, mesh = jax.default_backend() == "cpu", make_mesh()
    config = {"model_type": "llama", "max_position_embeddings": 1024, "tie_word_embeddings": True}
    shape = read_architecture(config | (CPU_MODEL if on_cpu else ACCELERATOR_MODEL))
    shape = replace(shape, dtype="float32" if on_cpu else "bfloat16")
    model = jax.tree.map(lambda a: a.astype(shape.dtype), Transformer(shape, mesh, nnx.Rngs(0)))
    return jax.device_put(model, replicated(mesh))


def count_parameters(module: nnx.Module) -> int:
    return sum(array.size for array in jax.tree.leaves(module))


def describe(model: Transformer) -> str:
    return f"a {model.shape.dtype} Llama of {count_parameters(model) / 1e6:.0f}M parameters"


def logits_in_numpy(model: Transformer, tokens: Sequence[int]) -> np.ndarray:
    """[time, vocabulary], in float32, with no cache and none of the model's code."""
    shape, time = model.shape, len(tokens)
    turn = np.exp(1j * np.arange(time)[:, None] * shape.rope_frequencies).astype(np.complex64)

    def host(parameter: Any) -> np.ndarray:
        return np.asarray(parameter[...]).astype(np.float32)

    def norm(x: np.ndarray, module: Any) -> np.ndarray:
        return (
            x / np.sqrt((x * x).mean(-1, keepdims=True) + shape.norm_epsilon) * host(module.scale)
        )

    def heads(x: np.ndarray, linear: Any) -> np.ndarray:
        own = (x @ host(linear.weight).T).reshape(time, -1, shape.head_size).swapaxes(0, 1)
        return own.repeat(shape.heads // len(own), axis=0)

    def rotated(x: np.ndarray) -> np.ndarray:
        real, imaginary = np.split(x, 2, axis=-1)
        return (real + 1j * imaginary) * turn

    x = (table := host(model.vocabulary.input.embedding))[list(tokens)]
    for block in model.blocks:
        attention, normed = block.attention, norm(x, block.attention_norm)
        query, key = (rotated(heads(normed, own)) for own in (attention.query, attention.key))
        weights = np.tril(np.exp((query @ key.conj().mT).real / shape.head_size**0.5))
        attended = weights / weights.sum(-1, keepdims=True) @ heads(normed, attention.value)
        x = x + attended.swapaxes(0, 1).reshape(time, -1) @ host(attention.output.weight).T
        normed = norm(x, block.mlp_norm)
        assert block.gate
        gate, up = (normed @ host(linear.weight).T for linear in (block.gate, block.up))
        x = x + gate / (1 + np.exp(-gate)) * up @ host(block.down.weight).T
    return norm(x, model.vocabulary.norm) @ table.T
