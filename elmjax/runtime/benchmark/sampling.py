"""Checks and times the sampler."""

from functools import partial

import numpy as np

from elmjax.lm.attention import TokenLayout
from elmjax.lm.kv_cache import empty_cache
from elmjax.lm.mesh import shard_batch
from elmjax.lm.next_token import Sampling
from elmjax.lm.rows import Row
from elmjax.lm.sampler import sample
from elmjax.lm.transformer import Transformer
from elmjax.runtime.benchmark.figures import Figure, timed
from elmjax.runtime.benchmark.model import count_parameters, describe, logits_in_numpy, random_model
from elmjax.runtime.benchmark.peaks import Peaks

ROWS = 32  # For each copy of the model.
SHARED, OWN, NEW = 124, 4, 32  # Tokens. The prompts begin alike, as those of one parent do.
# How far below the best a greedy token's logit may be. Logits have a deviation of about 1.
TOLERANCES = {"float32": 1e-3, "bfloat16": 0.1}


def measure(peaks: Peaks) -> list[Figure]:
    model, rng = random_model(), np.random.default_rng(0)
    copies, dtype = model.mesh.size, model.shape.dtype
    prompts = rng.integers(
        model.shape.vocabulary, size=(ROWS * copies, SHARED + OWN), dtype="int32"
    )
    prompts[:, :SHARED] = prompts[0, :SHARED]
    rows = [Row(tuple(prompt), 0, NEW, lambda new: False) for prompt in prompts.tolist()]
    tokens = len(rows) * NEW
    rate, results = timed(tokens, partial(sample, model, rows, Sampling(temperature=0)))

    def is_greedy(row: int) -> bool:
        new = results[0][row]
        logits = logits_in_numpy(model, [*rows[row].prompt, *new[:-1]])[-NEW:]
        return bool((logits.max(axis=1) - logits[range(NEW), new] <= TOLERANCES[dtype]).all())

    # Each distinct token passes the blocks once, and each step reads every weight on each device.
    read, calls = SHARED + len(rows) * (OWN + NEW - 1), rate.median / tokens
    flops = 2 * (
        read * count_parameters(model.blocks) + tokens * count_parameters(model.vocabulary)
    )
    traffic = copies * NEW * count_parameters(model) * np.dtype(dtype).itemsize
    figure = Figure(
        "sampler",
        f"{NEW} tokens for each of {len(rows)} prompts of {SHARED + OWN}, from {describe(model)}",
        "tokens",
        rate,
        "a loop over tokens, with a cache for each prompt",
        timed(tokens, partial(_decode_plainly, model, prompts)).rate,
        *peaks.nearest(dtype, flops * calls, traffic * calls),
        {
            "greedy tokens are NumPy's": is_greedy(0) and is_greedy(-1),
            "the tokens repeat": all(result == results[0] for result in results),
        },
    )
    return [figure]


def _decode_plainly(model: Transformer, prompts: np.ndarray) -> np.ndarray:
    cache = empty_cache(model.shape, model.mesh, len(prompts), prompts.shape[1] + NEW)
    tokens, slot, new = prompts, 0, []
    for _ in range(NEW):
        layout = TokenLayout(slot + np.arange(tokens.shape[1])[None], slot)
        features, cache = model(shard_batch(model.mesh, tokens), layout, cache)
        slot += tokens.shape[1]
        tokens = np.asarray(model.logits(features[:, -1:]).argmax(axis=-1))
        new.append(tokens)
    return np.hstack(new)
