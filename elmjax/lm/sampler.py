"""Batched, KV-cached decoding of token sequences.

Prompts are gathered into trees, so whatever they have in common runs through the model once. Each
row then reads its own branch of its tree's cache, and keeps a cache only of the tokens it adds.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from random import Random

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import ArrayLike

from elmjax.core import UsageError
from elmjax.lm import native
from elmjax.lm.architecture import Architecture
from elmjax.lm.attention import KV, SharedCacheIndex, TokenLayout
from elmjax.lm.mesh import shard_batch, split
from elmjax.lm.next_token import Sampling, sample_next_token
from elmjax.lm.prefill import empty_cache, power_of_two, prefill
from elmjax.lm.transformer import Transformer
from elmjax.lm.tree import Tokens, build_tree, group_by_prefix, padded

# One chunk of decoding holds at most this many rows, and about this many bytes of caches, a device.
CHUNK_ROWS, CHUNK_BYTES = 256, 4 << 30
MIN_ROWS = 8


@dataclass(frozen=True)
class Row:
    """A request for one completion."""

    prompt: Tokens  # Not empty.
    seed: int
    max_new_tokens: int
    is_done: Callable[[list[int]], bool]  # Asked after each new token.
    # Asked before each new token: which it may be, as indices or a mask; None for any.
    allowed: Callable[[list[int]], np.ndarray | None] = lambda new: None


@dataclass
class _ActiveRow:
    row: Row
    tree: int  # In its chunk.
    node: int  # Where its prompt ends.
    rng: Random
    new: list[int] = field(default_factory=list)

    def take(self, token: int) -> bool:
        """Whether it wants more."""
        self.new.append(token)
        return not self.row.is_done(self.new) and len(self.new) < self.row.max_new_tokens


def sample(
    model: Transformer, rows: Sequence[Row], sampling: Sampling, vectors: ArrayLike | None = None
) -> list[list[int]]:
    """The new tokens of each row. A row's tokens depend on its seed, not on the other rows."""
    for row in rows:
        if len(row.prompt) + row.max_new_tokens > model.shape.context:
            raise UsageError(
                f"a prompt of {len(row.prompt)} tokens and {row.max_new_tokens} new ones do not "
                f"fit the model's context of {model.shape.context}"
            )
    outputs: list[list[int]] = [[] for _ in rows]
    for chunk in _chunks(model, rows):
        trees, active = [], []
        for number, group in enumerate(chunk):
            tree, paths = build_tree(rows[index].prompt for index in group)
            trees.append(tree)
            for index in group:
                row = rows[index]
                node = paths[row.prompt][-1]
                active.append(_ActiveRow(row, number, node, Random(row.seed), outputs[index]))
        shared, features = prefill(model, trees, vectors)
        reach = padded(trees, shared[0].keys.shape[2]).reach
        _decode(model, active, [features[r.tree][r.node] for r in active], shared, reach, sampling)
    return outputs


