"""Models and learners made of shapes, and what their traced steps take of one device's memory."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import jax
from flax import nnx
from jax.sharding import Mesh, Sharding
from jax.stages import Traced

from elmjax.core import UsageError
from elmjax.lm import platform
from elmjax.lm.architecture import Architecture
from elmjax.lm.device_memory import size_of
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


Traces = tuple[list[Learner], list[Traced]]  # The learners, and the traces of their passes.
Modules = Callable[[], dict[str, nnx.Module]]  # Makes what a learner trains beside its model.


class Need(NamedTuple):
    """Bytes on each device."""

    step: str
    weights: int = 0
    optimiser: int = 0
    work: int = 0  # Caches, activations, gradients, and the new state beside the old.

    @property
    def total(self) -> int:
        return self.weights + self.optimiser + self.work


def abstract_mesh(settings: MeshSettings) -> Mesh:
    """From here on this process has a CPU device for each of the mesh's, and traces for a TPU."""
    settings = replace(settings, data=settings.data or 1)
    try:
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", (settings.data or 1) * settings.model)
    except RuntimeError:
        raise UsageError("a dry run needs a process in which jax has not yet started") from None
    platform.override = "tpu"
    return make_mesh(settings)


def abstract_model(shape: Architecture, dtype: str, mesh: Mesh) -> Transformer:
    shape = replace(shape, dtype=dtype)
    graph, state = nnx.split(nnx.eval_shape(lambda: Transformer(shape, mesh, nnx.Rngs(0))))
    for path, parameter in nnx.to_flat_state(state):
        sharding = parameter_sharding(mesh, path, parameter.shape)
        parameter.set_value(jax.ShapeDtypeStruct(parameter.shape, dtype, sharding=sharding))
    return nnx.merge(graph, state)


def abstract_learner(
    model: Transformer, settings: TrainSettings, beside: Modules = dict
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
    def sharded(path: tuple[Any, ...], array: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        weight = learner.weights.get(getattr(path[-1], "key", ""))
        return _on(array, replicated(learner.mesh) if weight is None else weight.sharding)

    optimizer = learning.optimizer_of(learner.settings)
    return jax.tree.map_with_path(sharded, jax.eval_shape(optimizer.init, learner.weights))


def shortened(model: Transformer, layers: int) -> Transformer:
    return abstract_model(replace(model.shape, layers=layers), model.shape.dtype, model.mesh)


def training_need(
    step: str,
    model: Transformer,
    settings: TrainSettings,
    trace_step: Callable[[Transformer, TrainSettings], Traces],
) -> Need:
    """The model stays loaded, and lends the frozen weights. Several learners step in turn.

    A pass is compiled with one block, and what each further block keeps is added. XLA's plan for
    the whole would be no guide on a CPU, where it undoes `remat`.
    """
    learners, passes = trace_step(model, settings)
    first, moments = learners[0], list(map(moments_of, learners))
    settings, gradient = first.settings, size_of(first.weights)
    optimizer = learning.optimizer_of(settings)
    update = learning.update.trace(first.weights, moments[0], first.weights, 1.0, 1.0, optimizer)
    lower(*passes, update)

    def scratch(layers: int) -> int:
        return max(map(scratch_of, trace_step(shortened(model, layers), settings)[1]))

    rows, slots = jax.tree.leaves(passes[0].args_info[0][2])[0].shape
    one, block_input = scratch(1), 4 * rows // model.mesh.shape["data"] * slots * model.shape.width
    kept = block_input if settings.remat else max(scratch(2) - one, block_input)
    passing = one + (model.shape.layers - 1) * kept + gradient * min(settings.accumulate or 1, 2)
    work = max(passing, 2 * gradient + size_of(moments[0]))
    weights = size_of([model, *(learner.weights for learner in learners)])
    return Need(step, weights, size_of(moments), work)


def lower(*traces: Traced) -> None:
    for traced, name in product(traces, PLATFORMS):
        traced.lower(lowering_platforms=(name,))


def scratch_of(traced: Traced) -> int:
    """What the step needs beside its inputs and outputs, by XLA's plan for a CPU."""
    return traced.lower().compile(OPTIONS).memory_analysis().temp_size_in_bytes


def _on(array: jax.ShapeDtypeStruct, sharding: Sharding) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)
