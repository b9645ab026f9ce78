"""A language model as users see it: logits from tokens, and text from prompts."""

import json
import shutil
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from random import Random
from typing import Any

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from jax.sharding import Mesh
from jax.typing import ArrayLike

from elmjax.core import PathLike, UsageError
from elmjax.lm import checkpoint, hub
from elmjax.lm.architecture import read_architecture
from elmjax.lm.attention import TokenLayout
from elmjax.lm.grammar import Grammars
from elmjax.lm.mesh import AXES, make_mesh, shard_batch
from elmjax.lm.next_token import Sampling
from elmjax.lm.sampler import Row, sample
from elmjax.lm.settings import MeshSettings
from elmjax.lm.tensors import read_json
from elmjax.lm.tokenizer import Conversation, Tokenizer
from elmjax.lm.tree import Tokens

DTYPES = ("float32", "bfloat16")
WRITES_DIFFS, NOTES = "writes_diffs", "elmjax"  # Keys of our own in config.json.


def load_model(
    name_or_folder: PathLike,
    *,
    dtype: str = "float32",
    mesh: Mapping[str, int | None] | None = None,
) -> "Model":
    """Load a model from a folder or the Hugging Face Hub, onto this host's devices.

    With `mesh={"model": 4}`, each copy of the weights is split over four of them.
    """
    if dtype not in DTYPES:
        raise UsageError(f"dtype must be {' or '.join(map(repr, DTYPES))}, not {dtype!r}")
    try:
        layout = msgspec.convert(mesh or {}, MeshSettings)
    except msgspec.ValidationError as error:
        raise UsageError(f"cannot set mesh to {mesh!r}: {error}") from None
    if unknown := set(mesh or {}) - set(AXES):
        raise UsageError(f"a mesh has the axes data and model, not {unknown.pop()!r}")
    devices = make_mesh(layout)
    return Model(hub.locate(name_or_folder), dtype, devices)


