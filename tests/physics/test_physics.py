"""The engine against closed forms and symmetries, in each of its three implementations."""

import math

import numpy as np
import pytest
from helpers import PASSIVE, muscle, random_walker

import physics
from physics import Constants, native

FLAT, DT, DEFAULT = physics.terrain("flat"), 1 / 120, Constants()
POINT = {"joints": [[0, 0]], "muscles": []}


@pytest.fixture(params=["native", "sparse", "dense"])
def race(request):
    """Two seconds of one walker: its [steps + 1, joints, 2] path. One shape, so one compilation."""
    if request.param == "native" and not native.is_available():
        pytest.skip("needs a C++ compiler")

    def run(walker, terrain=FLAT, moved=None, **constants):
        batch = physics.pack([walker])
        if moved is not None:  # Start the joints away from where they were drawn.
            batch.buckets[0].perturbation[0, : len(moved)] = moved
        options = {"constants": Constants(**constants), "engine": request.param, "record": True}
        path = physics.simulate(batch, terrain, 2.0, **options).trajectory
        return np.asarray(path, float)[0, :, : len(walker["joints"])]

    return run


def travelled(acceleration, steps):
    """a t^2 / 2, as semi-implicit Euler sums it."""
    return acceleration * DT**2 * steps * (steps + 1) / 2


def slope(gradient):
    return physics.terrain("custom", floor=[(-200, 200 * gradient), (200, -200 * gradient)])


def test_free_fall_ends_on_the_ground_without_a_bounce(race):
    height = race({"joints": [[0, 0], [3, 20]], "muscles": []})[:, 1, 1]
    expected = np.maximum(20 - travelled(DEFAULT.gravity, np.arange(241)), 0)
    np.testing.assert_allclose(height, expected, atol=1e-3)
    assert (height > 1e-4).sum() * DT == pytest.approx(math.sqrt(40 / DEFAULT.gravity), abs=DT)


def test_a_springs_period_and_decay(race):
    spring = {"joints": [[0, 0], [5, 0]], "muscles": [[0, 1, PASSIVE]]}
    path = race(
        spring, moved=[[0, 0], [1, 0]], gravity=0.0, spring_frequency=1.0, damping_ratio=0.1
    )
    omega, time = 2 * math.pi, DT * np.arange(241)
    damped = omega * math.sqrt(1 - 0.1**2)
    expected = np.exp(-0.1 * omega * time) * (
        np.cos(damped * time) + 0.1 * omega / damped * np.sin(damped * time)
    )
    np.testing.assert_allclose(path[:, 1, 0] - path[:, 0, 0] - 5, expected, atol=0.03)


def test_a_stiff_muscle_follows_its_rhythm_up_to_the_limit(race):
    for length, amplitude, limited in [(10, 1, 1), (10, 9, 1.5), (2, 9, 0.6)]:
        walker = {"joints": [[0, 0], [length, 0]], "muscles": [[0, 1, muscle(amplitude, 1.0)]]}
        path = race(walker, gravity=0.0, spring_frequency=12.0, muscle_period=1.0)[120:]
        expected = length + limited * np.sin(2 * math.pi * DT * np.arange(121) + 1.0)
        np.testing.assert_allclose(path[:, 1, 0] - path[:, 0, 0], expected, atol=0.11 * limited)


@pytest.mark.parametrize("gradient", [0.3, 0.49, 0.6, -2.0])
def test_a_joint_rests_or_slides_as_coulomb_says(race, gradient):
    angle = math.atan(abs(gradient))
    along = DEFAULT.gravity * max(math.sin(angle) - DEFAULT.friction * math.cos(angle), 0)
    expected = math.copysign(math.cos(angle), gradient) * travelled(along, np.arange(241))
    np.testing.assert_allclose(
        race(POINT, slope(gradient))[:, 0, 0], expected, rtol=2e-3, atol=5e-3
    )


def test_friction_stops_a_slide_in_v_squared_over_2_mu_g(race):
    hill = physics.terrain("custom", floor=[(-1, 7), (6, 0)])
    x = race(POINT, hill)[:, 0, 0]
    level = x[np.argmax(x > 6) + 1 :]
    speed = (level[1] - level[0]) / DT
    assert speed > 3 and level[-1] == level[-2]
    assert level[-1] - level[0] == pytest.approx(
        speed**2 / (2 * DEFAULT.friction * DEFAULT.gravity), rel=0.03
    )


