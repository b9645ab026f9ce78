"""What each kind of step needs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh

import physics
from elmjax.lm import sampler_trace, shapes
from elmjax.lm.next_token import Sampling
from elmjax.lm.transformer import Transformer
from elmjax.methods.invention.settings import Stage3Settings
from elmjax.runtime.dry_run.memory import (
    Need,
    abstract_learner,
    lower,
    scratch_of,
    shortened,
    size_of,
    training_need,
)
from elmjax.tasks.sodarace.settings import SodaraceSettings
from elmjax.tasks.trading import backtest, markets
from elmjax.tasks.trading.settings import TradingSettings
from elmjax.train import dpo as preference
from elmjax.train import ppo, resnet, sft
from elmjax.train.settings import DpoSettings, TrainSettings
from elmjax.train.ten import Ten
from physics import engines
from physics.dynamics import TimeGrid
from physics.packing import Bodies

JOINTS, LINKS = 32, 96  # Of each walker. Evolved ones are mostly smaller.


def racing(step: str, settings: SodaraceSettings, walkers: int, mesh: Mesh) -> Need:
    rows, rate = walkers * settings.starts, settings.steps_per_second
    points, wires = jax.ShapeDtypeStruct((rows, JOINTS, 2), "f4"), (rows, LINKS)
    mask, ends = jax.ShapeDtypeStruct((rows, JOINTS), bool), jax.ShapeDtypeStruct((*wires, 2), "i4")
    muscles = jax.ShapeDtypeStruct(wires, "f4")
    bodies: Any = Bodies._make([points, mask, ends, muscles, muscles, points])
    clock, work = TimeGrid(round(settings.seconds * rate), 1 / rate, False), 0
    for engine in ("sparse", "dense"):
        plan = engines.Plan(engine, clock, tuple(mesh.devices.flat))
        traced = engines.race_block.trace(
            bodies, physics.terrain(), settings.constants, plan, False
        )
        lower(traced)
        work = max(work, scratch_of(traced))
    return Need(step, work=work)


def backtesting(settings: TradingSettings, data: str | None) -> Need:
    lower(*(traces := backtest.trace_step(len(markets.load(settings, data).times))))
    return Need("backtests", work=max(map(scratch_of, traces)))


def sampling(
    step: str, model: Transformer, rows: int, prompts: int, prompt: int, settings: Any
) -> Need:
    """`prompts` different ones, each of `prompt` tokens. `settings` are those of an operator."""
    new = min(settings.max_new_tokens, model.shape.context - 1)
    drawing = Sampling(settings.temperature, settings.top_k, settings.top_p)
    prompt = min(prompt, max(model.shape.context - new, model.shape.context // 2))
    sizes = rows, prompts, prompt, new, drawing
    caches, traces = sampler_trace.trace_step(model, *sizes)
    lower(*traces)
    scratch = map(
        scratch_of, sampler_trace.trace_step(shortened(model, 1), *sizes)[1]
    )  # Blocks run singly.
    return Need(step, size_of(model), work=size_of(caches) + max(scratch))


def supervising(
    step: str,
    model: Transformer,
    settings: TrainSettings,
    longest: int = 0,
    beside: Callable[[], dict[str, Any]] = dict,
) -> Need:
    def trace_step(model: Transformer, settings: TrainSettings) -> Any:
        learner = abstract_learner(model, settings, beside)
        return [learner], [sft.trace_step(learner, longest)]

    return training_need(step, model, settings, trace_step)


def preferring(step: str, model: Transformer, settings: TrainSettings, dpo: DpoSettings) -> Need:
    def trace_step(model: Transformer, settings: TrainSettings) -> Any:
        learner = abstract_learner(model, settings)
        return [learner], [preference.trace_step(learner, dpo)]

    return training_need(step, model, settings, trace_step)


def reinforcing(step: str, model: Transformer, stage: Stage3Settings, longest: int) -> Need:
    """The reference is a second model, and the last sound state is kept beside the present one."""
    prefix = conditioning(model, stage)

    def trace_step(model: Transformer, settings: TrainSettings) -> Any:
        policy, head = (
            abstract_learner(model, settings, prefix),
            partial(ppo.ValueHead, model.shape.width),
        )
        value = abstract_learner(model, policy.settings, lambda: prefix() | {"head": head()})
        return [policy, value], ppo.trace_step(policy, value, stage.ppo, longest)

    need = training_need(step, model, stage.train, trace_step)
    sound = need.weights - size_of(model) + need.optimiser
    return need._replace(weights=need.weights + size_of(model), work=need.work + sound)


def conditioning(model: Transformer, settings: Stage3Settings) -> Callable[[], dict[str, Any]]:
    shape = (
        resnet.read_shape(shapes.config_of(settings.resnet)) if settings.resnet else resnet.SMALL
    )
    count = len(settings.terrains)

    def make() -> dict[str, Any]:
        seen = None
        if settings.ten == "resnet":
            pictures = np.zeros((count, shape.pixels, shape.pixels, 3), np.uint8)
            seen = resnet.ResNet(shape, nnx.Rngs(0)), pictures
        return {"prefix": Ten(jnp.zeros(model.shape.width), count, seen, settings.train_resnet)}

    return make


def beside(need: Need, other: Need) -> Need:
    """A step that is taken while the state of a training stays on the devices."""
    return need._replace(weights=other.weights, optimiser=other.optimiser)