class Model:
    """Made by `load_model`."""

    def __init__(self, folder: Path, dtype: str, mesh: Mesh) -> None:
        self._folder, self._config = folder, read_json(folder / hub.CONFIG)
        shape = replace(read_architecture(self._config), dtype=dtype)
        self.transformer, checksum = checkpoint.read_transformer(folder, shape, mesh)
        self.end_tokens = _end_tokens(folder)
        # CodeGen is here for the sake of CarperAI's diff models.
        self.writes_diffs = bool(self._config.get(WRITES_DIFFS, shape.family == "codegen"))
        self.notes: dict[str, Any] = self._config.get(NOTES, {})
        checksum = zlib.crc32(json.dumps(self.notes).encode(), checksum) if self.notes else checksum
        checksum = zlib.crc32(repr((self.end_tokens, self.writes_diffs)).encode(), checksum)
        for path in (folder / name for name in hub.COMPANIONS if name != "generation_config.json"):
            checksum = zlib.crc32(path.read_bytes(), checksum) if path.exists() else checksum
        self.checksum = f"{checksum:08x}"  # Of the model as it was loaded.

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self._folder, self.transformer.shape.vocabulary)

    @cached_property
    def grammars(self) -> Grammars:
        return Grammars(
            self.tokenizer.as_json(), self.transformer.shape.vocabulary, self.end_tokens
        )

    def logits(
        self, token_ids: ArrayLike | Sequence[Sequence[int]], *, prefix: ArrayLike | None = None
    ) -> jax.Array:
        """[batch, time] token ids to [batch, time, vocabulary] logits of the next token.

        `prefix` holds input embeddings that come before the tokens: [length, width] for all the
        rows, or [batch, length, width].
        """
        tokens, shape = jnp.asarray(token_ids), self.transformer.shape
        if tokens.ndim != 2 or not tokens.size or not jnp.issubdtype(tokens.dtype, jnp.integer):
            raise UsageError(
                f"token_ids must be integers of shape [batch, time], not {tokens.dtype} "
                f"of shape {list(tokens.shape)}"
            )
        if not isinstance(tokens, jax.core.Tracer) and not (
            0 <= np.min(np.asarray(tokens)) <= np.max(np.asarray(tokens)) < shape.vocabulary
        ):
            raise UsageError(f"token ids must lie between 0 and {shape.vocabulary - 1}")
        leads, vectors = self._read_prefix(prefix, len(tokens))
        tokens = jnp.concatenate([leads, tokens.astype(jnp.int32)], axis=1)
        if (time := tokens.shape[1]) > shape.context:
            raise UsageError(f"{time} tokens do not fit the context of {shape.context}")
        tokens, place = (
            shard_batch(self.transformer.mesh, tokens),
            TokenLayout(np.arange(time)[None]),
        )
        features, _ = self.transformer(tokens, place, vectors=vectors)
        return self.transformer.vocabulary.logits(features[:, leads.shape[1] :])

    def generate(
        self,
        prompts: Sequence[str | Conversation],
        max_new_tokens: int = 64,
        temperature: float = 1.0,
        seed: int = 0,
        *,
        top_k: int = 0,
        top_p: float = 1.0,
        stop: str | Sequence[str] = (),
        prefix: ArrayLike | None = None,
    ) -> list[str]:
        """The text that follows each prompt, up to but without the first stop string.

        A prompt is text, or a list of messages for the model's chat template. What prompts have
        in common at their start runs through the model once. `prefix` is as for `logits`.
        """
        if isinstance(prompts, str):
            raise UsageError("generate takes a list of prompts; put a single prompt in a list")
        if max_new_tokens < 0:
            raise UsageError(f"max_new_tokens must be 0 or more, not {max_new_tokens}")
        sampling = Sampling(temperature, top_k, top_p)
        stops = [stop] if isinstance(stop, str) else list(stop)
        if "" in stops:
            raise UsageError("a stop string cannot be empty")

        def read(prompt: Tokens, new: list[int]) -> tuple[str, bool]:
            ended = bool(new) and new[-1] in self.end_tokens
            text = self.tokenizer.continuation(prompt, new[:-1] if ended else new)
            found = [text.index(string) for string in stops if string in text]
            return text[: min(found, default=None)], ended or bool(found)

        def is_done(prompt: Tokens, new: list[int]) -> bool:
            return read(prompt, new)[1] if stops else new[-1] in self.end_tokens

        leads, vectors = self._read_prefix(prefix, len(prompts))
        rng, rows = Random(int(seed)), []
        for index, given in enumerate(prompts):
            if not (prompt := (*leads[index].tolist(), *self.encode(given))):
                raise UsageError(f"prompt {index} is empty, and this model has no start token")
            rows.append(Row(prompt, rng.getrandbits(64), max_new_tokens, partial(is_done, prompt)))
        outputs = sample(self.transformer, rows, sampling, vectors)
        return [read(row.prompt, new)[0] for row, new in zip(rows, outputs, strict=True)]

    def encode(self, prompt: str | Conversation) -> Tokens:
        if isinstance(prompt, str):
            return self.tokenizer.encode(prompt)
        if not isinstance(prompt, list | tuple) or not all(
            isinstance(message, dict) and {"role", "content"} <= message.keys()
            for message in prompt
        ):
            raise UsageError("a prompt is a string, or a list of dicts with a role and a content")
        return self.tokenizer.encode_chat(prompt)

    def export(self, folder: Path) -> None:
        """Write the model as it is now into a folder, for transformers or `load_model` to read."""
        checkpoint.write_weights(self.transformer, folder)
        for name in hub.COMPANIONS:
            if (self._folder / name).exists():
                shutil.copyfile(self._folder / name, folder / name)
        config = {key: value for key, value in self._config.items() if key != "torch_dtype"}
        config |= {"dtype": self.transformer.shape.dtype, WRITES_DIFFS: self.writes_diffs}
        config |= {NOTES: self.notes} if self.notes else {}
        (folder / hub.CONFIG).write_text(json.dumps(config, indent=2) + "\n")

    def _read_prefix(
        self, prefix: ArrayLike | None, rows: int
    ) -> tuple[np.ndarray, jax.Array | None]:
        """The [rows, length] tokens that stand for the prefix, and the vectors behind them."""
        if prefix is None:
            return np.zeros((rows, 0), np.int32), None
        vectors, width = jnp.asarray(prefix), self.transformer.shape.width
        if (
            vectors.ndim < 2
            or vectors.shape[:-2] not in ((), (rows,))
            or vectors.shape[-1] != width
        ):
            raise UsageError(
                f"prefix must have the shape [length, {width}] or [{rows}, length, {width}], "
                f"not {list(vectors.shape)}"
            )
        leads = ~np.arange(vectors.size // width, dtype=np.int32).reshape(vectors.shape[:-1])
        table = vectors.reshape(-1, width) if vectors.size else None
        return np.broadcast_to(leads, (rows, vectors.shape[-2])), table


def _end_tokens(folder: Path) -> tuple[int, ...]:
    """The tokens with which the model ends a text."""
    tokens: list[int] = []
    for path in (folder / hub.CONFIG, folder / "generation_config.json"):
        if path.exists() and (end := read_json(path).get("eos_token_id")) is not None:
            tokens += end if isinstance(end, list) else [end]
    return tuple(dict.fromkeys(tokens))
