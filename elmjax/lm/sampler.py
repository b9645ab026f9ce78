"""Batched, KV-cached decoding of token sequences.

A prompt runs through the model once, however many rows continue it. Because attention is causal,
that one cache serves every cut of the prompt too: each row may branch off at a token of its own.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random

import jax
import jax.numpy as jnp
import numpy as np

from elmjax.core import UsageError
from elmjax.lm.draw import Sampling, draw
from elmjax.lm.transformer import KV, Place, Transformer

# One wave of decoding holds at most this many rows, and this many slots of prompts' caches.
WAVE_ROWS, WAVE_PROMPT_SLOTS = 128, 8192
PREFILL_TOKENS = 512  # Longer prompts go through in pieces, to bound the attention scores.


@dataclass(frozen=True)
class Row:
    """One sample to draw."""

    prompt: tuple[int, ...]
    cut: int  # The row continues prompt[:cut]; at least 1.
    seed: int
    max_new_tokens: int
    is_done: Callable[[list[int]], bool]  # Asked after each new token.
    first_tokens: np.ndarray | None = None  # [vocabulary], True where the first token may be.


def sample(model: Transformer, rows: Sequence[Row], sampling: Sampling) -> list[list[int]]:
    """The new tokens of each row. A row's draws depend on its seed, not on the other rows."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for index, row in enumerate(rows):
        if row.cut + row.max_new_tokens > model.shape.context:
            raise UsageError(
                f"a prompt of {row.cut} tokens and {row.max_new_tokens} new ones do not fit the "
                f"model's context of {model.shape.context}"
            )
        if row.max_new_tokens:
            groups.setdefault(row.prompt, []).append(index)
    outputs: list[list[int]] = [[] for _ in rows]
    for wave in _waves(rows, list(groups.values())):
        _decode(model, rows, wave, sampling, outputs)
    return outputs


def _waves(rows: Sequence[Row], groups: list[list[int]]) -> Iterator[list[list[int]]]:
    """Gather groups of like size, since a wave pads each of its groups to the largest."""
    pieces = [g[start : start + WAVE_ROWS] for g in groups for start in range(0, len(g), WAVE_ROWS)]
    wave: list[list[int]] = []
    longest = 0
    for group in sorted(pieces, key=len, reverse=True):
        length = max(rows[index].cut for index in group)
        if wave and (
            2 * len(group) <= len(wave[0])
            or (len(wave) + 1) * len(wave[0]) > WAVE_ROWS
            or (len(wave) + 1) * max(longest, length) > WAVE_PROMPT_SLOTS
        ):
            yield wave
            wave, longest = [], 0
        wave.append(group)
        longest = max(longest, length)
    if wave:
        yield wave


def _decode(
    model: Transformer,
    rows: Sequence[Row],
    wave: list[list[int]],
    sampling: Sampling,
    outputs: list[list[int]],
) -> None:
    """Decode one wave into `outputs`, shrinking the batch as rows finish."""
    seats = _seat(wave)  # [prompts, rows of each], indices into `rows`; spare seats repeat a row.
    live = {index: Random(rows[index].seed) for group in wave for index in group}
    # A row's last prompt token is the first input of its decoding, so the prefix stops before it.
    prompts = [rows[group[0]].prompt[: max(rows[i].cut for i in group) - 1] for group in seats]
    prefix = _prefill(model, prompts)
    slots = _round_up(max(rows[index].max_new_tokens for index in live), 16)
    cache = model.empty_cache(seats.size, slots)

    for slot in range(slots):
        seated = [(rows[index], outputs[index]) for index in seats.flat]
        tokens = np.array([[new[-1] if new else row.prompt[row.cut - 1]] for row, new in seated])
        place = Place(slot, np.array([row.cut - 1 for row, _ in seated]))
        features, cache = model(tokens, place, cache, prefix)
        logits = model.vocabulary.logits(features)[:, 0]
        if slot == 0:
            logits = _restrict(logits, [row.first_tokens for row, _ in seated])
        luck = {index: rng.random() for index, rng in live.items()}
        uniform = np.array([luck.get(index, 0) for index in seats.flat], np.float32)
        drawn = np.asarray(draw(logits, uniform, sampling)).tolist()

        for index, token in dict(zip(seats.ravel().tolist(), drawn, strict=True)).items():
            if index in live:
                outputs[index].append(token)
                if rows[index].is_done(outputs[index]) or slot + 1 == rows[index].max_new_tokens:
                    del live[index]
        if not live:
            return
        fewer = _seat([kept for group in wave if (kept := [i for i in group if i in live])])
        if fewer.size < seats.size:
            seat_of = {index: seat for seat, index in enumerate(seats.flat)}
            source = np.vectorize(seat_of.get)(fewer)
            cache = [_take(layer, source.ravel()) for layer in cache]
            if (kept_prompts := source[:, 0] // seats.shape[1]).tolist() != [*range(len(seats))]:
                prefix = [_take(layer, kept_prompts) for layer in prefix]
            seats = fewer


def _seat(groups: list[list[int]]) -> np.ndarray:
    """Pad ragged groups to a rectangle of one of a few shapes."""
    count, size = _round_up(len(groups), 1), _round_up(max(map(len, groups)), 1)
    groups = groups + groups[-1:] * (count - len(groups))
    return np.array([group + group[-1:] * (size - len(group)) for group in groups])


def _prefill(model: Transformer, prompts: list[tuple[int, ...]]) -> list[KV]:
    """Each prompt's cache, stacked. Prompts go one by one, so a long one pads no other."""
    slots = _round_up(max(map(len, prompts)), 128)
    caches = {}
    for prompt in dict.fromkeys(prompts):
        cache = model.empty_cache(1, slots)
        for start in range(0, len(prompt), PREFILL_TOKENS):
            piece = prompt[start : start + PREFILL_TOKENS]
            tokens = np.array([piece + (0,) * (-len(piece) % 64)])
            _, cache = model(tokens, Place(start, np.zeros(1, int)), cache)
        caches[prompt] = cache
    return [_stack(layers) for layers in zip(*(caches[p] for p in prompts), strict=True)]


def _restrict(logits: jax.Array, allowed: list[np.ndarray | None]) -> jax.Array:
    anything = np.ones(logits.shape[-1], bool)
    return jnp.where(np.stack([anything if a is None else a for a in allowed]), logits, -jnp.inf)


@jax.jit
def _take(layer: KV, rows: np.ndarray) -> KV:
    return KV(layer.keys[rows], layer.values[rows])


@jax.jit
def _stack(layers: tuple[KV, ...]) -> KV:
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *layers)


def _round_up(size: int, least: int) -> int:
    """To `least` times a power of two: every distinct shape is compiled."""
    return least << (max(size - 1, 0) // least).bit_length()
