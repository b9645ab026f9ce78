"""Terrains by name, as plain data, and with traced dimensions."""

import json
import math

import jax
import numpy as np
import pytest
from helpers import random_walker

import physics

WALKERS = [random_walker(np.random.default_rng(seed), 7) for seed in range(3)]
BATCH = physics.pack(WALKERS)
LONG = physics.terrain("custom", floor=[(0.7 * x, math.sin(x)) for x in range(-200, 200)])


def assert_same(first, second):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize(
    "given",
    [
        *("flat", "left-wall", "tunnel:opening=7.7", "bumpy", "bumpy:wavelength=2.3,height=0.1"),
        LONG,
        physics.terrain("custom", floor=[(0, 0), (9, 1)], ceiling=[(0.1, 5), (9.1, math.inf)]),
        jax.tree.map(
            lambda array: array[:1], physics.stack_terrains(["bumpy:wavelength=9.1", LONG])
        ),
    ],
)
def test_a_terrain_survives_strict_json_bit_for_bit(given):
    terrain = physics.terrain(given)
    data = json.loads(json.dumps(terrain.to_dict(), allow_nan=False))
    assert_same(physics.terrain("custom", **data), terrain)


def test_plain_data_has_no_padding_and_holds_one_terrain():
    assert physics.terrain("right-wall").to_dict() == {
        "table": [[-1e9, 20, 0, 0, 1e9, 0], [20, 1e9, 14, 0, 1e9, 0]],
        "period": 0,
    }
    with pytest.raises(ValueError, match="stack of 2"):
        physics.stack_terrains(["flat", "bumpy"]).to_dict()


def test_a_named_terrain_is_the_custom_one_of_its_profile():
    ceiling = [(-15, 8), (-15, math.inf), (15, math.inf), (15, 8)]
    assert_same(
        physics.terrain("tunnel:headroom=8", opening=30), physics.terrain("custom", ceiling=ceiling)
    )
    assert_same(
        physics.terrain("left-wall"), physics.terrain("custom", floor=[(-20, 14), (-20, 0)])
    )


def test_a_name_and_a_terrain_stand_for_each_other():
    bumpy = physics.terrain("bumpy")
    assert physics.terrain(bumpy) is bumpy
    assert_same(physics.stack_terrains(["bumpy", LONG]), physics.stack_terrains([bumpy, LONG]))
    by_name, by_value = (physics.simulate(BATCH, given, 2.0).final for given in ("bumpy", bumpy))
    np.testing.assert_array_equal(by_name, by_value)
    with pytest.raises(TypeError, match="not a list"):
        physics.simulate(BATCH, ["flat"] * 3)
    with pytest.raises(TypeError, match="takes a list"):
        physics.stack_terrains("flat")


@pytest.mark.parametrize(
    ("name", "key", "values"),
    [
        ("tunnel", "headroom", [2, 9]),
        ("left-wall", "distance", [3, 30]),
        ("right-wall", "height", [1, 5]),
        ("bumpy", "height", [1, 5]),
        ("bumpy", "wavelength", [2, 5, 30]),
    ],
)
def test_traced_dimensions_give_the_same_terrains(name, key, values):
    traced = jax.jit(jax.vmap(lambda v: physics.terrain(name, **{key: v})))(np.float32(values))
    expected = physics.stack_terrains(physics.terrain(name, **{key: v}) for v in values)
    np.testing.assert_allclose(traced.table[:, 0], expected.table, rtol=1e-6, atol=5e-4)
    np.testing.assert_allclose(traced.period[:, 0], expected.period, rtol=1e-6)


def test_a_sweep_over_a_dimension_under_vmap():
    def final(height):
        ground = physics.stack_terrains([physics.terrain("bumpy", height=height)] * 2 + ["flat"])
        return physics.simulate(BATCH, ground, 2.0).final

    swept = jax.vmap(final)(np.float32([1, 4]))
    np.testing.assert_allclose(swept, [final(1), final(4)], atol=0.01)
    assert np.abs(swept[0] - swept[1]).max() > 0.5


def test_a_custom_profile_cannot_be_traced():
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.jit(lambda y: physics.terrain("custom", floor=[(0, y)]))(1.0)


@pytest.mark.parametrize(
    ("name", "dimensions", "cause"),
    [
        ("moon", {}, "choose from: flat"),
        ("tunnel", {"height": 3}, "opening, headroom"),
        ("tunnel", {"headroom": 0}, "above 0"),
        ("bumpy", {"wavelength": 1}, "at least 2"),
        ("custom", {"floor": [(9, 0), (9, 5), (9, 0)]}, "thick"),
        ("custom", {"floor": [1, 2, 3]}, "points"),
        ("custom", {"floor": [(0, 0), (1, math.nan)]}, "point 1"),
        ("custom", {"floor": [(0, 0), (-5, 1)]}, "to the right"),
        ("custom", {"floor": [(0, 0), (9, 9)], "ceiling": [(0, 5)]}, "not above the floor"),
        ("tunnel:headroom", {}, "write it as"),
        ("tunnel", {"headroom": [1, 2]}, "one number"),
        ("tunnel", {"opening": 0.1}, "at least 0.5"),
        (physics.terrain("tunnel"), {"headroom": 3}, "cannot be given dimensions: headroom"),
        ("custom", {"period": 9}, "goes with a table"),
        ("custom", {"table": [[0, 1]]}, "six numbers"),
        ("custom", {"table": [[-1e9, 1e9, math.nan, 0, 9, 0]]}, "finite"),
        ("custom", {"table": [[-1e9, 1e9, 9, 0, 5, 0]]}, "not above the floor"),
        ("custom", {"table": [[0, 1, 0, 0, 9, 0]]}, "must run from"),
        ("custom", {"table": [[0, 1, 0, 0, 9, 0], [2, 3, 0, 0, 9, 0]]}, "where the one before"),
        ("custom", physics.terrain("bumpy").to_dict() | {"period": 5}, "spans one period"),
        ("custom", physics.terrain().to_dict() | {"floor": [(0, 1)]}, "not both"),
    ],
)
def test_a_bad_terrain_is_named(name, dimensions, cause):
    with pytest.raises(ValueError, match=cause):
        physics.terrain(name, **dimensions)
