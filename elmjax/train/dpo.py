"""Direct preference optimisation.

All the completions of a prompt lie in one tree, so the prompt runs once for all of its pairs.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from numbers import Real
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from elmjax.config import merge_into
from elmjax.core import UsageError
from elmjax.lm.mesh import fetch, shard_batch
from elmjax.lm.model import Model
from elmjax.lm.prefill import round_up
from elmjax.lm.tree import Tokens, Tree, build_tree
from elmjax.train import inputs
from elmjax.train.learner import Arrays, Layout, Learner, LossAndGradient, assemble
from elmjax.train.losses import cross_entropy_loss, dpo_loss
from elmjax.train.packing import stack_trees
from elmjax.train.settings import DpoSettings
from elmjax.train.trainer import Trainer

DpoRecord = Sequence[Any] | Mapping[str, Any]
Divergence = Literal["reverse", "forward"]


class PreferenceGroup(NamedTuple):
    prompt: Tokens
    pairs: list[tuple[Tokens, Tokens]]  # Completions: the chosen one, then the rejected one.
    offsets: tuple[float, ...] = ()  # For oDPO: the margin that each pair must reach.


class Pack(NamedTuple):
    tree: Tree
    edges: np.ndarray  # [2, predictions]: the node that predicts, and the next token
    sides: np.ndarray  # [2, pairs, predictions]: those of each chosen and rejected completion
    reference: np.ndarray  # [2, pairs]: their log-probabilities under the reference
    offsets: np.ndarray  # [pairs]


class Batch(NamedTuple):
    """As Pack, with rows as the first axis. A pair with no predictions is padding."""

    tree: Tree
    edges: np.ndarray
    sides: np.ndarray
    reference: np.ndarray
    offsets: np.ndarray


class DpoTrainer(Trainer[Pack]):
    """Direct preference optimisation: makes chosen completions likelier than rejected ones.

    Example:
        >>> pairs = [("The sky is", " blue", " green")]
        >>> tuned = DpoTrainer(model, pairs, beta=0.1, epochs=20).train()

    Args:
        model: The model to start from. It is not changed.
        pairs: Each is `(prompt, chosen, rejected)` or a dict with those keys. A dict may also have
            an `offset`, as in `dpo_loss`. A prompt is as for `Model.generate`. An end token is
            added to both completions.
        reference: The model that the policy is held near. By default it is `model`.
        beta: A higher value holds the policy nearer to the reference.
        kl: "reverse" is ordinary DPO. "forward" is meant to keep the completions more varied.
        seed: Decides the order of the pairs and the start of any LoRA adapters.
        **settings: Those of the group `train`, as for `SftTrainer`.

    Raises:
        UsageError: A setting is unknown or out of range, a pair is malformed or does not fit the
            model's context, or the reference has another tokenizer.
    """

    def __init__(
        self,
        model: Model,
        pairs: Iterable[DpoRecord],
        *,
        reference: Model | None = None,
        beta: float = 0.1,
        kl: Literal["reverse", "forward"] = "reverse",
        seed: int = 0,
        **settings: Any,
    ) -> None:
        dpo = merge_into(DpoSettings(), {"beta": beta, "kl": kl})
        learner = scorer = inputs.make_learner(model, seed, settings)
        if reference is not None:
            inputs.check_reference(reference, model)
            scorer = Learner(reference.transformer, learner.settings, seed)
        self._base = model
        self._prepare(learner, scorer, _read_groups(model, pairs), dpo, seed)

    @classmethod
    def from_learner(
        cls, learner: Learner, groups: Sequence[PreferenceGroup], settings: DpoSettings, seed: int
    ) -> Self:
        """For the package's own trainings. The reference is the learner as it is at this call."""
        trainer = cls.__new__(cls)
        trainer._prepare(learner, learner, groups, settings, seed)
        return trainer

    def _prepare(
        self,
        learner: Learner,
        reference: Learner,
        groups: Sequence[PreferenceGroup],
        settings: DpoSettings,
        seed: int,
    ) -> None:
        self._learner, self._dpo = learner, settings
        packs = list(map(_pack, _fill_rows(groups, learner.settings.pack_tokens)))
        self._pairs = round_up(max(pack.sides.shape[1] for pack in packs), 32)
        for some, batch in self._batches(packs):
            log_probs = fetch(_score(reference.weights, reference.frozen, batch, reference.layout))
            for pack, row in zip(some, log_probs, strict=False):
                pack.reference[:] = row[:, : pack.sides.shape[1]]
        self._start(learner, packs, seed)

    def _gradients(self, packs: list[Pack]) -> tuple[Iterable[LossAndGradient], int]:
        learner = self._learner
        static = learner.layout, learner.settings.remat, self._dpo.kl
        passes = (
            _gradient(learner.weights, learner.frozen, batch, self._dpo.beta, *static)
            for _, batch in self._batches(packs)
        )
        return passes, sum(pack.sides.shape[1] for pack in packs)

    def _batches(self, packs: list[Pack]) -> Iterator[tuple[list[Pack], Batch]]:
        mesh, settings = self._learner.mesh, self._learner.settings
        rows, even = settings.batch or 1, self._learner.rows
        for start in range(0, len(packs), rows):
            some = packs[start : start + rows]
            yield some, shard_batch(mesh, _stack(some, even, settings.pack_tokens, self._pairs))


