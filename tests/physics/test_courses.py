"""The family of terrains, against heights that are worked by hand."""

from random import Random

import numpy as np
import pytest

import physics
from physics import courses


def heights(terrain, *places):
    """The floor and the ceiling at each x."""
    table = np.array(terrain.to_dict()["table"])
    rows = table[np.searchsorted(table[:, 1], places)]
    along = places - rows[:, 0]
    return (rows[:, 2] + rows[:, 3] * along).round(4), (rows[:, 4] + rows[:, 5] * along).round(4)


@pytest.mark.parametrize(
    ("features", "places", "floor"),
    [
        ("slope(20,100,0.25,0)", (-50, 10, 60, 120, 900), (0, 0, 10, 25, 25)),
        ("bumps(-12,60,4,30)", (27, -27, -32, -42, -57, -80), (0, 4, 3, 0, 4, 0)),
        ("steps(20,40,2,10)", (19, 21, 31, 55, 400), (0, 2, 4, 8, 8)),
        ("pits(20,48,3,5)", (19, 22, 26, 42, 46, 62), (0, -3, 0, -3, 0, 0)),
        ("walls(-20,80,7,40) slope(-12,40,0.5,0)", (-21, -23, -61, 21), (11.5, 5.5, 27, 0)),
    ],
)
def test_features_add_up_along_their_side(features, places, floor):
    assert heights(physics.terrain(f"course:{features}"), *places)[0].tolist() == list(floor)


def test_a_ceiling_climbs_with_the_slope_and_clears_the_bumps():
    terrain = physics.terrain("course:slope(20,100,0.1,0) bumps(20,60,2,30) ceiling(30,50,5,0)")
    assert heights(terrain, 25, 40, 70, 90, -40)[1].tolist() == [1e9, 9, 12, 1e9, 1e9]


def test_the_tunnel_is_one_of_them():
    course = physics.terrain("course:ceiling(-20,480,6,0) ceiling(20,480,6,0)")
    places = np.linspace(-499, 499, 100)
    np.testing.assert_array_equal(
        heights(course, *places), heights(physics.terrain("tunnel"), *places)
    )


@pytest.mark.parametrize("seed", range(4))
def test_every_mutant_is_open_and_comes_back_from_its_name(seed):
    course = courses.random_course(rng := Random(seed))
    for _ in range(60):
        course = courses.mutate(course, rng)
        name = courses.name_of(course)
        assert courses.read_course(name) == course
        left, right, floor, rise, roof, pitch = np.array(physics.terrain(name).to_dict()["table"]).T
        ends = floor + rise * (right - left), roof + pitch * (right - left)
        assert len(left) <= 1024 and (right - left).min() >= 0.5
        assert (np.minimum(roof[1:], ends[1][:-1]) > np.maximum(floor[1:], ends[0][:-1])).all()


def test_a_seed_stands_for_one_terrain():
    assert physics.terrain("random:seed=0").to_dict() == physics.random_terrain(0).to_dict()
    assert courses.name_of(courses.random_course(Random("terrain 0"))) == (
        "course:steps(-23,171,1.35,28) steps(51,208,0.85,28) pits(19,430,3.23,11)"
    )
    with pytest.raises(ValueError, match="whole number"):
        physics.random_terrain(0.5)


@pytest.mark.parametrize(
    ("features", "cause"),
    [
        ("lava(20,100,1,0)", "no 'lava'"),
        ("slope(20,100)", "four numbers"),
        ("slope(20,100,nan,0)", "size of slope must be from 0 to 0.5"),
        ("slope(20,100,0.1,0) slope(30,100,0.1,0)", "at most one"),
        ("slope 20", "cannot read"),
    ],
)
def test_a_faulty_name_is_refused(features, cause):
    with pytest.raises(ValueError, match=cause):
        physics.terrain(f"course:{features}")
