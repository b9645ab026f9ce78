"""Supervised training, of every weight or of adapters alone.

Which rows a step takes follows from the seed and the step's number, so `state` and that number
are all that a checkpoint needs.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import count, islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from elmjax.core import UsageError
from elmjax.lm import lora
from elmjax.lm.attention import Place
from elmjax.lm.mesh import by_rows, replicated
from elmjax.lm.prefill import round_up
from elmjax.lm.transformer import Transformer
from elmjax.train.losses import next_token_loss
from elmjax.train.packing import Batch, Example, Pack, pack, stack
from elmjax.train.settings import TrainSettings

Arrays = dict[str, jax.Array]


class Diverged(UsageError):
    """A loss or a gradient is not finite. The step was not taken."""


class Learner:
    """A model, split into the weights that learn (always in float32) and those that do not."""

    def __init__(self, model: Transformer, settings: TrainSettings, seed: int) -> None:
        size = sum(array.size for array in jax.tree.leaves(model))
        self.settings = settings = settings.resolved(size, model.mesh.shape["data"])
        if settings.lora_rank:
            model = lora.with_adapters(model, settings.lora_rank, settings.lora_alpha, seed % 2**31)
        self.mesh = model.mesh
        kind = nnx.LoRAParam if settings.lora_rank else nnx.Param
        learning = {_name(path) for path, _ in nnx.to_flat_state(nnx.state(model, kind))}
        leaves, structure = jax.tree.flatten_with_path(model)
        arrays = {_name(_keys(path)): array for path, array in leaves}
        self.layout = structure, tuple(arrays)
        self.frozen = {name: array for name, array in arrays.items() if name not in learning}
        self.weights = {n: a.astype(jnp.float32) for n, a in arrays.items() if n in learning}

    def model(self) -> Transformer:
        """As it is now, with any adapters folded in."""
        return lora.merged(_assemble(self.layout, self.weights | self.frozen))

    def loss(self, examples: Sequence[Example]) -> float:
        """In nats for each token that carries loss."""
        packs = pack(examples, self.settings.pack_tokens)
        total = sum(
            float(_score(self.weights, self.frozen, batch, self.layout, False))
            for batch in self.batches(packs, _predictions(packs))
        )
        return total / _tokens(packs)

    def batches(self, packs: Sequence[Pack], predictions: int) -> Iterator[Batch]:
        rows, slots = self.settings.batch or 1, self.settings.pack_tokens
        even = rows + -rows % self.mesh.shape["data"]
        for start in range(0, len(packs), rows):
            batch = stack(packs[start : start + rows], even, slots, predictions)
            yield by_rows(self.mesh, batch)


class Course:
    """One schedule of optimiser steps over a set of examples. It changes the learner's weights."""

    def __init__(self, learner: Learner, examples: Sequence[Example], seed: int) -> None:
        self._learner, self._seed, settings = learner, seed % 2**63, learner.settings
        self._packs = pack(examples, settings.pack_tokens)
        self._predictions = _predictions(self._packs)
        self._rows = min((settings.batch or 1) * (settings.accumulate or 1), len(self._packs))
        self.steps = math.ceil(settings.epochs * len(self._packs) / self._rows)
        self._optimizer = _optimizer(settings.optimizer, settings.weight_decay, settings.clip)
        self._moments = jax.tree.map(
            lambda array: array if array.ndim else jax.device_put(array, replicated(learner.mesh)),
            self._optimizer.init(learner.weights),
        )

    @property
    def state(self) -> dict[str, Any]:
        """As plain lists and dicts, whose names do not depend on optax's classes."""
        return {"weights": self._learner.weights, "optimizer": jax.tree.leaves(self._moments)}

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        self._learner.weights = state["weights"]
        self._moments = jax.tree.unflatten(jax.tree.structure(self._moments), state["optimizer"])

    def run(self, done: int = 0) -> Iterator[dict[str, float]]:
        """Take the steps after the first `done`, and yield each one's figures."""
        order = islice(self._shuffled(), done * self._rows, None)
        for step in range(done, self.steps):
            yield self._step(list(islice(order, self._rows)), step)

    def _shuffled(self) -> Iterator[Pack]:
        for epoch in count():
            for index in np.random.default_rng([self._seed, epoch]).permutation(len(self._packs)):
                yield self._packs[index]

    def _step(self, packs: list[Pack], step: int) -> dict[str, float]:
        learner, settings, total = self._learner, self._learner.settings, None
        for batch in learner.batches(packs, self._predictions):
            part = _gradient(learner.weights, learner.frozen, batch, learner.layout, settings.remat)
            total = part if total is None else _add(total, part)
        assert total and settings.learning_rate
        rising = math.ceil(settings.warmup * self.steps)
        share = min((step + 1) / max(rising, 1), (self.steps - step) / (self.steps - rising + 1e-9))
        rate, tokens = settings.learning_rate * share, _tokens(packs)
        weights, moments, norm = _update(
            learner.weights, self._moments, total[1], 1 / tokens, rate, self._optimizer
        )
        loss, norm = float(total[0]) / tokens, float(norm)
        if not math.isfinite(loss + norm):
            raise Diverged(
                f"training diverged at step {step + 1}; start anew with a lower train.learning_rate"
            )
        learner.weights, self._moments = weights, moments
        return {"loss": loss, "gradient_norm": norm, "learning_rate": rate}


