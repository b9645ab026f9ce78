"""Direct preference optimisation. The reference is the learner as it is when the course is made.

All the replies to a prompt lie in one tree, so the prompt runs once for all of its pairs.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from elmjax.lm.mesh import fetch, shard_batch
from elmjax.lm.prefill import round_up
from elmjax.lm.tree import Tokens, Tree, build_tree
from elmjax.train.learner import Arrays, Learner, assemble
from elmjax.train.losses import dpo_loss, forward_dpo_loss
from elmjax.train.packing import stack_trees
from elmjax.train.settings import DpoSettings
from elmjax.train.trainer import Trainer

LOSSES = {"forward": forward_dpo_loss, "reverse": dpo_loss}


class PreferenceGroup(NamedTuple):
    prompt: Tokens
    pairs: list[tuple[Tokens, Tokens]]  # Replies: the winner, then the loser.
    offsets: tuple[float, ...] = ()  # For oDPO: the margin that each pair is asked for.


class Pack(NamedTuple):
    tree: Tree
    edges: np.ndarray  # [2, predictions]: the node that predicts, and the next token
    sides: np.ndarray  # [2, pairs, predictions]: those of each winner, and of each loser
    reference: np.ndarray  # [2, pairs]: their log-probabilities under the reference
    offsets: np.ndarray  # [pairs]


class Batch(NamedTuple):
    """As Pack, with rows as the first axis. A pair with no predictions is padding."""

    tree: Tree
    edges: np.ndarray
    sides: np.ndarray
    reference: np.ndarray
    offsets: np.ndarray


class DpoTrainer(Trainer):
    def __init__(
        self,
        learner: Learner,
        contests: Sequence[PreferenceGroup],
        settings: DpoSettings,
        seed: int,
    ) -> None:
        self._learner, self._dpo = learner, settings
        packs = list(map(_pack, _fill_rows(contests, learner.settings.pack_tokens)))
        self._pairs = round_up(max(pack.sides.shape[1] for pack in packs), 32)
        for some, batch in self._batches(packs):
            found = fetch(_score(learner.weights, learner.frozen, batch, learner.layout))
            for pack, row in zip(some, found, strict=False):
                pack.reference[:] = row[:, : pack.sides.shape[1]]
        super().__init__(learner, packs, self._gradients_of, seed)

    def _gradients_of(self, packs: list[Pack]) -> tuple[Iterable[tuple[Any, Arrays]], int]:
        learner = self._learner
        fixed = learner.layout, learner.settings.remat, self._dpo.kl
        passes = (
            _gradient(learner.weights, learner.frozen, batch, self._dpo.beta, *fixed)
            for _, batch in self._batches(packs)
        )
        return passes, sum(pack.sides.shape[1] for pack in packs)

    def _batches(self, packs: list[Pack]) -> Iterator[tuple[list[Pack], Batch]]:
        mesh, settings = self._learner.mesh, self._learner.settings
        rows, even = settings.batch or 1, self._learner.rows
        for start in range(0, len(packs), rows):
            some = packs[start : start + rows]
            yield some, shard_batch(mesh, _stack(some, even, settings.pack_tokens, self._pairs))


def trace_step(learner: Learner, dpo: DpoSettings) -> Any:
    """The trace of a pass over full rows, each of one pair."""
    settings, slots = learner.settings, learner.settings.pack_tokens
    packs = [_pack([PreferenceGroup((0,), [((0,) * (slots // 2 - 1), (1,) * (slots // 2))])])]
    batch = shard_batch(learner.mesh, _stack(packs, learner.rows, slots, 32))
    fixed = learner.layout, settings.remat, dpo.kl
    return _gradient.trace(learner.weights, learner.frozen, batch, dpo.beta, *fixed)


def _sequences(contests: Iterable[PreferenceGroup]) -> list[Tokens]:
    return [prompt + reply for prompt, pairs, _ in contests for pair in pairs for reply in pair]


def _fill_rows(contests: Sequence[PreferenceGroup], slots: int) -> list[list[PreferenceGroup]]:
    """In the order of their prompts, so that neighbours share the most."""
    rows: list[list[PreferenceGroup]] = []
    for contest in sorted(contests):
        if rows and len(build_tree(_sequences([*rows[-1], contest]))[0].tokens) <= slots:
            rows[-1].append(contest)
        else:
            rows.append([contest])
    return rows


def _pack(contests: list[PreferenceGroup]) -> Pack:
    tree, paths = build_tree(_sequences(contests))
    pairs = [(prompt, pair) for prompt, own, _ in contests for pair in own]
    edges: dict[tuple[int, int], int] = {}
    sides = np.zeros((2, len(pairs), len(tree.tokens)), np.float32)
    for side, (index, (prompt, pair)) in product(range(2), enumerate(pairs)):
        sources = paths[prompt + pair[side]][len(prompt) - 1 : -1].tolist()
        for edge in zip(sources, pair[side], strict=True):
            sides[side, index, edges.setdefault(edge, len(edges))] = 1
    reference = np.zeros((2, len(pairs)), np.float32)
    offsets = np.concatenate([c.offsets or np.zeros(len(c.pairs)) for c in contests])
    return Pack(
        tree, np.array(list(edges), np.int32).T, sides[..., : len(edges)], reference, offsets
    )


def _stack(packs: Sequence[Pack], rows: int, slots: int, pairs: int) -> Batch:
    trees = stack_trees([pack.tree for pack in packs], rows, slots)
    width = round_up(max(pack.edges.shape[1] for pack in packs), slots // 2)
    batch = Batch(
        trees,
        np.zeros((rows, 2, width), np.int32),
        np.zeros((rows, 2, pairs, width), np.float32),
        np.zeros((rows, 2, pairs), np.float32),
        np.zeros((rows, pairs), np.float32),
    )
    for row, pack in enumerate(packs):
        for target, source in zip(batch[1:], pack[1:], strict=True):
            target[row][tuple(map(slice, source.shape))] = source
    return batch


def _log_probabilities(
    weights: Arrays, frozen: Arrays, batch: Batch, layout: Any, remat: bool = False
) -> jax.Array:
    """[rows, 2, pairs], each summed over its reply."""
    network = assemble(layout, weights, frozen)
    scored = jnp.take_along_axis(network(batch.tree, remat), batch.edges[:, 0, :, None], axis=1)
    logits = network.logits(scored)
    surprise = optax.softmax_cross_entropy_with_integer_labels(logits, batch.edges[:, 1])
    return -jnp.einsum("rspe,re->rsp", batch.sides, surprise, precision="highest")


def _loss(
    weights: Arrays, frozen: Arrays, batch: Batch, beta: float, layout: Any, remat: bool, kl: str
) -> jax.Array:
    ratios = _log_probabilities(weights, frozen, batch, layout, remat) - batch.reference
    losses = LOSSES[kl](ratios[:, 0], ratios[:, 1], beta, batch.offsets)
    return jnp.sum(losses, where=batch.sides.any(axis=(1, 3)))


_score = jax.jit(_log_probabilities, static_argnums=3)
_gradient = jax.jit(jax.value_and_grad(_loss), static_argnums=(4, 5, 6))
