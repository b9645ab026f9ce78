"""Models and learners made of shapes, and what their traced steps take of one device's memory."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
from flax import nnx
from jax.sharding import Mesh

from elmjax.core import UsageError
from elmjax.lm import platform
from elmjax.lm.architecture import Architecture
from elmjax.lm.mesh import make_mesh, parameter_sharding, replicated
from elmjax.lm.settings import MeshSettings
from elmjax.lm.transformer import Transformer
from elmjax.train import learner as learning
from elmjax.train.learner import Learner
from elmjax.train.settings import TrainSettings

PLATFORMS = ("tpu", "cuda")
OPTIONS = {
    "xla_cpu_enable_concurrency_optimized_scheduler": False,  # An accelerator's saves memory too.
    "xla_backend_optimization_level": 0,  # The code will never run.
}


class Need(NamedTuple):
    """Bytes on each device."""

    step: str
    weights: int = 0
    optimiser: int = 0
    work: int = 0  # Caches, activations, gradients, and the new state beside the old.

    @property
    def total(self) -> int:
        return self.weights + self.optimiser + self.work


def pretend(settings: MeshSettings) -> Mesh:
    """From here on this process has a CPU device for each of the mesh's, and traces for a TPU."""
    settings = replace(settings, data=settings.data or 1)
    try:
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", (settings.data or 1) * settings.model)
    except RuntimeError:
        raise UsageError("a dry run needs a process in which jax has not yet started") from None
    platform.pretended = "tpu"
    return make_mesh(settings)


def hollow_model(shape: Architecture, dtype: str, mesh: Mesh) -> Transformer:
    shape = replace(shape, dtype=dtype)
    graph, state = nnx.split(nnx.eval_shape(lambda: Transformer(shape, mesh, nnx.Rngs(0))))
    for path, parameter in nnx.to_flat_state(state):
        sharding = parameter_sharding(mesh, path, parameter.shape)
        parameter.set_value(jax.ShapeDtypeStruct(parameter.shape, dtype, sharding=sharding))
    return nnx.merge(graph, state)


def hollow_learner(
    model: Transformer, settings: TrainSettings, beside: Callable[[], dict[str, Any]] = dict
) -> Learner:
    made = []

    def make(model: Transformer) -> Any:
        made.append(learner := Learner(model, settings, 0, **beside()))
        return learner.weights, learner.frozen

    shapes, learner = jax.eval_shape(make, model), made[0]
    shardings = dict(zip(learner.layout.names, learner.layout.shardings, strict=True))
    learner.weights, learner.frozen = (
        {name: _on(array, shardings[name]) for name, array in arrays.items()} for arrays in shapes
    )
    return learner


def moments_of(learner: Learner) -> Any:
    def sharded(path: tuple[Any, ...], array: Any) -> Any:
        weight = learner.weights.get(getattr(path[-1], "key", ""))
        return _on(array, replicated(learner.mesh) if weight is None else weight.sharding)

    optimizer = learning.optimizer_of(learner.settings)
    return jax.tree.map_with_path(sharded, jax.eval_shape(optimizer.init, learner.weights))


def training_need(
    step: str, passes: Iterable[Any], learners: Sequence[Learner], models: Iterable[Transformer]
) -> Need:
    """The learners take their steps in turn. The models stay, and lend the frozen weights."""
    first, moments = learners[0], list(map(moments_of, learners))
    optimizer, gradient = learning.optimizer_of(first.settings), size_of(first.weights)
    update = learning.update.trace(first.weights, moments[0], first.weights, 1.0, 1.0, optimizer)
    summed = gradient * ((first.settings.accumulate or 1) > 1)
    work = max(summed + max(map(work_of, passes)), gradient + work_of(update))
    weights = size_of(list(models)) + size_of([learner.weights for learner in learners])
    return Need(step, weights, size_of(moments), work)


def work_of(traced: Any) -> int:
    """It lowers the step for each accelerator. The bytes are those of XLA's plan for a CPU."""
    for name in PLATFORMS:
        traced.lower(lowering_platforms=(name,))
    plan = traced.lower().compile(OPTIONS).memory_analysis()
    return plan.temp_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes


def size_of(arrays: Any) -> int:
    leaves = jax.tree.leaves(arrays)
    return sum(math.prod(a.sharding.shard_shape(a.shape)) * a.dtype.itemsize for a in leaves)


def _on(array: Any, sharding: Any) -> Any:
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)
