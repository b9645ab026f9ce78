"""Packing, terrains as data, and `simulate` under jax's transformations."""

import math
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import compilations, random_walker

import physics
from physics import Constants, engines, native, packing

FLAT, BUMPY = physics.terrain("flat"), physics.terrain("bumpy")
RNG = np.random.default_rng(0)
SMALL = [random_walker(RNG, joints) for joints in (7, 8, 6, 7, 8, 8)]
MIXED = [random_walker(RNG, joints) for joints in (7, 30, 12, 300, 8, 14)]
needs_kernel = pytest.mark.skipif(not native.is_available(), reason="needs a C++ compiler")


def distance(walkers, terrain=FLAT, seconds=2.0, **options):
    return np.asarray(physics.simulate(physics.pack(walkers), terrain, seconds, **options).distance)


@needs_kernel
@pytest.mark.parametrize(
    "terrain",
    [
        FLAT,
        BUMPY,
        physics.terrain("right-wall", distance=5, height=3),
        physics.terrain("custom", floor=[(-9, 3), (0, -9), (9, 3)], ceiling=[(-20, 20), (20, 13)]),
    ],
    ids=["flat", "bumpy", "wall", "valley"],
)
def test_the_three_engines_agree(terrain):
    batch = physics.pack(SMALL)
    first, *others = (
        physics.simulate(batch, terrain, 2.0, engine=engine, record=True)
        for engine in ("native", "sparse", "dense")
    )
    assert first.fits.any()
    for other in others:
        np.testing.assert_array_equal(other.fits, first.fits)
        np.testing.assert_allclose(other.trajectory, first.trajectory, atol=0.01)
        np.testing.assert_allclose(other.displacement, first.displacement, atol=0.01)
        np.testing.assert_allclose(other.energy, first.energy, rtol=1e-3)
        np.testing.assert_allclose(other.airborne, first.airborne, atol=1.5 / 240)


@needs_kernel
def test_the_kernels_scores_have_the_same_bits_in_any_batch_or_padding(monkeypatch):
    together = distance(MIXED * 3, BUMPY, 10.0)
    alone = [distance([walker], BUMPY, 10.0)[0] for walker in MIXED]
    assert together.tolist() == alone * 3
    many, one = (physics.simulate(physics.pack(w), BUMPY, 10.0) for w in (MIXED * 3, MIXED[:1]))
    assert (many.energy[6], many.airborne[6]) == (one.energy[0], one.airborne[0])
    assert distance(MIXED, BUMPY, 10.0, record=True).tolist() == alone
    among_others = physics.stack_terrains([FLAT, BUMPY, physics.terrain("tunnel")] * 12)
    level = distance(SMALL * 6, among_others, 10.0)[::3]
    assert level.tolist() == distance(SMALL * 6, FLAT, 10.0)[::3].tolist()
    monkeypatch.setattr(packing, "bucket_shape", lambda *_: (512, 1024))
    assert distance(MIXED[::-1], BUMPY, 10.0).tolist() == alone[::-1]


@needs_kernel
def test_a_batch_has_the_same_bits_in_one_call_of_the_kernel_and_in_many(monkeypatch):
    batch, stack = physics.pack(MIXED * 3), physics.stack_terrains([FLAT, BUMPY] * 9)
    whole = physics.simulate(batch, stack, 1.0, record=True)
    monkeypatch.setattr(native, "JOINTS_PER_THREAD", 16)
    in_parts = physics.simulate(batch, stack, 1.0, record=True)
    jax.tree.map(np.testing.assert_array_equal, in_parts, whole)


def test_plain_jax_scores_do_not_depend_on_batch_or_padding(monkeypatch):
    together = distance(SMALL * 15, engine="sparse")  # More than one chunk.
    alone = [distance([walker], engine="sparse")[0] for walker in SMALL]
    np.testing.assert_allclose(together, alone * 15, atol=1e-5)
    monkeypatch.setattr(packing, "bucket_shape", lambda *_: (32, 160))
    np.testing.assert_allclose(distance(SMALL, engine="sparse"), alone, atol=1e-3)


