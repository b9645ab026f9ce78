"""The plain JAX programs that a GPU and a TPU get, lowered for them and run on the CPU."""

import re
from collections import Counter

import jax
import numpy as np
import pytest
from helpers import muscle, random_walker
from jaxlib.mlir import ir

import physics
from physics import Constants, eager, engines, native, self_check
from physics.dynamics import TimeGrid
from physics.springs import Ordered, Sparse

BUMPY, STEPS = physics.terrain("bumpy"), 1200
WALKER = random_walker(np.random.default_rng(0), 7)


def lower(platform, batch, terrain=BUMPY, **options):
    race = jax.jit(lambda batch, terrain: physics.simulate(batch, terrain, **options))
    return race.trace(batch, terrain).lower(lowering_platforms=(platform,))


def time_loop(lowered):
    """Every operation that runs in a time step, those of the functions that it calls included."""
    module = lowered.compiler_ir()
    functions = {op.name.value: op for op in module.body}

    def within(root):
        found = []
        root.operation.walk(lambda op: found.append(op) or ir.WalkResult.ADVANCE)
        calls = [op for op in found if op.name == "func.call"]
        return found + [op for c in calls for op in within(functions[c.attributes["callee"].value])]

    (loop,) = (
        op
        for op in within(functions["main"])
        if op.name == "stablehlo.while" and any(f"<{STEPS}x2x" in str(v.type) for v in op.operands)
    )
    return within(loop)


@pytest.mark.parametrize(
    "terrain", [BUMPY, physics.stack_terrains([BUMPY] * 3)], ids=["one", "each"]
)
def test_a_tpus_time_step_has_no_gather_or_scatter(terrain):
    lowered = lower("tpu", physics.pack([WALKER] * 3), terrain, record=True)
    names = Counter(op.name for op in time_loop(lowered))
    assert names["stablehlo.sqrt"] and not [n for n in names if "gather" in n or "scatter" in n]
    text = lowered.as_text()
    assert native.TARGET not in text
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)


@pytest.mark.parametrize(("joints", "walkers"), [(8, 3), (32, 5000), (64, 1100), (256, 3)])
def test_a_tpus_chunks_fill_its_tiles_of_8_by_128(joints, walkers):
    bodies = jax.tree.map(lambda a: engines.pad(a[:1], walkers, np), self_check._rings(joints, 1))
    plan = engines.Plan("dense", TimeGrid(STEPS, 1 / 120, False), tuple(jax.devices()[:1]))
    traced = engines.race_block.trace(bodies, BUMPY, Constants(), plan, False)
    loop = time_loop(traced.lower(lowering_platforms=("tpu",)))
    (pairs,) = (op.result.type.shape for op in loop if op.name == "stablehlo.sqrt")
    assert pairs[:2] == [joints, joints] and np.prod(pairs) <= 1 << 22
    # Large walkers fill the lanes with their joints, and are not padded with 125 others.
    assert pairs[2] % 128 == 0 if joints < 128 else pairs[2] == walkers


@pytest.mark.parametrize("engine", ["native", "sparse", "dense"])
@pytest.mark.parametrize("steps", [STEPS, 60 * STEPS])
def test_recorded_blocks_fit_an_accelerators_memory(engine, steps, monkeypatch):
    monkeypatch.setattr(engines.Plan, "platform", "tpu" if engine == "dense" else "gpu")
    bodies = physics.pack([WALKER])[np.zeros(5000, int)].buckets[0]
    plan = engines.Plan(engine, TimeGrid(steps, 1 / 120, True), tuple(jax.devices()[:1]))
    blocks = list(eager._blocks(bodies, BUMPY, plan))
    assert [row for block in blocks for row in block.rows] == list(range(5000))
    assert 1 << 27 < blocks[0].size * bodies.position[0].nbytes * steps <= 1 << 29


def test_plain_jax_on_a_gpu_adds_in_a_fixed_order_and_never_waits_for_the_host():
    lowered = lower("cuda", physics.pack([WALKER] * 3), engine="auto")
    names = {op.name for op in time_loop(lowered)}
    assert "stablehlo.gather" in names and not names & {"stablehlo.case", "stablehlo.if"}
    assert not re.search(r"stablehlo\.scatter", lowered.as_text())


def test_the_gpus_sums_are_those_of_a_scatter():
    hub = {
        "joints": [[0, 0], *([k, 3] for k in range(10))],
        "muscles": [[*[0, k][:: (-1) ** k], muscle(0.1)] for k in range(1, 11)],
    }
    (bodies,) = physics.pack([hub] * 2).buckets
    bodies.ends[1] = self_check._rings(16, 1).ends[0]
    force = np.random.default_rng(0).integers(-99, 99, (32, 2)).astype(np.float32)
    force *= (bodies.ends[..., :1] != bodies.ends[..., 1:]).reshape(-1, 1)  # Padding pulls nothing.

    def total(layout):
        return jax.jit(lambda ends: layout.of(ends, 16)._add_up(force, 32))(bodies.ends)

    np.testing.assert_array_equal(total(Ordered), total(Sparse))
