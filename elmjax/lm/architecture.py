"""What sets one decoder apart from another, and how to read that from a config.json."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from elmjax.core import UsageError

ACTIVATIONS = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The defaults are Llama's."""

    family: str  # Decides only what a checkpoint calls the tensors.
    vocabulary: int
    width: int
    hidden: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    context: int
    norm_epsilon: float
    activation: str
    tied_embeddings: bool
    # Radians per position, for each pair of rotated features. With none, positions are learned.
    rope_frequencies: tuple[float, ...] = ()
    rope_gain: float = 1.0
    rope_neighbours: bool = False  # A pair is two neighbours, not two features half a head apart.
    centred_norm: bool = False  # LayerNorm, not RMSNorm.
    head_norm: bool = False  # Queries and keys are normalised.
    gated: bool = True
    parallel: bool = False  # Attention and MLP read the same input.
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    logit_bias: bool = False
    dtype: str = "float32"  # Of the operands of products. Their sums, and all else, are float32.


def read_architecture(config: dict[str, Any]) -> Architecture:
    """Translate a config.json, refusing whatever the transformer would get wrong."""
    if not isinstance(family := config.get("model_type"), str) or family not in FAMILIES:
        raise UsageError(
            f"the architecture {family!r} is not supported; these are: {', '.join(FAMILIES)}"
        )
    if config.get("quantization_config"):
        raise UsageError("quantised checkpoints are not supported")
    try:
        return FAMILIES[family](config)
    except UsageError:
        raise
    except KeyError as key:
        raise UsageError(f"the model's config.json lacks {key}") from None
    except (TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise UsageError(f"the model's config.json holds a bad value: {error}") from None


def _llama_like(config: dict[str, Any]) -> Architecture:
    family, heads = config["model_type"], config["num_attention_heads"]
    usual_head = 128 if family == "qwen3" else config["hidden_size"] // heads
    head_size = config.get("head_dim") or usual_head
    context = config.get("max_position_embeddings", 2048)
    frequencies, gain = _rope(config, head_size, context)
    if config.get("use_sliding_window"):  # Within one window, it is plain attention.
        context = min(context, config.get("sliding_window", 4096) or context)
    bias = family != "qwen2" and config.get("attention_bias", False)
    return Architecture(
        family=family,
        vocabulary=config["vocab_size"],
        width=config["hidden_size"],
        hidden=config["intermediate_size"],
        layers=config["num_hidden_layers"],
        heads=heads,
        kv_heads=config.get("num_key_value_heads") or heads,
        head_size=head_size,
        context=context,
        norm_epsilon=config.get("rms_norm_eps", 1e-6),
        activation=_activation(config.get("hidden_act", "silu")),
        tied_embeddings=config.get("tie_word_embeddings", False),
        rope_frequencies=tuple(frequencies.astype(np.float32).tolist()),
        rope_gain=gain,
        head_norm=family == "qwen3",
        qkv_bias=bias or family == "qwen2",
        output_bias=bias,
        mlp_bias=family == "llama" and config.get("mlp_bias", False),
    )


def _gpt_like(config: dict[str, Any]) -> Architecture:
    if config.get("scale_attn_by_inverse_layer_idx") or not config.get("scale_attn_weights", True):
        raise UsageError("attention scaled other than by the head's size is not supported")
    codegen, width, heads = config["model_type"] == "codegen", config["n_embd"], config["n_head"]
    rotated = (config.get("rotary_dim", 64) or width // heads) if codegen else 0
    return Architecture(
        family=config["model_type"],
        vocabulary=config["vocab_size"],
        width=width,
        hidden=config.get("n_inner") or 4 * width,
        layers=config["n_layer"],
        heads=heads,
        kv_heads=heads,
        head_size=width // heads,
        context=config.get("n_positions", 2048 if codegen else 1024),
        norm_epsilon=config.get("layer_norm_epsilon", 1e-5),
        activation=_activation(config.get("activation_function", "gelu_new")),
        tied_embeddings=config.get("tie_word_embeddings", not codegen),
        rope_frequencies=tuple(10_000 ** -(i / rotated) for i in range(0, rotated, 2)),
        rope_neighbours=codegen,
        centred_norm=True,
        gated=False,
        parallel=codegen,
        qkv_bias=not codegen,
        output_bias=not codegen,
        mlp_bias=True,
        logit_bias=codegen,
    )


def _activation(name: str) -> str:
    if name not in ACTIVATIONS:
        raise UsageError(f"the activation {name!r} is not supported")
    return ACTIVATIONS[name]


def _rope(config: dict[str, Any], head_size: int, context: int) -> tuple[np.ndarray, float]:
    """The frequencies, and the gain of queries and keys."""
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    default = config.get("rope_parameters") or {}
    base = rope.get("rope_theta", default.get("rope_theta", config.get("rope_theta", 10_000)))
    if (config | rope).get("partial_rotary_factor") not in (None, 1):
        raise UsageError("a partial_rotary_factor is not supported")
    frequencies = float(base) ** -(np.arange(0, head_size, 2) / head_size)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind in ("default", "dynamic"):  # Dynamic scaling begins where the context ends.
        return frequencies, 1.0
    if kind == "linear":
        return frequencies / rope["factor"], 1.0
    if kind not in ("llama3", "yarn") or rope.get("mscale"):
        raise UsageError(f"the rope scaling {kind!r} is not supported")

    # Both stretch slow frequencies and keep fast ones, with a ramp between.
    trained = rope.get("original_max_position_embeddings", context)
    factor, turns = rope["factor"] or context / trained, frequencies * trained / (2 * math.pi)
    if kind == "llama3":
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        gain = 1.0
    else:  # Peng et al. 2023; the ramp is linear in a frequency's index.
        limits = rope.get("beta_fast") or 32, rope.get("beta_slow") or 1
        fast, slow = (head_size / 2 * math.log(turns[0] / limit, base) for limit in limits)
        if rope.get("truncate", True):
            fast, slow = math.floor(fast), math.ceil(slow)
        kept = np.interp(range(len(turns)), [max(fast, 0), min(slow, head_size - 1) + 1e-9], [1, 0])
        gain = rope.get("attention_factor") or 1 + 0.1 * math.log(max(factor, 1))
    return frequencies * (kept + (1 - kept) / factor), float(gain)


FAMILIES = {
    "llama": _llama_like,
    "qwen2": _llama_like,
    "qwen3": _llama_like,
    "gpt2": _gpt_like,
    "codegen": _gpt_like,
}