@pytest.mark.parametrize("engine", ["auto", "sparse"])
def test_each_walker_may_have_its_own_terrain(engine):
    long_profile = physics.terrain("custom", floor=[(x, math.sin(x)) for x in range(-200, 200)])
    terrains = [BUMPY, FLAT, long_profile, physics.terrain("left-wall", distance=3)]
    walkers = [MIXED[2], *SMALL[:3]]
    expected = [distance([w], t)[0] for w, t in zip(walkers, terrains, strict=True)]
    stacked = physics.stack_terrains(terrains)
    np.testing.assert_allclose(distance(walkers, stacked, engine=engine), expected, atol=0.01)
    with pytest.raises(ValueError, match="4 terrains for 2 walkers"):
        distance(walkers[:2], stacked)


def test_a_bucket_compiles_once_whatever_the_count_terrain_and_constants():
    compiled = native.race, native.shared_operands, engines.race_block
    distance(SMALL[:1])
    before = [function._cache_size() for function in compiled]
    distance(SMALL * 500, BUMPY, constants=Constants(gravity=9.0))
    distance(SMALL[:2], physics.terrain("custom", floor=[(0, 0), (50, 5)]))
    assert any(before) and [function._cache_size() for function in compiled] == before


@pytest.mark.parametrize("engine", ["auto", "sparse"])
def test_under_the_users_jit(engine):
    batch, traces = physics.pack(MIXED[:3]), []

    @jax.jit
    def score(batch, terrain):
        traces.append(1)
        return physics.simulate(batch, terrain, seconds=2.0, engine=engine).distance

    for terrain in (FLAT, BUMPY, physics.terrain("tunnel")):
        np.testing.assert_allclose(score(batch, terrain), distance(MIXED[:3], terrain), atol=0.01)
    assert len(traces) == 1


@pytest.mark.parametrize("engine", ["auto", "sparse"])
def test_constants_sweep_under_vmap_without_recompiling(engine):
    batch = physics.pack(SMALL)
    swept = jax.vmap(
        lambda c: physics.simulate(batch, FLAT, 2.0, constants=c, engine=engine).distance
    )
    first, second = (np.float32(np.outer(Constants(), scales)) for scales in ([1, 0.9], [0.5, 0.8]))
    with compilations() as compiled:
        swept(Constants(*first))
        compiled.clear()
        found = swept(Constants(*second))
        assert not compiled
    expected = [distance(SMALL, constants=Constants(*own.tolist())) for own in second.T]
    np.testing.assert_allclose(found, expected, atol=0.01)


@pytest.mark.slow
def test_gradients_match_finite_differences():
    with jax.enable_x64():
        batch = physics.pack([MIXED[2], SMALL[0]])
        point = jax.tree.map(lambda array: array.astype(float), batch.parameters)
        np.testing.assert_allclose(
            point.amplitude[1, :11], [m[2]["amplitude"] for m in SMALL[0]["muscles"]], rtol=1e-6
        )

        def total(parameters, engine="sparse"):
            moved = batch.with_parameters(parameters)
            race = physics.simulate(moved, BUMPY, 0.6, engine=engine)
            return race.distance.sum() + race.energy.sum() / 1000 + race.final.mean()

        gradient, exact = jax.jit(jax.grad(lambda p: total(p, "auto")))(point), jax.jit(total)
        for name, slope in gradient._asdict().items():
            step = 1e-7 * np.random.default_rng(1).normal(size=slope.shape)
            up, down = (
                exact(point._replace(**{name: getattr(point, name) + s})) for s in (step, -step)
            )
            assert (
                float((slope * step).sum())
                == pytest.approx(float(up - down) / 2, rel=1e-3, abs=0)
                != 0
            )


@pytest.mark.slow
def test_gradients_are_finite_in_single_precision():
    batch = physics.pack(SMALL)

    def total(parameters):
        race = physics.simulate(batch.with_parameters(parameters), FLAT, 2.0)
        return (race.distance / (1 + race.energy)).sum()

    for slope in jax.grad(total)(batch.parameters):
        assert np.isfinite(slope).all() and np.abs(slope).max() > 0


def test_arrays_of_the_wrong_shape_never_reach_the_kernel():
    batch = physics.pack(SMALL)
    with pytest.raises(ValueError, match="amplitude must have the padded shape"):
        batch.with_parameters(batch.parameters._replace(amplitude=np.ones((6, 11))))
    if native.is_available():
        with pytest.raises(ValueError, match="shapes disagree"):
            distance(SMALL, FLAT._replace(table=FLAT.table[:, :5]))


