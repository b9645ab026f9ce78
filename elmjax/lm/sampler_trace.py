"""The sampler's largest steps on an accelerator, traced on shapes alone."""

from functools import partial
from typing import Any

import jax

from elmjax.lm.attention import KV, SharedCacheIndex, TokenLayout
from elmjax.lm.chunks import ChunkShape, chunk_bytes, chunk_shape, plan_chunks
from elmjax.lm.decode_loop import END_TOKENS, MAX_STEPS, LoopInputs, decode_tokens
from elmjax.lm.kv_cache import abstract_cache
from elmjax.lm.mesh import split
from elmjax.lm.next_token import Sampling, TokenSampler
from elmjax.lm.prefill import PREFILL_CHUNK
from elmjax.lm.rows import Row, shared_lanes
from elmjax.lm.transformer import Transformer


def largest_chunk(
    model: Transformer, rows: int, prompts: int, prompt: int, new: int, budget: int
) -> ChunkShape:
    """Of those that the sampler makes, if its caches may take `budget` bytes of each device.

    The rows have so many different `prompts`, each of `prompt` tokens, and each adds `new` tokens.
    """
    texts = [(number,) * prompt for number in range(prompts)]
    requests = [Row(texts[row % prompts], 0, new, lambda new: False) for row in range(rows)]
    shapes = {
        chunk_shape(model, sum(map(len, trees)), new, len(trees), prompt)
        for trees in plan_chunks(model, requests, budget)
    }
    smallest = chunk_shape(model, 1, new, 1, prompt)
    return max(sorted(shapes), key=partial(chunk_bytes, model), default=smallest)


def trace_step(
    model: Transformer, chunk: ChunkShape, sampling: Sampling
) -> list[jax.stages.Traced]:
    """The traces of a chunk's prefill, and of its largest call of decoding."""
    shape, mesh, devices = model.shape, model.mesh, model.mesh.shape["data"]
    rows, slots, cache = chunk.rows, chunk.tree_slots, partial(abstract_cache, shape, mesh)

    def array(dtype: Any, *size: int) -> Any:
        return jax.ShapeDtypeStruct(size, dtype, sharding=split(mesh, size, 0, "data"))

    piece = array("i4", devices, min(PREFILL_CHUNK, slots))
    layout = TokenLayout(piece, 0, array("i4", devices, slots))
    prefill = _forward.trace(model, piece, layout, cache(devices, slots))

    caches, width = shared_lanes(shape, chunk.trees, rows)
    numbers, mask = array("i4", rows), array(bool, caches, width, slots)
    index = SharedCacheIndex(array("i4", caches, width), numbers, mask)
    ends, uniform = array("i4", rows, END_TOKENS), array("f4", rows, MAX_STEPS)
    banned = array("u1", rows, -(-shape.vocabulary // 8))
    inputs = LoopInputs(numbers, numbers, numbers, ends, uniform, banned)
    own, shared = cache(rows, chunk.own_slots), cache(caches, slots)
    sampler = TokenSampler.of(sampling, shape.vocabulary)
    return [prefill, decode_tokens.trace(model, inputs, 0, MAX_STEPS, own, shared, index, sampler)]


@partial(jax.jit, donate_argnames="cache")
def _forward(
    model: Transformer, tokens: jax.Array, layout: TokenLayout, cache: list[KV]
) -> tuple[jax.Array, list[KV]]:
    return model(tokens, layout, cache)