def _loss(weights: Arrays, frozen: Arrays, batch: Batch, layout: Any, remat: bool) -> jax.Array:
    model = _assemble(layout, weights | frozen)
    place = Place(batch.tree.positions, reach=batch.tree.reach)
    features, _ = model(batch.tree.tokens, place, remat=remat)
    # Only the tokens that carry loss meet the vocabulary, which is the model's largest matrix.
    scored = jnp.take_along_axis(features, batch.sources[..., None], axis=1)
    logits = model.vocabulary.logits(scored)
    return next_token_loss(logits, jnp.asarray(batch.targets), jnp.asarray(batch.weights))


_score = jax.jit(_loss, static_argnums=(3, 4))
_gradient = jax.jit(jax.value_and_grad(_loss), static_argnums=(3, 4))
_add = jax.jit(partial(jax.tree.map, jnp.add), donate_argnums=0)


@partial(jax.jit, static_argnames="optimizer")
def _update(
    weights: Arrays, moments: Any, total: Arrays, scale: float, rate: float, optimizer: Any
) -> tuple[Arrays, Any, jax.Array]:
    gradient = optax.tree.scale(scale, total)
    steps, moments = optimizer.update(gradient, moments, weights)
    return optax.tree.add_scale(weights, rate, steps), moments, optax.tree.norm(gradient)


@cache
def _optimizer(name: str, decay: float, clip: float) -> optax.GradientTransformation:
    """At a rate of 1: the schedule stays outside, so that another one needs no compilation."""

    def matrices(weights: Arrays) -> dict[str, bool]:
        return {name: array.ndim == 2 for name, array in weights.items()}

    def inner(weights: Arrays) -> dict[str, Any]:  # Muon leaves embeddings and vectors to Adam.
        axes = optax.contrib.MuonDimensionNumbers(1, 0)
        ends = ("weight", "up", "down")
        return {name: axes if name.endswith(ends) else None for name in weights}

    if name == "muon":
        rule = optax.contrib.muon(
            1.0, weight_decay=decay, muon_weight_dimension_numbers=inner, consistent_rms=0.2
        )
    else:
        rule = optax.adamw(1.0, b2=0.95, weight_decay=decay, mask=matrices)
    return optax.chain(optax.clip_by_global_norm(clip), rule)


def _assemble(layout: Any, arrays: Arrays) -> Transformer:
    structure, names = layout
    return jax.tree.unflatten(structure, [arrays[name] for name in names])


def _keys(path: tuple[Any, ...]) -> list[str]:
    """A leaf's path, without the last step into its variable."""
    return [jax.tree_util.keystr((key,), simple=True) for key in path[:-1]]


def _name(path: Sequence[Any]) -> str:
    return "-".join(map(str, path))


def _predictions(packs: Sequence[Pack]) -> int:
    return round_up(max(scored.shape[1] for _, scored in packs), 128)


def _tokens(packs: Sequence[Pack]) -> int:
    return sum(int(scored[2].sum()) for _, scored in packs)
