"""The sampler's rows: what each asks for, how far it has got, and which shared cache it reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from random import Random

import numpy as np

from elmjax.lm import native
from elmjax.lm.architecture import Architecture
from elmjax.lm.attention import KV, SharedCacheIndex
from elmjax.lm.kv_cache import select_rows
from elmjax.lm.mesh import shard_batch
from elmjax.lm.transformer import Transformer
from elmjax.lm.tree import Tokens

MIN_ROWS = 8  # In the arrays of a batch, for each copy of the model.


@dataclass(frozen=True)
class Row:
    """A request for one completion."""

    prompt: Tokens  # Not empty.
    seed: int
    max_new_tokens: int
    is_done: Callable[[list[int]], bool]  # Asked after each new token.
    # Asked before each new token: which it may be, as indices or a mask; None for any.
    allowed: Callable[[list[int]], np.ndarray | None] = lambda new: None
    # `is_done` holds after each of these. They let a device stop without asking the host.
    end_tokens: Tokens = ()


@dataclass
class ActiveRow:
    row: Row
    tree: int  # In its chunk.
    node: int  # Where its prompt ends.
    rng: Random
    new: list[int] = field(default_factory=list)
    drawn: dict[int, float] = field(default_factory=dict)  # Ahead of time, by index in `new`.
    constrained: bool = False  # `allowed` has limited a token after the first.

    def uniforms(self, count: int) -> list[float]:
        """The random numbers of its next tokens. They stay the same until those are taken."""
        indices = range(len(self.new), len(self.new) + count)
        self.drawn |= {index: self.rng.random() for index in indices if index not in self.drawn}
        return [self.drawn[index] for index in indices]

    def take(self, token: int) -> bool:
        """Whether it wants more."""
        self.new.append(token)
        return not self.row.is_done(self.new) and len(self.new) < self.row.max_new_tokens


def allowed_mask(
    limits: Mapping[int, np.ndarray | None], size: int, vocabulary: int
) -> np.ndarray | None:
    """[size, vocabulary], from what `Row.allowed` gave at each place; None if anything may come."""
    if all(tokens is None for tokens in limits.values()):
        return None
    mask = np.ones((size, vocabulary), bool)
    for place, tokens in limits.items():
        if tokens is not None:
            mask[place] = False
            mask[place, tokens] = True
    return mask


def shared_lanes(shape: Architecture, trees: int, size: int) -> tuple[int, int]:
    """The number of shared caches, and of lanes in each. One shape serves any division of rows.

    To the kernel an empty lane costs nothing. For XLA, a tree with many rows gets several caches.
    """
    if one_cache_per_tree(shape, trees):
        return trees, size
    return min(2 * trees, size), -(-size // trees)


def one_cache_per_tree(shape: Architecture, trees: int) -> bool:
    """If so, the rows read the caches that the prefill made, and not a copy."""
    return trees == 1 or native.attends(shape)


def index_shared_caches(
    model: Transformer, active: list[ActiveRow], size: int, prefilled: list[KV], reach: np.ndarray
) -> tuple[list[KV], SharedCacheIndex]:
    """The caches to share, and each row's lane in them."""
    trees, slots = len(prefilled[0].keys), reach.shape[1]
    per_tree = one_cache_per_tree(model.shape, trees)
    caches, width = shared_lanes(model.shape, trees, size)
    held, rows = np.zeros(caches, np.int32), np.zeros((caches, width), np.int32)
    lanes, mask = np.zeros(size, np.int32), np.zeros((caches, width, slots), bool)
    cache = lane = -1
    for place, r in enumerate(active):  # They are in the order of their trees.
        if cache < 0 or lane + 1 == width or held[cache] != r.tree:
            cache, lane = r.tree if per_tree else cache + 1, -1
        lane += 1
        held[cache], rows[cache, lane], lanes[place] = r.tree, place, cache * width + lane
        mask[cache, lane, : r.node + 1] = reach[r.tree, : r.node + 1] > r.node
    shared = prefilled if per_tree else select_rows(prefilled, held, slots, model.mesh)
    return shared, shard_batch(model.mesh, SharedCacheIndex(rows, lanes, mask))
