"""The steps of a run, for `--dry-run`."""

from collections.abc import Iterator

import jax
from jax.sharding import Mesh

import physics
from elmjax.lm.device_memory import size_of
from elmjax.runs import operators, tasks
from elmjax.runs.method import learn_of
from elmjax.runs.settings import Settings
from elmjax.runtime.dry_run import steps
from elmjax.runtime.dry_run.memory import Need, lower, scratch_of
from elmjax.tasks.sodarace.settings import SodaraceSettings
from elmjax.tasks.trading import backtest, markets
from elmjax.tasks.trading.settings import TradingSettings
from physics import engines
from physics.dynamics import TimeGrid
from physics.packing import Bodies

JOINTS, LINKS = 32, 96  # Of each walker. Evolved ones are mostly smaller.


def trace_run(settings: Settings, mesh: Mesh) -> Iterator[Need]:
    assert settings.batch and settings.siblings
    if (spec := tasks.spec_of(settings)).races:
        yield races(settings.sodarace, settings.batch, mesh)
    elif isinstance(getattr(settings, spec.group, None), TradingSettings):
        yield backtests(settings.trading, settings.data)
    if settings.server or not operators.uses_model(settings):
        return
    model = steps.model_of(settings.model, settings.dtype, mesh)
    if (loss := learn_of(settings).loss) == "dpo":
        yield steps.dpo_step("DPO", model, settings.train, settings.dpo)
    elif loss == "grpo":
        yield steps.grpo_step("GRPO", model, settings.train)
    elif settings.retrain_every:
        yield steps.sft_step("retraining", model, settings.train)
    prompts = -(-settings.batch // settings.siblings)
    base = size_of(model) if settings.retrain_every else 0  # It stays beside the trained model.
    for group in sorted(operators.groups_asked(settings)):
        step, own = f"sampling ({group})", getattr(settings, group)
        yield steps.sampling(step, model, own, settings.batch, prompts, unreserved=base)


def races(settings: SodaraceSettings, walkers: int, mesh: Mesh) -> Need:
    rows, rate = walkers * settings.starts, settings.steps_per_second
    points, wires = jax.ShapeDtypeStruct((rows, JOINTS, 2), "f4"), (rows, LINKS)
    mask, ends = jax.ShapeDtypeStruct((rows, JOINTS), bool), jax.ShapeDtypeStruct((*wires, 2), "i4")
    muscles = jax.ShapeDtypeStruct(wires, "f4")
    bodies = Bodies._make([points, mask, ends, muscles, muscles, points])
    grid, work = TimeGrid(round(settings.seconds * rate), 1 / rate, False), 0
    for engine in ("sparse", "dense"):
        plan = engines.Plan(engine, grid, tuple(mesh.devices.flat))
        traced = engines.race_block.trace(
            bodies, physics.terrain(), settings.constants, plan, False
        )
        lower(traced)
        work = max(work, scratch_of(traced))
    return Need("races", work=work)


def backtests(settings: TradingSettings, data: str | None) -> Need:
    lower(*(traces := backtest.trace_step(len(markets.load(settings, data).times))))
    return Need("backtests", work=max(map(scratch_of, traces)))
