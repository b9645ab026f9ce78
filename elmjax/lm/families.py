"""Reads an architecture from the config.json of each family of models."""

import math
import re
from dataclasses import replace
from typing import Any

from elmjax.core import UsageError
from elmjax.lm.architecture import Architecture
from elmjax.lm.rope import read_rope

ACTIVATIONS = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}
# What transformers takes for a key that a config.json leaves out, where that is not Llama's value.
DEFAULTS: dict[str, dict[str, Any]] = {
    "mistral": {
        "num_key_value_heads": 8,
        "max_position_embeddings": 131_072,
        "sliding_window": 4096,
    },
    "phi3": {
        "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
    },
    "gemma3_text": {
        **{"vocab_size": 262_208, "max_position_embeddings": 131_072, "tie_word_embeddings": True},
        **{"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256},
        **{"query_pre_attn_scalar": 256, "hidden_activation": "gelu_pytorch_tanh"},
        **{"sliding_window": 4096, "sliding_window_pattern": 6},
        **{"rope_theta": 1_000_000, "rope_local_base_freq": 10_000},
    },
}
# The keys for biases that a family's code ignores, whatever a config.json says.
IGNORED_BIASES = {
    **dict.fromkeys(("qwen2", "mistral", "phi3"), ("attention_bias", "mlp_bias")),
    **dict.fromkeys(("qwen3", "gemma3_text"), ("mlp_bias",)),
}
# Microsoft's checkpoints still name the code that has since become transformers' own Phi-3.
PHI3_CODE = re.compile(
    r"(microsoft/[\w.-]+--)?"
    r"(configuration_phi3\.Phi3Config|modeling_phi3\.Phi3ForCausalLM)"
)


def read_architecture(config: dict[str, Any]) -> Architecture:
    """Translate a config.json, refusing whatever the transformer would get wrong."""
    config = language_part(config)
    if not isinstance(family := config.get("model_type"), str) or family not in FAMILIES:
        raise UsageError(
            f"the architecture {family!r} is not supported; these are: {', '.join(FAMILIES)}"
        )
    if config.get("quantization_config"):
        raise UsageError("quantised checkpoints are not supported")
    try:
        _refuse_own_code(config)
        return FAMILIES[family](DEFAULTS.get(family, {}) | config)
    except UsageError:
        raise
    except KeyError as key:
        raise UsageError(f"the model's config.json lacks {key}") from None
    except (TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise UsageError(f"the model's config.json holds a bad value: {error}") from None


def language_part(config: dict[str, Any]) -> dict[str, Any]:
    """Gemma 3's larger models also read pictures. This is the config of their language model."""
    if config.get("model_type") != "gemma3" or not isinstance(config.get("text_config"), dict):
        return config
    kept = "auto_map", "quantization_config", "eos_token_id"
    outer = {key: config[key] for key in kept if config.get(key) is not None}
    named = {"model_type": "gemma3_text", "architectures": ["Gemma3ForCausalLM"]}
    return config["text_config"] | outer | named


def _refuse_own_code(config: dict[str, Any]) -> None:
    """Such a model may keep a family's name and tensors, and compute something else from them."""
    family = config["model_type"]
    # The tokenizer is read from tokenizer.json, whatever class is named for it.
    classes = [c for role, c in (config.get("auto_map") or {}).items() if role != "AutoTokenizer"]
    if own := [c for c in classes if not (family == "phi3" and PHI3_CODE.fullmatch(str(c)))]:
        raise UsageError(
            f"the auto_map in the model's config.json names code of its own ({own[0]!r}), which "
            f"elmjax does not run; if the model is a plain {family}, delete auto_map from a copy"
        )


def _llama_like(config: dict[str, Any]) -> Architecture:
    family, heads = config["model_type"], config["num_attention_heads"]
    usual_head = 128 if family == "qwen3" else config["hidden_size"] // heads
    head_size = config.get("head_dim") or usual_head
    frequencies, gain, context = read_rope(config, head_size)
    if config.get("use_sliding_window"):  # Within one window, it is plain attention.
        context = min(context, config.get("sliding_window", 4096) or context)
    config = config | dict.fromkeys(IGNORED_BIASES.get(family, ()), False)
    bias = config.get("attention_bias", False)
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
        rope_frequencies=frequencies,
        rope_gain=gain,
        head_norm=family == "qwen3",
        qkv_bias=bias or family == "qwen2",
        output_bias=bias,
        mlp_bias=config.get("mlp_bias", False),
    )


def _windowed(config: dict[str, Any]) -> Architecture:
    kinds = config.get("layer_types") or ()
    if unknown := set(kinds) - {"sliding_attention", "full_attention"}:
        raise UsageError(f"the layer type {unknown.pop()!r} is not supported")
    return replace(
        _llama_like(config),
        window=config.get("sliding_window") or 0,
        unwindowed_layers=tuple(i for i, kind in enumerate(kinds) if kind == "full_attention"),
    )


def _granite(config: dict[str, Any]) -> Architecture:
    return replace(
        _llama_like(config),
        score_divisor=1 / config.get("attention_multiplier", 1),
        input_gain=float(config.get("embedding_multiplier", 1)),
        residual_gain=float(config.get("residual_multiplier", 1)),
        logit_gain=1 / config.get("logits_scaling", 1),
    )


def _gemma3(config: dict[str, Any]) -> Architecture:
    for key in ("attn_logit_softcapping", "final_logit_softcapping", "use_bidirectional_attention"):
        if config.get(key):
            raise UsageError(f"{key} is not supported")
    ropes, period = config.get("rope_parameters") or {}, config["sliding_window_pattern"]
    kinds = config.get("layer_types") or [
        "sliding_attention" if (layer + 1) % period else "full_attention"
        for layer in range(config["num_hidden_layers"])
    ]
    local = {"rope_theta": config["rope_local_base_freq"], "rope_scaling": None}
    local["rope_parameters"] = ropes.get("sliding_attention")
    if (local_rope := read_rope(config | local, config["head_dim"])).gain != 1:
        raise UsageError("yarn is not supported in layers with a sliding window")
    full = {"layer_types": kinds, "rope_parameters": ropes.get("full_attention")}
    return replace(
        _windowed(config | full | {"hidden_act": config["hidden_activation"]}),
        head_norm=True,
        window_rope_frequencies=local_rope.frequencies,
        score_divisor=math.sqrt(config["query_pre_attn_scalar"]),
        embedding_gain=math.sqrt(config["hidden_size"]),
        offset_norm=True,
        output_norms=True,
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


FAMILIES = {
    "llama": _llama_like,
    "qwen2": _llama_like,
    "qwen3": _llama_like,
    "mistral": _windowed,
    "phi3": _windowed,
    "granite": _granite,
    "gemma3_text": _gemma3,
    "gpt2": _gpt_like,
    "codegen": _gpt_like,
}
