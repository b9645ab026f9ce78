"""Starts a new model with the circuit that copies from its prompt (Olsson et al. 2022).

A small model takes many millions of tokens to find induction heads by itself. These are rough, and
training is free to change them. Half of the features hold a token's code, and a quarter each the
start of the codes of the two tokens before it. Feature 0 is constant.
"""

import jax.numpy as jnp
import numpy as np

from elmjax.lm.attention import Attention
from elmjax.lm.transformer import Transformer

HEADS = 2  # Of each of the first two blocks.
FAST, SLOW = 1 / 4, 7 / 16  # The shares of rotary frequencies that tell places apart, and do not.


def init_induction_heads(model: Transformer) -> None:
    """The blocks' outputs must be zero."""
    width, size = model.shape.width, model.shape.head_size
    half, carried = size // 2, min(size, width // 4)
    codes = np.array(model.vocabulary.input.embedding[...])
    codes *= np.repeat([1.3, 0.1], width // 2)
    codes[:, 0] = 0.5
    model.vocabulary.input.embedding[...] = jnp.asarray(codes)
    behind = width // 2, width // 2 + width // 4  # Where the earlier tokens' codes go.

    # Head h of the first block looks h + 1 tokens back: its key is its query, turned that far.
    query, key, value, output = np.zeros((4, HEADS, size, width))
    fast, part = np.arange(max(int(FAST * half), 1)), np.arange(carried)
    for head in range(HEADS):
        angles = (head + 1) * np.array(model.shape.rope_frequencies)[fast]
        query[head, fast, 0] = 1
        key[head, fast, 0], key[head, half + fast, 0] = np.cos(angles), np.sin(angles)
        value[head, part, 1 + part], output[head, part, behind[head] + part] = 1, 0.12
    _install(model.blocks[0].attention, query, key, value, output, sharpness=2.3)

    # The second block finds where the last two tokens stood before, and says what followed them.
    query, key, value, output = np.zeros((4, HEADS, size, width))
    slow = np.arange(half - max(int(SLOW * half), 1), half)
    slow = np.append(slow, half + slow)
    for head in range(HEADS):
        matched = (np.arange(len(slow)) + head * len(slow)) % carried
        last = np.arange(len(slow)) <= len(slow) // 2  # The others match the token before the last.
        query[head, slow, np.where(last, 1, behind[0]) + matched] = 1
        key[head, slow, np.where(last, *behind) + matched] = 1
        value[head, part, head * carried + part], output[head, part, head * carried + part] = 1, 0.1
    _install(model.blocks[1].attention, query, key, value, output, sharpness=1.6)


def _install(attention: Attention, *weights: np.ndarray, sharpness: float) -> None:
    """The first heads' query, key, value and output, each [heads, head size, width]."""
    *inputs, output = (weight.reshape(-1, weight.shape[-1]) for weight in weights)
    for linear, rows in zip((attention.query, attention.key, attention.value), inputs, strict=True):
        linear.weight[...] = linear.weight[...].at[: len(rows)].set(rows)
    attention.output.weight[...] = attention.output.weight[...].at[:, : len(output)].set(output.T)
    for norm in (attention.query_norm, attention.key_norm):
        assert norm and norm.scale is not None
        norm.scale[...] *= sharpness
