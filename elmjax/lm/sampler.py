"""Batched, KV-cached decoding of token sequences.

Prompts are gathered into trees, so whatever they have in common runs through the model once. Each
row then reads its own branch of its tree's cache, and keeps a cache only of the tokens it adds.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import ArrayLike

from elmjax.core import UsageError
from elmjax.lm.attention import KV, Place, Seating
from elmjax.lm.draw import Sampling, draw
from elmjax.lm.mesh import by_rows, split
from elmjax.lm.prefill import empty_cache, prefill, round_up
from elmjax.lm.transformer import Transformer
from elmjax.lm.tree import Tokens, families, grow, padded

# One wave of decoding holds at most this many rows, and about this many bytes of caches, a device.
WAVE_ROWS, WAVE_BYTES = 256, 2 << 30
FIRST_SLOTS = 16  # A row's own cache starts with this many, and grows fourfold when it is full.


@dataclass(frozen=True)
class Row:
    """One sample to draw."""

    prompt: Tokens  # Not empty.
    seed: int
    max_new_tokens: int
    is_done: Callable[[list[int]], bool]  # Asked after each new token.
    first_tokens: np.ndarray | None = None  # [vocabulary], True where the first token may be.


@dataclass
class _Live:
    row: Row
    tree: int  # In its wave.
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
    """The new tokens of each row. A row's draws depend on its seed, not on the other rows."""
    for row in rows:
        if len(row.prompt) + row.max_new_tokens > model.shape.context:
            raise UsageError(
                f"a prompt of {len(row.prompt)} tokens and {row.max_new_tokens} new ones do not "
                f"fit the model's context of {model.shape.context}"
            )
    outputs: list[list[int]] = [[] for _ in rows]
    for wave in _waves(model, rows):
        trees, live = [], []
        for number, group in enumerate(wave):
            tree, paths = grow(rows[index].prompt for index in group)
            trees.append(tree)
            for index in group:
                row = rows[index]
                node = paths[row.prompt][-1]
                live.append(_Live(row, number, node, Random(row.seed), outputs[index]))
        shared, features = prefill(model, trees, vectors)
        reach = padded(trees, shared[0].keys.shape[2]).reach
        _decode(model, live, [features[r.tree][r.node] for r in live], shared, reach, sampling)
    return outputs


def _waves(model: Transformer, rows: Sequence[Row]) -> Iterator[list[list[int]]]:
    """Each wave's trees, as the indices of their rows."""
    shape, devices = model.shape, model.mesh.shape["data"]
    by_prompt: dict[Tokens, list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        if row.max_new_tokens:
            by_prompt[row.prompt].append(index)

    def cost(nodes: int) -> float:  # Attention over 4 * width slots costs a token as much again.
        return nodes * (1 + nodes / (4 * shape.width))

    slot_bytes = (
        2 * shape.layers * shape.kv_heads * shape.head_size * jnp.dtype(shape.dtype).itemsize
    )
    room = WAVE_BYTES * model.mesh.size // slot_bytes // 2  # For the trees, and again for the rows.
    longest = max((row.max_new_tokens for row in rows), default=0)
    most_rows = max(min(WAVE_ROWS * devices, room // max(longest, 1)), 1)
    found = families(by_prompt, lambda a, b, both: cost(both) <= cost(a) + cost(b))
    wave: list[list[int]] = []
    slots = 0
    for family in sorted(found, key=lambda family: -family.nodes):
        members = [index for prompt in family.sequences for index in by_prompt[prompt]]
        for start in range(0, len(members), most_rows):
            group = members[start : start + most_rows]
            if wave and (sum(map(len, [*wave, group])) > most_rows or len(wave) * slots >= room):
                yield wave
                wave = []
            slots = slots if wave else family.nodes
            wave.append(group)
    if wave:
        yield wave


def _decode(
    model: Transformer,
    live: list[_Live],
    first_features: list[np.ndarray],
    shared: list[KV],
    reach: np.ndarray,
    sampling: Sampling,
) -> None:
    """Draw tokens until every row is done, shrinking the batch as rows finish."""
    mesh, least = model.mesh, 4 * model.mesh.shape["data"]
    spare = round_up(len(live), least) - len(live)
    features = by_rows(mesh, np.stack(first_features + first_features[-1:] * spare)[:, None])
    logits = _restrict(model.vocabulary.logits(features), [r.row.first_tokens for r in live])
    batch: dict[int, _Live] = dict(enumerate(live))  # By their place in the arrays.
    most_seats = round_up(max(Counter(r.tree for r in live).values()), 4)
    cache: list[KV] = []
    size = slots = 0

    for slot in range(max(r.row.max_new_tokens for r in live)):
        uniform = np.zeros(len(logits), np.float32)
        uniform[list(batch)] = [r.rng.random() for r in batch.values()]
        drawn = np.asarray(draw(logits, uniform, sampling)).tolist()
        if not (batch := {place: r for place, r in batch.items() if r.take(drawn[place])}):
            return

        if slot == slots or round_up(len(batch), least) < size:
            size, slots = (
                round_up(len(batch), least),
                max(4 * slot, FIRST_SLOTS) if slot == slots else slots,
            )
            kept = np.resize(list(batch), size)
            if cache:
                cache = [_resize(layer, kept, slots, mesh) for layer in cache]
            else:
                cache = empty_cache(model.shape, mesh, size, slots)
            batch = dict(enumerate(batch.values()))
            seats = len(shared[0].keys), min(most_seats, size)
            seating = by_rows(mesh, _seat(list(batch.values()), size, seats, reach))
        tokens, positions = np.zeros((2, size, 1), np.int32)
        tokens[list(batch), 0] = [r.new[-1] for r in batch.values()]
        positions[list(batch), 0] = [len(r.row.prompt) + slot for r in batch.values()]
        inputs, places = by_rows(mesh, (tokens, positions))
        features, cache = model(inputs, Place(places, slot, None, seating), cache, shared)
        logits = model.vocabulary.logits(features)


def _seat(live: list[_Live], size: int, shape: tuple[int, int], reach: np.ndarray) -> Seating:
    rows, seats = np.zeros(shape, np.int32), np.zeros(size, np.int32)
    visible = np.zeros((*shape, reach.shape[1]), bool)
    taken: Counter[int] = Counter()
    for place, r in enumerate(live):
        seat = taken[r.tree]
        taken[r.tree] += 1
        rows[r.tree, seat], seats[place] = place, r.tree * shape[1] + seat
        visible[r.tree, seat, : r.node + 1] = reach[r.tree, : r.node + 1] > r.node
    return Seating(rows, seats, visible)


def _restrict(logits: jax.Array, allowed: list[np.ndarray | None]) -> jax.Array:
    if all(tokens is None for tokens in allowed):
        return logits
    mask = np.ones(logits.shape, bool)
    for place, tokens in enumerate(allowed):
        mask[place] = True if tokens is None else tokens
    return jnp.where(mask, logits, -jnp.inf)


@partial(jax.jit, static_argnames=("slots", "mesh"))
def _resize(layer: KV, rows: np.ndarray, slots: int, mesh: Mesh) -> KV:
    def resized(array: jax.Array) -> jax.Array:
        array = jnp.pad(array[rows], [(0, 0), (0, 0), (0, slots - array.shape[2]), (0, 0)])
        return jax.lax.with_sharding_constraint(array, split(mesh, array.shape, 0, "data"))

    return jax.tree.map(resized, layer)
