"""The sizes of the sampler's chunks, for an 8B model that is made of shapes alone."""

from types import SimpleNamespace

import numpy as np
import pytest

from elmjax.lm import native, platform
from elmjax.lm.chunks import chunk_bytes, chunk_shape, plan_chunks
from elmjax.lm.device_memory import cache_budget, reserving
from elmjax.lm.mesh import make_mesh
from elmjax.lm.sampler import Row
from elmjax.lm.shapes import architecture_of
from elmjax.lm.tree import build_tree
from elmjax.runtime.dry_run.memory import abstract_model

GIB, WEIGHTS, SLOT = 1 << 30, 2 * 8_190_735_360, 2 * 36 * 8 * 128 * 2


@pytest.fixture(scope="module")
def model():
    return abstract_model(architecture_of("Qwen/Qwen3-8B"), "bfloat16", make_mesh())


@pytest.fixture
def budget_on(model, monkeypatch):
    """The budget on accelerators that report these statistics, one device for each."""

    def budget(*statistics):
        devices = [SimpleNamespace(memory_stats=lambda own=own: own) for own in statistics]
        with monkeypatch.context() as patch:
            patch.setattr(model, "mesh", SimpleNamespace(devices=np.array(devices)))
            return cache_budget(model)

    monkeypatch.setattr(native, "_is_available", lambda: False)
    monkeypatch.setattr(platform, "override", "cuda")
    return budget


def requests(prompts, new):
    return [Row(prompt, 0, new, lambda new: False) for prompt in prompts]


def rows_of(chunks):
    return [sum(map(len, trees)) for trees in chunks]


def test_the_budget_is_half_of_what_known_arrays_leave_whatever_is_in_use(budget_on):
    idle, half = {"bytes_limit": 60 * GIB, "bytes_in_use": 0}, (60 * GIB - WEIGHTS) // 2
    assert budget_on(idle) == half
    assert budget_on({"bytes_limit": 60 * GIB + 5_000_000, "bytes_in_use": 50 * GIB}) == half
    assert budget_on({"bytes_limit": 90 * GIB}, idle) == half
    with reserving(2 * GIB), reserving(6 * GIB):
        assert budget_on(idle) == half - 4 * GIB
        assert budget_on({"bytes_limit": 20 * GIB}) == 0
    assert budget_on(idle) == half


def test_a_cpu_and_a_device_that_reports_nothing_keep_the_fixed_size(model, budget_on, monkeypatch):
    assert budget_on(None) is None and budget_on({"bytes_in_use": 1}) is None
    monkeypatch.setattr(platform, "override", None)
    assert budget_on({"bytes_limit": 60 * GIB}) is None
    assert rows_of(plan_chunks(model, requests([(1,) * 1000] * 20, 1024), None)) == [7, 7, 6]


@pytest.mark.parametrize(("limit", "rows"), [(16, 8), (24, 16), (60, 64), (105, 128), (999, 256)])
def test_a_larger_device_takes_more_rows_at_once(model, budget_on, limit, rows):
    budget = budget_on({"bytes_limit": limit * GIB})
    chunks = plan_chunks(model, requests([(1,) * 1000] * 512, 1024), budget)
    assert rows_of(chunks) == [rows] * (512 // rows)
    assert chunk_bytes(model, chunk_shape(model, rows, 1024, 1, 1000)) == (
        (1.5 * rows + 1) * 1024 * SLOT
    )


@pytest.mark.parametrize("budget", [GIB, 3 * GIB, 20 * GIB])
def test_every_row_is_in_one_chunk_and_every_chunk_is_within_the_budget(model, budget):
    rng = np.random.default_rng(0)
    starts = [tuple(rng.integers(0, 99, rng.integers(10, 1500)).tolist()) for _ in range(4)]
    prompts = [starts[k % 4] + (k % 48,) * 200 for k in range(150)]
    chunks = list(plan_chunks(model, requests(prompts, 200), budget))
    assert sorted(row for trees in chunks for tree in trees for row in tree) == list(range(150))
    for trees, rows in zip(chunks, rows_of(chunks), strict=True):
        nodes = max(len(build_tree(prompts[row] for row in tree)[0].tokens) for tree in trees)
        assert chunk_bytes(model, chunk_shape(model, rows, 200, len(trees), nodes)) <= budget
    assert len(chunks) < 150 / 2
