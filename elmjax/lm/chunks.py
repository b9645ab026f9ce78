"""Divides the sampler's rows into chunks that fit in memory, and each chunk's rows among trees."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from elmjax.lm import native
from elmjax.lm.device_memory import size_of
from elmjax.lm.kv_cache import abstract_cache, slot_bytes
from elmjax.lm.prefill import power_of_two, prefill_shape
from elmjax.lm.rows import MIN_ROWS, Row, one_cache_per_tree, shared_lanes
from elmjax.lm.transformer import Transformer
from elmjax.lm.tree import Tokens, group_by_prefix

CHUNK_ROWS = 256  # The most in a chunk, for each copy of the model.
CHUNK_BYTES = 4 << 30  # About the most in its caches, likewise, if there is no budget.


class ChunkShape(NamedTuple):
    """The largest sizes of a chunk's arrays, padding included."""

    rows: int
    own_slots: int  # In the cache of each row.
    trees: int
    tree_slots: int


def chunk_shape(model: Transformer, rows: int, longest: int, trees: int, nodes: int) -> ChunkShape:
    """A row adds up to `longest` tokens, and the largest tree has so many `nodes`."""
    padded_rows = power_of_two(rows, MIN_ROWS * model.mesh.shape["data"])
    own_slots = power_of_two(longest, 16)
    return ChunkShape(padded_rows, own_slots, *prefill_shape(model.mesh, trees, nodes))


def chunk_bytes(model: Transformer, chunk: ChunkShape) -> int:
    """The most that a chunk's caches take of each accelerator at one time."""

    def cache_bytes(batch: int, slots: int) -> int:
        layer = abstract_cache(model.shape, model.mesh, batch, slots)[0]
        return model.shape.layers * size_of(layer)

    # A tree's cache is made while that of the last one is still held.
    prefilling = 2 * cache_bytes(model.mesh.shape["data"], chunk.tree_slots)
    # As the rows' cache grows or shrinks there are two, and the smaller is at most half as large.
    decoding = cache_bytes(chunk.rows, chunk.own_slots) * 3 // 2
    if not one_cache_per_tree(model.shape, chunk.trees):
        caches, _ = shared_lanes(model.shape, chunk.trees, chunk.rows)
        decoding += cache_bytes(caches, chunk.tree_slots)
    return cache_bytes(chunk.trees, chunk.tree_slots) + max(prefilling, decoding)


def plan_chunks(
    model: Transformer, rows: Sequence[Row], budget: int | None
) -> Iterator[list[list[int]]]:
    """Each chunk's trees, as the indices of their rows.

    A chunk's caches take at most `budget` bytes of each device, unless one row alone needs more.
    """
    by_prompt: dict[Tokens, list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        if row.max_new_tokens:
            by_prompt[row.prompt].append(index)
    longest = max((row.max_new_tokens for row in rows), default=0)
    limits = _fixed_limits(model, longest) if budget is None else _limits(model, longest, budget)

    # Attention over this many slots doubles a token's cost. The kernel only scans the mask.
    break_even = 16_384 if native.attends(model.shape) else 2 * model.shape.width

    def should_merge(a: int, b: int, both: int) -> bool:
        saves = both * (break_even + both) <= a * (break_even + a) + b * (break_even + b)
        return saves and limits.tree_may_grow(max(a, b), both)

    found = group_by_prefix(by_prompt, should_merge)
    chunk: list[list[int]] = []
    nodes = 0  # Of the chunk's first tree, which is its largest.
    for prefix_group in sorted(found, key=lambda prefix_group: -prefix_group.nodes):
        members = [index for prompt in prefix_group.sequences for index in by_prompt[prompt]]
        max_rows = limits.max_rows(prefix_group.nodes)
        for start in range(0, len(members), max_rows):
            group = members[start : start + max_rows]
            if chunk and not limits.fits(sum(map(len, [*chunk, group])), len(chunk) + 1, nodes):
                yield chunk
                chunk = []
            nodes = nodes if chunk else prefix_group.nodes
            chunk.append(group)
    if chunk:
        yield chunk


class _Limits(NamedTuple):
    fits: Callable[[int, int, int], bool]  # So many rows, in so many trees of so many nodes.
    max_rows: Callable[[int], int]  # In one tree of so many nodes.
    tree_may_grow: Callable[[int, int], bool]  # From so many nodes to so many.


def _fixed_limits(model: Transformer, longest: int) -> _Limits:
    """`CHUNK_BYTES` is split four ways: the rows' own caches, and three copies of the trees'."""
    devices = model.mesh.shape["data"]
    max_slots = CHUNK_BYTES * devices // slot_bytes(model.shape) // 4
    max_rows = max(min(CHUNK_ROWS * devices, max_slots // power_of_two(longest, 16)), 1)
    return _Limits(
        lambda rows, trees, nodes: rows <= max_rows and (trees - 1) * nodes < max_slots,
        lambda nodes: max_rows,
        lambda before, after: True,
    )


def _limits(model: Transformer, longest: int, budget: int) -> _Limits:
    """Whatever takes only the place of padding is allowed, even beyond the budget."""
    most = CHUNK_ROWS * model.mesh.shape["data"]
    bytes_of = cache(partial(chunk_bytes, model))

    def cost(rows: int, trees: int, nodes: int) -> int:
        return bytes_of(chunk_shape(model, rows, longest, trees, nodes))

    def fits(rows: int, trees: int, nodes: int) -> bool:
        return rows <= most and cost(rows, trees, nodes) <= max(budget, cost(1, 1, nodes))

    def max_rows(nodes: int) -> int:
        rows = most
        while not fits(rows, 1, nodes):
            rows //= 2
        return rows

    def tree_may_grow(before: int, after: int) -> bool:
        return cost(1, 1, after) <= max(budget, cost(1, 1, before))

    return _Limits(fits, max_rows, tree_may_grow)
