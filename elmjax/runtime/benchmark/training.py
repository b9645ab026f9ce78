"""Checks and times a step of supervised training. With several hosts, they take it together."""

import math

import jax
import numpy as np
import optax
from jax.tree_util import Partial

from elmjax.lm.attention import TokenLayout
from elmjax.lm.mesh import shard_batch
from elmjax.runtime.benchmark.figures import Figure, timed
from elmjax.runtime.benchmark.model import count_parameters, describe, random_model
from elmjax.runtime.benchmark.peaks import Peaks
from elmjax.train.learner import Learner, Network, Optimizer, Sums
from elmjax.train.packing import Example
from elmjax.train.settings import TrainSettings
from elmjax.train.sft import SftTrainer

LENGTHS = 256, 160, 96  # Of the examples that fill a row. The second half of each is learned.
CPU_ROWS, ACCELERATOR_ROWS = 1, 4  # For each device.
TOLERANCES = {"float32": 1e-3, "bfloat16": 0.05}  # Relative.


def measure(peaks: Peaks) -> list[Figure]:
    model, rng = random_model(), np.random.default_rng(0)
    rows = (CPU_ROWS if jax.default_backend() == "cpu" else ACCELERATOR_ROWS) * jax.device_count()
    lengths = np.tile(LENGTHS, rows)[:, None]
    padded = rng.integers(model.shape.vocabulary, size=(len(lengths), max(LENGTHS)), dtype="int32")
    examples = [
        Example(tuple(row[:length].tolist()), int(length) // 2)
        for row, (length,) in zip(padded, lengths, strict=True)
    ]
    settings = TrainSettings(lora_rank=16, batch=rows, accumulate=1, epochs=100, warmup=0)
    steps = SftTrainer(Learner(model, settings, seed=0), examples).run()
    rate, history = timed(int(lengths.sum()), lambda: next(steps))

    learner = Learner(model, settings, seed=0)
    is_learned = (lengths // 2 <= np.arange(max(LENGTHS))) & (np.arange(max(LENGTHS)) < lengths)
    batch, learned = shard_batch(learner.mesh, (padded, is_learned)), int(is_learned.sum())
    optimizer, loss = Optimizer(learner), Partial(_padded_loss)
    baseline, plain = timed(
        int(lengths.sum()),
        lambda: optimizer.step([batch], loss, learned, history[0]["learning_rate"]),
    )

    # Frozen weights take a product in each direction. Half of the tokens need logits.
    flops = 4 * (count_parameters(model.blocks) + count_parameters(model.vocabulary) / 2)
    agree = all(
        math.isclose(history[0][name], plain[0][name], rel_tol=TOLERANCES[model.shape.dtype])
        for name in ("loss", "gradient_norm")
    )
    figure = Figure(
        "training step",
        f"LoRA and AdamW on {len(examples)} examples, packed into {rows} x {sum(LENGTHS)} tokens, "
        f"for {describe(model)}",
        "tokens",
        rate,
        "padded examples, with logits for every token",
        baseline,
        *peaks.nearest(model.shape.dtype, flops * rate.median / jax.process_count()),
        {
            "the loss and the gradient's norm are the baseline's": agree,
            "every step lowers the loss": bool((np.diff([h["loss"] for h in history]) < 0).all()),
        },
    )
    return [figure]


def _padded_loss(network: Network, batch: tuple[jax.Array, jax.Array]) -> Sums:
    tokens, is_learned = batch
    features, _ = network.transformer(tokens, TokenLayout(np.arange(tokens.shape[1])[None]))
    losses = optax.losses.softmax_cross_entropy_with_integer_labels(
        network.logits(features[:, :-1]), tokens[:, 1:]
    )
    return (losses * is_learned[:, 1:]).sum(), {}
