"""Supervised training, of every weight or of adapters alone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from elmjax.core import UsageError
from elmjax.lm.mesh import shard_batch
from elmjax.lm.model import Model
from elmjax.lm.prefill import round_up
from elmjax.train import inputs
from elmjax.train.learner import Arrays, Layout, Learner, LossAndGradient, assemble
from elmjax.train.losses import cross_entropy_loss
from elmjax.train.packing import Batch, Example, Pack, pack, stack
from elmjax.train.trainer import Trainer

SftRecord = str | Sequence[Any] | Mapping[str, Any]


class SftTrainer(Trainer[Pack]):
    """Supervised fine-tuning: teaches a model to predict the tokens of examples.

    Short examples are packed into rows, and a step takes a few rows, so a small data set needs
    many `epochs`. The attribute `steps` says how many steps there will be.

    Example:
        >>> tuned = SftTrainer(model, [("2 + 2 =", " 4"), ("3 + 4 =", " 7")], epochs=30).train()
        >>> tuned.generate(["3 + 4 ="], temperature=0)

    Args:
        model: The model to start from. It is not changed.
        examples: Each is `(prompt, completion)` or a dict with those keys, and then only the
            completion is learned. A prompt is as for `Model.generate`. A plain string, `{"text":
            ...}` or `{"input_ids": ...}` is learned whole. An end token is added to every text.
        seed: Decides the order of the examples and the start of any LoRA adapters.
        **settings: Those of the group `train`, such as `epochs`, `learning_rate`, `lora_rank`,
            `optimizer`, `batch` and `pack_tokens`. The defaults follow the model's size.

    Raises:
        UsageError: A setting is unknown or out of range, or an example is malformed or does not
            fit the model's context.
    """

    def __init__(
        self, model: Model, examples: Iterable[SftRecord], *, seed: int = 0, **settings: Any
    ) -> None:
        learner, self._base = inputs.make_learner(model, seed, settings), model
        self._prepare(learner, self._tokenise(examples), seed)

    @classmethod
    def from_learner(cls, learner: Learner, examples: Sequence[Example], seed: int) -> Self:
        """For the package's own trainings: it takes tokens, and changes the learner's weights."""
        trainer = cls.__new__(cls)
        trainer._prepare(learner, examples, seed)
        return trainer

    def evaluate(self, examples: Iterable[SftRecord]) -> float:
        """The loss of the weights as they are now, such as on held-out examples.

        Args:
            examples: In any of the forms that the trainer takes.

        Returns:
            The mean cross entropy of the tokens that would be learned, in nats.
        """
        return mean_loss(self._learner, self._tokenise(examples))

    def _tokenise(self, examples: Iterable[SftRecord]) -> list[Example]:
        return inputs.read_records("examples", examples, partial(_read_example, self._base))

    def _prepare(self, learner: Learner, examples: Sequence[Example], seed: int) -> None:
        packs = pack(examples, learner.settings.pack_tokens)
        self._predictions = _predictions(packs)
        self._start(learner, packs, seed)

    def _gradients(self, packs: list[Pack]) -> tuple[Iterable[LossAndGradient], int]:
        learner, remat = self._learner, self._learner.settings.remat
        passes = (
            _gradient(learner.weights, learner.frozen, batch, learner.layout, remat)
            for batch in batches(learner, packs, self._predictions)
        )
        return passes, _tokens(packs)


def _read_example(model: Model, record: SftRecord) -> Example:
    fields = record if isinstance(record, Mapping) and "prompt" not in record else {}
    if "input_ids" in fields:
        tokens = tuple(np.atleast_1d(fields["input_ids"]).tolist())
    elif isinstance(text := fields.get("text", record), str):
        tokens = model.encode(text) + model.end_tokens[:1]
    else:
        given, completion = inputs.fields_of(record, "prompt", "completion")
        prompt = inputs.encode_prompt(model, given)
        return Example(prompt + inputs.encode_completion(model, prompt, completion), len(prompt))
    inputs.check_tokens(model, tokens)
    if len(tokens) < 2:
        raise UsageError("it has fewer than two tokens, so there is nothing to predict")
    return Example(tokens, 1)


def mean_loss(learner: Learner, examples: Sequence[Example]) -> float:
    """In nats for each token that carries loss."""
    packs = pack(examples, learner.settings.pack_tokens)
    total = sum(
        float(_score(learner.weights, learner.frozen, batch, learner.layout, False))
        for batch in batches(learner, packs, _predictions(packs))
    )
    return total / _tokens(packs)


def trace_step(learner: Learner, longest: int) -> jax.stages.Traced:
    """The trace of a pass over full rows, or rows of the longest example if those are longer."""
    slots = learner.settings.pack_tokens
    packs = pack([Example((0,) * max(slots, longest), 1)], slots)
    batch, remat = next(batches(learner, packs, _predictions(packs))), learner.settings.remat
    return _gradient.trace(learner.weights, learner.frozen, batch, learner.layout, remat)


def batches(learner: Learner, packs: Sequence[Pack], predictions: int) -> Iterator[Batch]:
    rows, slots = learner.settings.batch or 1, learner.settings.pack_tokens
    for start in range(0, len(packs), rows):
        some = packs[start : start + rows]
        yield shard_batch(learner.mesh, stack(some, learner.rows, slots, predictions))


def _loss(weights: Arrays, frozen: Arrays, batch: Batch, layout: Layout, remat: bool) -> jax.Array:
    network = assemble(layout, weights, frozen)
    # Only the tokens that carry loss are multiplied by the vocabulary, the model's largest matrix.
    scored = jnp.take_along_axis(network(batch.tree, remat), batch.sources[..., None], axis=1)
    logits = network.logits(scored)
    return cross_entropy_loss(logits, batch.targets, batch.weights).sum()


_score = jax.jit(_loss, static_argnums=(3, 4))
_gradient = jax.jit(jax.value_and_grad(_loss), static_argnums=(3, 4))


def _predictions(packs: Sequence[Pack]) -> int:
    return round_up(max(scored.shape[1] for _, scored in packs), 128)


def _tokens(packs: Sequence[Pack]) -> int:
    return sum(int(scored[2].sum()) for _, scored in packs)