def trace_step(learner: Learner, dpo: DpoSettings) -> jax.stages.Traced:
    """The trace of a pass over full rows, each of one pair."""
    settings, slots = learner.settings, learner.settings.pack_tokens
    packs = [_pack([PreferenceGroup((0,), [((0,) * (slots // 2 - 1), (1,) * (slots // 2))])])]
    batch = shard_batch(learner.mesh, _stack(packs, learner.rows, slots, 32))
    static = learner.layout, settings.remat, dpo.kl
    return _gradient.trace(learner.weights, learner.frozen, batch, dpo.beta, *static)


def _read_groups(model: Model, records: Iterable[DpoRecord]) -> list[PreferenceGroup]:
    """A group for each pair: `_fill_rows` brings the pairs of one prompt together."""

    def read(record: DpoRecord) -> PreferenceGroup:
        given, *texts = inputs.fields_of(record, "prompt", "chosen", "rejected")
        prompt = inputs.encode_prompt(model, given)
        chosen, rejected = (inputs.encode_completion(model, prompt, text) for text in texts)
        offset = record.get("offset", 0.0) if isinstance(record, Mapping) else 0.0
        if not isinstance(offset, Real) or not math.isfinite(offset):
            raise UsageError(f"the offset must be a finite number, not {offset!r:.80}")
        return PreferenceGroup(prompt, [(chosen, rejected)], (float(offset),))

    return inputs.read_records("pairs", records, read)


def _sequences(groups: Iterable[PreferenceGroup]) -> list[Tokens]:
    return [prompt + side for prompt, pairs, _ in groups for pair in pairs for side in pair]


def _fill_rows(groups: Sequence[PreferenceGroup], slots: int) -> list[list[PreferenceGroup]]:
    """In the order of their prompts, so that neighbours share the most."""
    rows: list[list[PreferenceGroup]] = []
    for group in sorted(groups):
        if rows and len(build_tree(_sequences([*rows[-1], group]))[0].tokens) <= slots:
            rows[-1].append(group)
        else:
            rows.append([group])
    return rows


def _pack(groups: list[PreferenceGroup]) -> Pack:
    tree, paths = build_tree(_sequences(groups))
    pairs = [(prompt, pair) for prompt, own, _ in groups for pair in own]
    edges: dict[tuple[int, int], int] = {}
    sides = np.zeros((2, len(pairs), len(tree.tokens)), np.float32)
    for side, (index, (prompt, pair)) in product(range(2), enumerate(pairs)):
        sources = paths[prompt + pair[side]][len(prompt) - 1 : -1].tolist()
        for edge in zip(sources, pair[side], strict=True):
            sides[side, index, edges.setdefault(edge, len(edges))] = 1
    reference = np.zeros((2, len(pairs)), np.float32)
    offsets = np.concatenate([c.offsets or np.zeros(len(c.pairs)) for c in groups])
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


def _log_probs(
    weights: Arrays, frozen: Arrays, batch: Batch, layout: Layout, remat: bool = False
) -> jax.Array:
    """[rows, 2, pairs], each summed over its completion."""
    network = assemble(layout, weights, frozen)
    scored = jnp.take_along_axis(network(batch.tree, remat), batch.edges[:, 0, :, None], axis=1)
    logits = network.logits(scored)
    losses = cross_entropy_loss(logits, batch.edges[:, 1])
    return -jnp.einsum("rspe,re->rsp", batch.sides, losses, precision="highest")


def _loss(
    weights: Arrays,
    frozen: Arrays,
    batch: Batch,
    beta: float,
    layout: Layout,
    remat: bool,
    kl: Divergence,
) -> jax.Array:
    log_ratios = _log_probs(weights, frozen, batch, layout, remat) - batch.reference
    losses = dpo_loss(log_ratios[:, 0], log_ratios[:, 1], beta=beta, offset=batch.offsets, kl=kl)
    return jnp.sum(losses, where=batch.sides.any(axis=(1, 3)))


_score = jax.jit(_log_probs, static_argnums=3)
_gradient = jax.jit(jax.value_and_grad(_loss), static_argnums=(4, 5, 6))
