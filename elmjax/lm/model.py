"""A language model as users see it: logits from tokens, and text from prompts."""

import os
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from random import Random

import jax
import jax.numpy as jnp
import numpy as np

from elmjax.core import UsageError
from elmjax.lm import checkpoint, hub
from elmjax.lm.draw import Sampling
from elmjax.lm.sampler import Row, sample
from elmjax.lm.text import Codec


def load_model(name_or_folder: str | os.PathLike[str]) -> "Model":
    """Load a Llama-family model, in float32, from a folder or the Hugging Face Hub."""
    return Model(hub.locate(name_or_folder))


class Model:
    """Made by `load_model`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.transformer, self.checksum = checkpoint.read_transformer(folder)
        self.end_tokens = checkpoint.read_end_tokens(folder)

    @cached_property
    def codec(self) -> Codec:
        return Codec(self._folder / "tokenizer.json", self.transformer.shape.vocabulary)

    def logits(self, token_ids: jax.typing.ArrayLike | Sequence[Sequence[int]]) -> jax.Array:
        """[batch, time] token ids to [batch, time, vocabulary] logits of the next token."""
        tokens, shape = jnp.asarray(token_ids), self.transformer.shape
        if tokens.ndim != 2 or not tokens.size or not jnp.issubdtype(tokens.dtype, jnp.integer):
            raise UsageError(
                f"token_ids must be integers of shape [batch, time], not {tokens.dtype} "
                f"of shape {list(tokens.shape)}"
            )
        if tokens.shape[1] > shape.context:
            raise UsageError(f"{tokens.shape[1]} tokens do not fit the context of {shape.context}")
        if not isinstance(tokens, jax.core.Tracer) and not (
            0 <= np.min(tokens) <= np.max(tokens) < shape.vocabulary
        ):
            raise UsageError(f"token ids must lie between 0 and {shape.vocabulary - 1}")
        return self.transformer.vocabulary.logits(self.transformer(tokens)[0])

    def generate(
        self,
        prompts: Sequence[str],
        max_new_tokens: int = 64,
        temperature: float = 1.0,
        seed: int = 0,
        *,
        top_k: int = 0,
        top_p: float = 1.0,
        stop: str | Sequence[str] = (),
    ) -> list[str]:
        """The text that follows each prompt, up to but without the first stop string.

        Repeat a prompt to sample it many times: it runs through the model once.
        """
        if isinstance(prompts, str):
            raise UsageError("generate takes a list of prompts; put a single prompt in a list")
        if max_new_tokens < 0:
            raise UsageError(f"max_new_tokens must be 0 or more, not {max_new_tokens}")
        sampling = Sampling(temperature, top_k, top_p)
        stops = [stop] if isinstance(stop, str) else list(stop)
        if "" in stops:
            raise UsageError("a stop string cannot be empty")

        def read(prompt: tuple[int, ...], new: list[int]) -> tuple[str, bool]:
            ended = bool(new) and new[-1] in self.end_tokens
            text = self.codec.continuation(prompt, new[:-1] if ended else new)
            found = [text.index(string) for string in stops if string in text]
            return text[: min(found, default=None)], ended or bool(found)

        def is_done(prompt: tuple[int, ...], new: list[int]) -> bool:
            return read(prompt, new)[1] if stops else new[-1] in self.end_tokens

        rng, rows = Random(int(seed)), []
        for index, text in enumerate(prompts):
            if not (prompt := self.codec.encode(text)):
                raise UsageError(f"prompt {index} is empty, and this model has no start token")
            done = partial(is_done, prompt)
            rows.append(Row(prompt, len(prompt), rng.getrandbits(64), max_new_tokens, done))
        outputs = sample(self.transformer, rows, sampling)
        return [read(row.prompt, new)[0] for row, new in zip(rows, outputs, strict=True)]
