"""A race's energy, airborne share and final positions, and `Race` as a tuple and a pytree."""

import copy
import math
import pickle

import jax
import numpy as np
import pytest
from helpers import PASSIVE, muscle, random_walker

import physics
from physics import Constants, native

DT, DEFAULT = 1 / 120, Constants()
WALKERS = [random_walker(np.random.default_rng(seed), 5 + seed % 4) for seed in range(6)]
BATCH = physics.pack(WALKERS)


@pytest.fixture(params=["native", "sparse", "dense"])
def race(request):
    """Two recorded seconds. One shape, so one compilation."""
    if request.param == "native" and not native.is_available():
        pytest.skip("needs a C++ compiler")

    def run(walkers, terrain="flat", starts=1, **constants):
        options = {"constants": Constants(**constants), "starts": starts, "engine": request.param}
        return jax.device_get(
            physics.simulate(physics.pack(walkers), terrain, 2.0, record=True, **options)
        )

    return run


def test_a_free_muscles_work_in_a_cycle_matches_the_driven_oscillator():
    """Half a mass on a damped spring, whose other end moves as a sin(w t)."""
    bar = physics.pack([{"joints": [[0, 0], [10, 0]], "muscles": [[0, 1, muscle(1.2, 0.7)]]}])
    options = {"constants": Constants(gravity=0.0), "steps_per_second": 2400}
    early, late = (physics.simulate(bar, "flat", s, **options).energy[0] for s in (3.0, 3.75))
    natural, w = 2 * math.pi * DEFAULT.spring_frequency, 2 * math.pi / DEFAULT.muscle_period
    response = natural**2 / (natural**2 - w**2 + 2j * DEFAULT.damping_ratio * natural * w)
    turn = np.exp(2j * math.pi * np.arange(10_000) / 10_000)
    force, speed = natural**2 / 2 * (1.2 * (1 - response) * turn).real, (1.2j * w * turn).real
    expected = np.maximum(force * speed, 0).mean() * DEFAULT.muscle_period
    assert late - early == pytest.approx(expected, rel=0.005)


def test_energy_matches_the_work_along_the_recorded_trajectory(race):
    result, stiffness = race(WALKERS, "bumpy"), (2 * math.pi * DEFAULT.spring_frequency) ** 2 / 2
    cycles = DT * np.arange(241) / DEFAULT.muscle_period
    for walker, path, energy in zip(WALKERS, result.trajectory, result.energy, strict=True):
        expected = 0
        for first, second, details in walker["muscles"]:
            rest = math.dist(walker["joints"][first], walker["joints"][second])
            wave = np.minimum(cycles, 1) * np.sin(2 * math.pi * cycles + details["phase"])
            target = rest + min(details["amplitude"], 0.3 * rest) * wave
            force = stiffness * (target - np.hypot(*(path[:, first] - path[:, second]).T))
            expected += np.maximum((force[1:] + force[:-1]) / 2 * np.diff(target), 0).sum()
        assert energy == pytest.approx(expected, rel=0.01)


def test_falling_and_passive_springs_cost_no_energy(race):
    result = race([random_walker(np.random.default_rng(0), 7, active=False)])
    assert result.distance[0] > 0.1 and result.energy[0] == 0


@pytest.mark.parametrize(
    "terrain",
    ["flat", "bumpy", physics.terrain("custom", ceiling=[(0, 13)]), "right-wall:distance=6.5"],
    ids=["flat", "bumpy", "ceiling", "wall"],
)
def test_a_walker_is_airborne_when_its_centre_of_mass_falls_freely(race, terrain):
    strong = [{**w, "muscles": [[i, j, muscle(9, j)] for i, j, _ in w["muscles"]]} for w in WALKERS]
    result = race(strong, terrain, gravity=8.0, muscle_period=0.4)
    assert ((result.airborne > 0.1) & (result.airborne < 0.9)).sum() >= 4
    for walker, path, share in zip(strong, result.trajectory, result.airborne, strict=True):
        centre = path[:, : len(walker["joints"])].astype(float).mean(axis=1)
        acceleration = np.diff(centre, 2, axis=0, prepend=centre[:1]) / DT**2
        is_free = np.abs(acceleration - [0, -8.0]).max(axis=1) < 0.03
        assert share == pytest.approx(is_free.mean(), abs=2.5 / 240)


def test_a_resting_joint_is_never_airborne(race):
    point = {"joints": [[0, 0]], "muscles": []}
    assert race([point]).airborne[0] == 0
    assert race([point], physics.terrain("custom", floor=[(-99, 99), (99, -99)])).airborne[0] == 0


