"""The bytes of a model and of its checkpoints, from shapes alone. The model may be abstract."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from elmjax.lm.layers import Linear
from elmjax.lm.mesh import make_mesh
from elmjax.lm.settings import MeshSettings
from elmjax.lm.transformer import Transformer
from elmjax.runtime.dry_run.steps import model_of
from elmjax.train.learner import optimizer_of
from elmjax.train.settings import ScratchSettings, TrainSettings

FEWEST_TOKENS = 257  # The bytes, and the end token.


def shapes_of(source: str | ScratchSettings, dtype: str, mesh: MeshSettings) -> Transformer:
    """An abstract model. A new one's tokenizer is not yet learned, so it is taken at its least."""
    least = source if isinstance(source, str) else replace(source, vocabulary=FEWEST_TOKENS)
    return model_of(least, dtype, make_mesh(mesh))


def bytes_of(arrays: Any) -> int:
    return sum(math.prod(a.shape) * jnp.dtype(a.dtype).itemsize for a in jax.tree.leaves(arrays))


def weights_bytes(model: Transformer, settings: TrainSettings) -> int:
    """Of the weights that a `Learner` would train."""
    return bytes_of(_trained(model, _resolved(model, settings)))


def state_bytes(model: Transformer, settings: TrainSettings) -> int:
    """Of those weights and their optimiser's state."""
    weights = _trained(model, settings := _resolved(model, settings))
    return bytes_of([weights, jax.eval_shape(optimizer_of(settings).init, weights)])


def _resolved(model: Transformer, settings: TrainSettings) -> TrainSettings:
    return settings.resolved(sum(math.prod(array.shape) for array in jax.tree.leaves(model)), 1)


def _trained(model: Transformer, settings: TrainSettings) -> dict[str, jax.ShapeDtypeStruct]:
    """The optimiser reads the last word of each name."""
    shapes: dict[tuple[Any, ...], tuple[int, ...]] = {}
    for path, node in nnx.iter_graph(model):
        if (rank := settings.lora_rank) and isinstance(node, Linear):
            outputs, inputs = node.weight.shape
            shapes |= {(*path, "down"): (rank, inputs), (*path, "up"): (outputs, rank)}
        elif not rank and isinstance(node, nnx.Param):
            shapes[path] = node.shape
    return {
        "-".join(map(str, path)): jax.ShapeDtypeStruct(shape, jnp.float32)
        for path, shape in shapes.items()
    }