def chunk_limits(model: Transformer, longest: int) -> tuple[int, int]:
    """The most cache slots and the most rows in a chunk, if a row adds up to `longest` tokens.

    The memory is split four ways: the rows' own caches, and three copies of the trees' caches.
    """
    devices = model.mesh.shape["data"]
    max_slots = CHUNK_BYTES * devices // _slot_bytes(model.shape) // 4
    return max_slots, max(min(CHUNK_ROWS * devices, max_slots // power_of_two(longest, 16)), 1)


def _chunks(model: Transformer, rows: Sequence[Row]) -> Iterator[list[list[int]]]:
    """Each chunk's trees, as the indices of their rows."""
    shape = model.shape
    by_prompt: dict[Tokens, list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        if row.max_new_tokens:
            by_prompt[row.prompt].append(index)

    # Attention over this many slots doubles a token's cost. The kernel only scans the mask.
    break_even = 16_384 if native.attends(shape) else 2 * shape.width

    def should_merge(a: int, b: int, both: int) -> bool:
        return both * (break_even + both) <= a * (break_even + a) + b * (break_even + b)

    max_slots, max_rows = chunk_limits(model, max((row.max_new_tokens for row in rows), default=0))
    found = group_by_prefix(by_prompt, should_merge)
    chunk: list[list[int]] = []
    slots = 0
    for prefix_group in sorted(found, key=lambda prefix_group: -prefix_group.nodes):
        members = [index for prompt in prefix_group.sequences for index in by_prompt[prompt]]
        for start in range(0, len(members), max_rows):
            group = members[start : start + max_rows]
            if chunk and (
                sum(map(len, [*chunk, group])) > max_rows or len(chunk) * slots >= max_slots
            ):
                yield chunk
                chunk = []
            slots = slots if chunk else prefix_group.nodes
            chunk.append(group)
    if chunk:
        yield chunk


def _decode(
    model: Transformer,
    active: list[_ActiveRow],
    first_features: list[np.ndarray],
    prefilled: list[KV],
    reach: np.ndarray,
    sampling: Sampling,
) -> None:
    """Sample tokens until every row is done, shrinking the batch as rows finish."""
    mesh, least = model.mesh, MIN_ROWS * model.mesh.shape["data"]
    spare = power_of_two(len(active), least) - len(active)
    first = np.stack(first_features + first_features[-1:] * spare)
    features: ArrayLike = shard_batch(mesh, first[:, None])
    batch: dict[int, _ActiveRow] = dict(enumerate(active))  # By their place in the arrays.
    cache: list[KV] = []
    size = slots = 0

    for slot in count():
        logits = _mask_logits(model.logits(features), batch)
        uniform = np.zeros(len(logits), np.float32)
        uniform[list(batch)] = [r.rng.random() for r in batch.values()]
        sampled = np.asarray(sample_next_token(logits, uniform, sampling)).tolist()
        if not (batch := {place: r for place, r in batch.items() if r.take(sampled[place])}):
            return

        if slot == slots or power_of_two(len(batch), least) < size:
            size = power_of_two(len(batch), least)
            if slot == slots:  # Spare slots cost a small model less than another compilation does.
                slots = 4 * slots or (64 if _slot_bytes(model.shape) < 8192 else 16)
                slots = min(slots, power_of_two(max(r.row.max_new_tokens for r in active), 16))
            if cache:
                cache = _select(cache, np.resize(list(batch), size), slots, mesh)
            else:
                cache = empty_cache(model.shape, mesh, size, slots)
            batch = dict(enumerate(batch.values()))
            shared, index = _index_shared_caches(model, [*batch.values()], size, prefilled, reach)
        tokens, positions = np.zeros((2, size, 1), np.int32)
        tokens[list(batch), 0] = [r.new[-1] for r in batch.values()]
        positions[list(batch), 0] = [len(r.row.prompt) + slot for r in batch.values()]
        inputs, places = shard_batch(mesh, (tokens, positions))
        features, cache = model(inputs, TokenLayout(places, slot, None, index), cache, shared)


def _index_shared_caches(
    model: Transformer, active: list[_ActiveRow], size: int, prefilled: list[KV], reach: np.ndarray
) -> tuple[list[KV], SharedCacheIndex]:
    """The caches to share, and each row's lane in them. One shape serves any division of rows.

    To the kernel an empty lane costs nothing. For XLA, a tree with many rows gets several caches.
    """
    trees, slots = len(prefilled[0].keys), reach.shape[1]
    one_cache_per_tree = trees == 1 or native.attends(model.shape)
    caches = trees if one_cache_per_tree else min(2 * trees, size)
    width = size if one_cache_per_tree else -(-size // trees)
    held, rows = np.zeros(caches, np.int32), np.zeros((caches, width), np.int32)
    lanes, mask = np.zeros(size, np.int32), np.zeros((caches, width, slots), bool)
    cache = lane = -1
    for place, r in enumerate(active):  # They are in the order of their trees.
        if cache < 0 or lane + 1 == width or held[cache] != r.tree:
            cache, lane = r.tree if one_cache_per_tree else cache + 1, -1
        lane += 1
        held[cache], rows[cache, lane], lanes[place] = r.tree, place, cache * width + lane
        mask[cache, lane, : r.node + 1] = reach[r.tree, : r.node + 1] > r.node
    shared = prefilled if one_cache_per_tree else _select(prefilled, held, slots, model.mesh)
    return shared, shard_batch(model.mesh, SharedCacheIndex(rows, lanes, mask))


def _mask_logits(logits: jax.Array, batch: dict[int, _ActiveRow]) -> jax.Array:
    limits = {place: r.row.allowed(r.new) for place, r in batch.items()}
    if all(tokens is None for tokens in limits.values()):
        return logits
    mask = np.ones(logits.shape, bool)
    for place, tokens in limits.items():
        if tokens is not None:
            mask[place] = False
            mask[place, 0, tokens] = True
    return jnp.where(mask, logits, -jnp.inf)


def _select(cache: list[KV], rows: np.ndarray, slots: int, mesh: Mesh) -> list[KV]:
    return [KV(*(_select_rows(array, rows, slots, mesh) for array in layer)) for layer in cache]


@partial(jax.jit, static_argnames=("slots", "mesh"))
def _select_rows(array: jax.Array, rows: np.ndarray, slots: int, mesh: Mesh) -> jax.Array:
    array = jnp.pad(array[rows], [(0, 0), (0, 0), (0, slots - array.shape[2]), (0, 0)])
    return jax.lax.with_sharding_constraint(array, split(mesh, array.shape, 0, "data"))


def _slot_bytes(shape: Architecture) -> int:
    return 2 * shape.layers * shape.kv_heads * shape.head_size * jnp.dtype(shape.dtype).itemsize