def test_final_is_the_last_frame_whether_or_not_the_walker_fits(race):
    tall = {"joints": [[0, 0], [4, 30]], "muscles": [[0, 1, muscle(1)]]}
    result = race([tall, *WALKERS], physics.terrain("custom", ceiling=[(0, 20)]))
    np.testing.assert_array_equal(result.final, result.trajectory[:, -1])
    assert result.fits.tolist() == [False] + [True] * 6
    assert result.final[0].tolist() == [[-2, 0], [2, 30]] + [[0, 0]] * 6
    assert result.energy[0] == result.airborne[0] == 0 < result.energy[1:].min()


def test_final_needs_no_recording_and_pads_to_the_largest_bucket():
    walkers = [random_walker(np.random.default_rng(9), 12), *WALKERS]
    batch = physics.pack(walkers)
    final = physics.simulate(batch, "bumpy", 2.0).final
    np.testing.assert_array_equal(
        final, physics.simulate(batch, "bumpy", 2.0, record=True).trajectory[:, -1]
    )
    assert np.any(final, axis=2).sum(axis=1).tolist() == [len(w["joints"]) for w in walkers]


def test_several_starts_give_means_and_the_first_starts_final(race):
    one, three = race(WALKERS[:1]), race(WALKERS[:1], starts=3)
    noise = np.random.default_rng(0).normal(0, 0.05, (3, 512, 2))
    each = physics.pack(WALKERS[:1] * 3)
    each.buckets[0].perturbation[1:] = noise[1:, :8]
    apart = jax.device_get(physics.simulate(each, "flat", 2.0))
    assert three.energy[0] == pytest.approx(apart.energy.mean(), rel=1e-4)
    assert three.energy[0] != pytest.approx(one.energy[0], rel=1e-4)
    assert three.airborne[0] == pytest.approx(apart.airborne.mean(), abs=0.005)
    np.testing.assert_allclose(three.final, one.final, atol=1e-4)


def test_a_walker_that_fails_to_fit_at_one_start_has_no_energy():
    bar = {"joints": [[0, 0], [5, 5]], "muscles": [[0, 1, muscle(1)]]}
    low, batch = physics.terrain("custom", ceiling=[(0, 5.001)]), physics.pack([bar])
    one, many = (physics.simulate(batch, low, 2.0, starts=starts) for starts in (1, 8))
    assert one.energy[0] > 0 and not (many.fits[0] or many.energy[0] or many.airborne[0])


@pytest.mark.parametrize("engine", ["auto", "sparse"])
def test_a_race_of_no_steps(engine):
    bar = physics.pack([{"joints": [[0, 0], [4, 1]], "muscles": [[0, 1, PASSIVE]]}])
    result = physics.simulate(bar, "flat", 0.0, engine=engine)
    assert result.energy[0] == result.airborne[0] == 0
    assert result.final[0, :2].tolist() == [[-2, 0], [2, 1]]


def test_a_race_is_still_a_tuple_of_five():
    result = physics.simulate(BATCH, "flat", 2.0)
    distance, _, _, fits, trajectory = result
    assert isinstance(result, tuple) and result._fields[-1] == "trajectory"
    assert distance is result.distance and fits is result[3] and trajectory is result[-1] is None
    assert physics.Race(*result).fits is physics.Race._make(result).fits is fits
    with pytest.raises(AttributeError, match="_replace"):
        result.energy = 0


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        jax.jit(lambda race: race),
        lambda race: pickle.loads(pickle.dumps(race)),
        lambda race: race._replace(trajectory=None),
        lambda race: physics.Race(**race._asdict()),
    ],
    ids=["deepcopy", "jit", "pickle", "replace", "asdict"],
)
def test_a_copy_of_a_race_keeps_every_field(duplicate):
    result = physics.simulate(BATCH, "flat", 2.0)
    twin = duplicate(result)
    for name in ("distance", "fits", "energy", "airborne", "final"):
        np.testing.assert_array_equal(getattr(twin, name), getattr(result, name))


def test_a_whole_race_comes_out_of_vmap():
    def under(gravity):
        return physics.simulate(BATCH, "flat", 2.0, constants=Constants(gravity))

    swept = jax.vmap(under)(np.float32([25, 5]))
    assert swept.final.shape == (2, 6, 8, 2)
    np.testing.assert_allclose(swept.energy[1], under(5.0).energy, rtol=1e-3)
