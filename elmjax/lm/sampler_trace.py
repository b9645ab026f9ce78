"""The sampler's largest steps, traced on shapes alone."""

from functools import partial
from typing import Any

import jax

from elmjax.lm.attention import KV, SharedCacheIndex, TokenLayout
from elmjax.lm.mesh import split
from elmjax.lm.next_token import Sampling, sample_next_token
from elmjax.lm.prefill import PREFILL_CHUNK, power_of_two
from elmjax.lm.sampler import MIN_ROWS, chunk_limits
from elmjax.lm.transformer import Transformer


def trace_step(
    model: Transformer, rows: int, prompts: int, prompt: int, new: int, sampling: Sampling
) -> tuple[list[list[KV]], list[jax.stages.Traced]]:
    """The caches of a full chunk, and the traces of its prefill and of its last step of decoding.

    The rows have so many different `prompts`, each of `prompt` tokens, and each adds `new` tokens.
    """
    shape, mesh, devices = model.shape, model.mesh, model.mesh.shape["data"]

    def array(dtype: Any, *size: int) -> Any:
        return jax.ShapeDtypeStruct(size, dtype, sharding=split(mesh, size, 0, "data"))

    def cache(batch: int, slots: int) -> list[KV]:
        half = array(shape.dtype, batch, shape.kv_heads, slots, shape.head_size)
        return [KV(half, half)] * shape.layers

    max_slots, max_rows = chunk_limits(model, new)
    chunk, slots = min(rows, max_rows), power_of_two(prompt, 256)
    trees = power_of_two(min(-(-prompts * chunk // rows), -(-max_slots // prompt)), devices)
    size = power_of_two(chunk, MIN_ROWS * devices)
    piece = array("i4", devices, min(PREFILL_CHUNK, slots))
    layout = TokenLayout(piece, 0, array("i4", devices, slots))
    prefill = _forward.trace(model, piece, layout, cache(devices, slots), None, None, None)

    caches, width = (1, size) if trees == 1 else (min(2 * trees, size), -(-size // trees))
    mask = array(bool, caches, width, slots)
    shared_index = SharedCacheIndex(array("i4", caches, width), array("i4", size), mask)
    own, shared = cache(size, power_of_two(new, 16)), cache(caches, slots)
    tokens = array("i4", size, 1)
    layout, uniform = TokenLayout(tokens, 0, None, shared_index), array("f4", size)
    decode = _forward.trace(model, tokens, layout, own, shared, uniform, sampling)
    # Growing or shrinking the batch makes a second cache of the rows, for a moment.
    return [own, own, shared, cache(trees, slots) if trees > 1 else []], [prefill, decode]


@partial(jax.jit, static_argnames="sampling", donate_argnames="cache")
def _forward(
    model: Transformer,
    tokens: jax.Array,
    layout: TokenLayout,
    cache: list[KV],
    shared: list[KV] | None,
    uniform: jax.Array,
    sampling: Sampling | None,
) -> tuple[jax.Array, list[KV]]:
    features, cache = model(tokens, layout, cache, shared)
    if sampling:
        return sample_next_token(model.logits(features), uniform, sampling), cache
    return features, cache