def test_momentum_is_conserved_in_flight(race):
    walker = random_walker(np.random.default_rng(0), 7)
    walker["joints"].append([0, -70])  # A loose joint holds the rest up at the start.
    centre = race(walker)[:, :7].mean(axis=1)
    expected = np.outer(travelled(DEFAULT.gravity, np.arange(241)), [0, -1])
    np.testing.assert_allclose(centre - centre[0], expected, atol=2e-3)


@pytest.mark.parametrize("name", ["flat", "bumpy", "right-wall"])
def test_a_mirrored_walker_goes_the_other_way(race, name):
    walker = random_walker(np.random.default_rng(1), 7)
    mirrored = {**walker, "joints": [[-x, y] for x, y in walker["joints"]]}
    near = {"distance": 6} if "wall" in name else {}
    path = race(walker, physics.terrain(name, **near))
    other = race(mirrored, physics.terrain(name.replace("right", "left"), **near))
    assert np.ptp(path[:, :, 0].mean(axis=1)) > 0.3
    np.testing.assert_allclose(other * [-1, 1], path, atol=2e-3)


def test_where_a_walker_is_drawn_does_not_matter(race):
    walker = random_walker(np.random.default_rng(2), 7)
    far = {**walker, "joints": [[x + 5e5, y - 3e4] for x, y in walker["joints"]]}
    path = race(walker)
    np.testing.assert_allclose(race(far), path, atol=1e-3)
    assert path[0, :, 1].min() == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("length", [30, 3000])
@pytest.mark.parametrize(
    ("terrain", "limit"),
    [
        (
            {
                "floor": [
                    (x, y)
                    for s in (-10.5, 10)
                    for x, y in [(s, 0), (s, 50), (s + 0.5, 50), (s + 0.5, 0)]
                ]
            },
            10,
        ),
        ({"floor": [(-11, 0), (-10.5, 9e4), (-10, 0), (10, 0), (10.5, 9e4), (11, 0)]}, 10.5),
        ({"ceiling": [(-10, 0.1), (-10, math.inf), (10, math.inf), (10, 0.1)]}, 10),
    ],
    ids=["thin walls", "spikes", "tunnel faces"],
)
def test_walls_are_solid_at_any_speed(race, terrain, limit, length):
    """A spring squeezed to length 1 throws its ends outwards, at up to 4,000 units a second."""
    spring = {"joints": [[0, 0], [0, 30], [length, 30]], "muscles": [[1, 2, PASSIVE]]}
    moved = [[0, 0], [0, 0], [1 - length, 0]]
    x = race(spring, physics.terrain("custom", **terrain), moved, gravity=0.0)[..., 0]
    assert x.max() == pytest.approx(limit, abs=0.5) and np.abs(x).max() <= limit
    assert x.min() == pytest.approx(-limit, abs=0.5)


@pytest.mark.parametrize("length", [30, 3000])
def test_ceilings_are_solid_at_any_speed(race, length):
    spring = {"joints": [[0, 0], [0, length]], "muscles": [[0, 1, PASSIVE]]}
    y = race(spring, physics.terrain("custom", ceiling=[(0, 8)]), [[0, 0], [0, 1 - length]])[..., 1]
    assert (y.min(), y.max()) == pytest.approx((0, 8), abs=1e-3) and 0 <= y.min() <= y.max() <= 8


def test_a_walker_without_muscles_stays_put_once_it_has_settled():
    rng = np.random.default_rng(3)
    batch = physics.pack([random_walker(rng, 6, active=False) for _ in range(50)])
    for terrain in (FLAT, physics.terrain("bumpy")):
        early, late = (physics.simulate(batch, terrain, s).displacement for s in (20.0, 60.0))
        assert np.abs(early).max() > 0.5 and np.abs(late - early).max() < 0.02


def test_the_most_crowded_springs_are_stable():
    """Ten links on every joint, all along one line, with muscles at odds: the stiffest body."""
    joints = [[0.5 * k + 20 * (k >= 10), 0] for k in range(20)]
    muscles = [[i, j, muscle(9, i * j)] for i in range(10) for j in range(10, 20)]
    path = physics.simulate(
        physics.pack([{"joints": joints, "muscles": muscles}]), FLAT, record=True
    ).trajectory
    assert np.abs(np.diff(path, axis=1)).max() / DT < 50