def test_double_precision_constants_and_a_vmap_over_terrains():
    batch, stack = physics.pack(SMALL), physics.stack_terrains([FLAT, BUMPY])
    with jax.enable_x64():
        swept = jax.vmap(
            lambda t, g: physics.simulate(batch, t, 2.0, constants=Constants(g)).distance
        )
        found = swept(stack, jnp.array([25.0, 25.0], jnp.float64))
    np.testing.assert_allclose(found, [distance(SMALL), distance(SMALL, BUMPY)], atol=0.01)


@pytest.mark.parametrize("engine", ["auto", "sparse"])
def test_a_joint_exactly_at_a_wall_starts_at_its_foot(engine):
    bar = physics.pack([{"joints": [[0, 0], [10, 0]], "muscles": []}])
    for name in ("left-wall", "right-wall"):
        race = physics.simulate(
            bar, physics.terrain(name, distance=5), 2.0, engine=engine, record=True
        )
        assert not race.trajectory[..., 1].any()


def test_several_starts():
    race = physics.simulate(physics.pack(MIXED[:3]), BUMPY, 2.0, starts=4)
    np.testing.assert_allclose(race.distances[:, 0], distance(MIXED[:3], BUMPY), atol=1e-6)
    np.testing.assert_allclose(race.distance, race.distances.mean(axis=1), rtol=1e-6)
    assert all(len(set(row)) == 4 for row in race.distances.tolist())
    assert distance(MIXED[2:3], BUMPY, starts=4) == pytest.approx(float(race.distance[2]), abs=1e-6)
    assert distance(MIXED[2:3], BUMPY, starts=4, seed=1) != race.distance[2]


def test_a_key_as_the_seed():
    def distances(seed):
        return physics.simulate(physics.pack(SMALL), FLAT, 2.0, starts=4, seed=seed).distances

    keys = jax.random.split(jax.random.key(0))
    first, second = map(distances, keys)
    np.testing.assert_array_equal(first[:, 0], distance(SMALL))
    assert (first[:, 1:] != second[:, 1:]).all()
    np.testing.assert_array_equal(distances(jax.random.key_data(keys[0])), first)
    for given in (keys, jax.random.key_data(keys)):
        np.testing.assert_allclose(jax.vmap(distances)(given), [first, second], atol=0.01)
    np.testing.assert_array_equal(distances(jnp.int32(3)), distances(3))
    with pytest.raises(ValueError, match="must be a key"):
        jax.jit(distances)(3)


def run_script(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", f"from test_batches import *\n{script}"],
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join([*sys.path, str(Path(__file__).parent)])}
        | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
def test_without_a_compiler_it_says_so_once_and_shards_over_all_devices(tmp_path):
    script = """
batch, terrains = physics.pack(SMALL), physics.stack_terrains([FLAT, BUMPY] * 3)
score = jax.jit(lambda batch, terrain: physics.simulate(batch, terrain, 2.0).distance)
assert "num_partitions = 4" in score.lower(batch, terrains).as_text()
print(*score(batch, terrains), *distance(SMALL, terrains))
"""
    devices = "--xla_force_host_platform_device_count=4"
    done = run_script(
        script, CXX="no-such-compiler", XDG_CACHE_HOME=str(tmp_path), XLA_FLAGS=devices
    )
    expected = distance(SMALL, physics.stack_terrains([FLAT, BUMPY] * 3))
    np.testing.assert_allclose(np.array(done.stdout.split(), float), [*expected] * 2, atol=0.01)
    assert done.stderr.count("could not be built") == 1
    assert list((tmp_path / "elmjax" / "xla").glob("*race*"))


@needs_kernel
def test_the_kernel_is_kept_on_disk():
    run_script("assert native.is_available()", CXX="no-such-compiler")


def test_an_empty_batch_and_an_empty_race():
    assert distance([]).shape == (0,)
    assert jax.jit(lambda b: physics.simulate(b, FLAT).distance)(physics.pack([])).shape == (0,)
    assert distance(SMALL, seconds=0).tolist() == [0] * 6


def test_a_walker_that_starts_inside_the_ceiling_does_not_race():
    race = physics.simulate(
        physics.pack(SMALL), physics.terrain("tunnel", opening=1, headroom=1), 2.0
    )
    assert not race.fits.any() and not race.distance.any()
