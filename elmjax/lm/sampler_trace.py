"""The sampler's largest steps, traced on shapes alone."""

from functools import partial
from typing import Any

import jax

from elmjax.lm.attention import KV, SharedCacheIndex, TokenLayout
from elmjax.lm.mesh import split
from elmjax.lm.next_token import Sampling, sample_next_token
from elmjax.lm.prefill import PIECE, power_of_two
from elmjax.lm.sampler import FEWEST_ROWS, wave_limits
from elmjax.lm.transformer import Transformer


def trace_step(
    model: Transformer, rows: int, prompts: int, prompt: int, new: int, sampling: Sampling
) -> tuple[Any, list[Any]]:
    """The caches of a full wave, and the traces of its prefill and of its last step of decoding.

    The rows have so many different `prompts`, each of `prompt` tokens, and each adds `new` tokens.
    """
    shape, mesh, devices = model.shape, model.mesh, model.mesh.shape["data"]

    def array(dtype: Any, *size: int) -> Any:
        return jax.ShapeDtypeStruct(size, dtype, sharding=split(mesh, size, 0, "data"))

    def cache(batch: int, slots: int) -> list[KV]:
        half = array(shape.dtype, batch, shape.kv_heads, slots, shape.head_size)
        return [KV(half, half)] * shape.layers

    room, most_rows = wave_limits(model, new)
    wave, slots = min(rows, most_rows), power_of_two(prompt, 256)
    trees = power_of_two(min(-(-prompts * wave // rows), -(-room // prompt)), devices)
    size, piece = power_of_two(wave, FEWEST_ROWS * devices), array("i4", devices, min(PIECE, slots))
    place = TokenLayout(piece, 0, array("i4", devices, slots))
    prefill = _forward.trace(model, piece, place, cache(devices, slots), None, None, None)

    seated, width = (1, size) if trees == 1 else (min(2 * trees, size), -(-size // trees))
    visible = array(bool, seated, width, slots)
    seating = SharedCacheIndex(array("i4", seated, width), array("i4", size), visible)
    own, shared, tokens = (
        cache(size, power_of_two(new, 16)),
        cache(seated, slots),
        array("i4", size, 1),
    )
    place, uniform = TokenLayout(tokens, 0, None, seating), array("f4", size)
    decode = _forward.trace(model, tokens, place, own, shared, uniform, sampling)
    # Growing or shrinking the batch makes a second cache of the rows, for a moment.
    return [own, own, shared, cache(trees, slots) if trees > 1 else []], [prefill, decode]


@partial(jax.jit, static_argnames="sampling", donate_argnames="cache")
def _forward(
    model: Transformer,
    tokens: jax.Array,
    place: TokenLayout,
    cache: list[KV],
    shared: list[KV] | None,
    uniform: jax.Array,
    sampling: Sampling | None,
) -> tuple[jax.Array, list[KV]]:
    features, cache = model(tokens, place, cache, shared)
    return sample_next_token(
        model.vocabulary.logits(features), uniform, sampling
    ) if sampling else features, cache
