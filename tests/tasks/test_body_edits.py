"""A walker's notation, its edits, and the reading of plain programs."""

import math
from random import Random

import numpy as np
import pytest
from helpers import SQUARE

import elmjax
from elmjax.core import EditError
from elmjax.tasks.sodarace import plain_programs
from elmjax.tasks.sodarace.body import Body
from elmjax.tasks.sodarace.notation import ACTIONS, EditableBody
from elmjax.tasks.sodarace.plain_programs import read_plain_program

# Sides of 9, 12 and 15, on the notation's grid of 1.5. Only the longest is passive.
TRIANGLE = Body(
    {0: 0j, 1: 12 + 0j, 2: 9j}, {(0, 1): (1.0, 0.5), (0, 2): (-1.0, 2.0), (1, 2): (0, 0)}
)
KITE = Body(TRIANGLE.joints | {3: 12 + 9j}, TRIANGLE.links | {(1, 3): (0, 0), (2, 3): (0, 0)})


def edited(edit, body=TRIANGLE, donor=KITE):
    """The joints, and each link's two points with its amplitude and phase."""
    walker = read_plain_program(EditableBody(body).apply(edit, EditableBody(donor))[0])
    points = [complex(*joint) for joint in walker["joints"]]
    links = {
        frozenset((points[i], points[j])): (own.get("amplitude", 0), own.get("phase", 0))
        for i, j, own in walker["muscles"]
    }
    return set(points), links


def between(a, b):
    return frozenset((a, b))


def test_a_model_is_shown_each_joints_mass_and_place():
    # The masses are 1 + (9 + 12) / 2, 1 + (9 + 15) / 2 and 1 + (12 + 15) / 2, in units of 4.
    assert EditableBody(TRIANGLE).text == " m3 x0 y0 m3 x0 y6 m4 x8 y0"


def test_a_limb_is_braced_and_lags_the_muscle_near_it():
    joints, links = edited("limb x4 y-2 n2 p2")
    assert joints == {0, 12, 9j, 6 - 3j}
    assert (
        links[between(6 - 3j, 0)]
        == links[between(6 - 3j, 12)]
        == (1.5, round(0.5 + math.pi / 2, 2))
    )
    assert len(links) == 5 and edited("limb x4 y-2 n1 passive")[1][between(6 - 3j, 0)] == (0, 0)


def test_a_twin_copies_the_links_of_the_joint_that_matches_best():
    joints, links = edited("twin m3 x0 y0 o4")
    assert joints == {0, 12, 9j, 2}
    assert (links[between(2, 12)], links[between(2, 9j)]) == ((1.0, 0.5), (-1.0, 2.0))


@pytest.mark.parametrize(
    ("edit", "joints", "links"),
    [
        ("cut m3 x8 y6", {0, 12, 9j}, 3),
        ("merge m3 x0 y0", {12, 9j, 12 + 9j}, 3),
        ("unlink l4 x4 y3", {0, 12, 9j, 12 + 9j}, 4),
        ("link l4 x0 y0 passive", {0, 12, 9j, 12 + 9j}, 6),
        ("move m3 x0 y0 x-2 y0", {-3, 12, 9j, 12 + 9j}, 5),
        ("stretch w12 t-12", {0, 24, 4.5j, 24 + 4.5j}, 5),
        ("turn a8", {0, 12j, -9, -9 + 12j}, 5),
        ("repeat right f3 s3 p0", {0, 12, 24, 9j, 12 + 9j, 24 + 9j}, 9),
    ],
)
def test_edits_of_a_box(edit, joints, links):
    found, wired = edited(edit, KITE)
    assert (found, len(wired)) == (joints, links)


def test_a_mirror_and_a_graft():
    joints, links = edited("mirror right p4")
    assert joints == {0, 9j, 12, 12 + 9j}
    assert links[between(12, 12 + 9j)] == (-1.0, round(2 + math.pi, 2))
    assert edited("graft right p0")[0] == {0, 9j, 12, 12 + 9j}


def test_a_wave_sets_each_phase_by_the_links_place():
    _, links = edited("wave right k0")
    assert links[between(0, 9j)] == (1.5, 0)
    assert links[between(0, 12)] == (1.5, round(math.tau - 0.6, 2))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ("", "holds no edit"),
        ("import os", "'import' is no edit"),
        ("cut m3 x0", "cut takes a word like y-6, not ''"),
        ("stretch w99 t0", "not 'w99'"),
        ("turn a1 " * 17, "limit of 16 edits"),
        ("repeat right f3 s3 p0 repeat top f3 s3 p0 " * 8, "limit of 512 joints"),
    ],
)
def test_a_bad_edit_says_why(edit, cause):
    with pytest.raises(EditError, match=cause):
        edited(edit)


@pytest.fixture(scope="module")
def task():
    with elmjax.make_task(workers=1) as made:
        yield made


def test_random_edits_apply_and_reading_their_programs_is_running_them(task, monkeypatch):
    rng, bodies, programs, used = Random(0), [EditableBody(KITE)], [], set()
    for _ in range(300):
        edit = (parent := rng.choice(bodies)).random_edit(rng)
        programs.append(parent.apply(edit, rng.choice(bodies))[0])
        used.update(edit.split())
        if len((walker := task.build(programs[-1:])[0].data).joints) < 20:
            bodies.append(EditableBody(Body.of(walker)))
    assert used >= ACTIONS.keys() and all(map(read_plain_program, programs))
    read = [made.key for made in task.build(programs)]
    monkeypatch.setattr(plain_programs, "MAX_CHARACTERS", 0)
    assert read == [made.key for made in task.build(programs)]


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ("(j0, j1,", "(j0, j7,", "error"),
        ("(12.00,", "(012.00,", "ok"),
        ("j1 = ", "j0 = ", "error"),
        ("    return", "    raise ValueError\n    return", "error"),
        ("wc.get_walker()\n", "wc.get_walker()\nmake_walker = 3\n", "invalid"),
    ],
)
def test_any_other_program_goes_to_the_sandbox(task, old, new, status):
    program = TRIANGLE.program().replace(old, new)
    assert read_plain_program(program) is None
    assert [outcome.status for outcome in task([SQUARE, program, KITE.program()])] == [
        "ok",
        status,
        "ok",
    ]


def test_a_program_keeps_its_walker_when_it_is_written_plainly(task):
    (before,) = task.build([SQUARE])
    (after,) = task.build([Body.of(before.data).program()])
    np.testing.assert_array_equal(after.data.joints, before.data.joints)
    np.testing.assert_array_equal(after.data.ends, np.sort(before.data.ends))
    np.testing.assert_array_equal(after.data.amplitude, before.data.amplitude)
