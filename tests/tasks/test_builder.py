import math

import numpy as np
import pytest
from helpers import PASSIVE, SQUARE, muscle, program

import elmjax
from elmjax.sandbox.rejection import Rejected
from elmjax.tasks.sodarace.builder import query_cppn, walker_creator
from elmjax.tasks.sodarace.settings import BOUNDS, SEEDS


def link(*args, **keywords):
    wc = walker_creator()
    wc.add_muscle(wc.add_joint(0, 0), wc.add_joint(3, 4), *args, **keywords)
    ((_, _, details),) = wc.get_walker()["muscles"]
    return details


@pytest.mark.parametrize(
    ("args", "keywords", "expected"),
    [
        ((), {}, PASSIVE),
        ((True,), {}, PASSIVE),
        ((True, 1, 2), {}, PASSIVE),
        ((np.True_, 1), {}, PASSIVE),
        ((False,), {}, muscle(0, 0)),
        ((False, 1), {}, muscle(1, 0)),
        ((False, 1, 2), {}, muscle(1, 2)),
        ((0.0, 1, 2), {}, muscle(1, 2)),
        ((False,), {"amplitude": 1}, muscle(1, 0)),
        ((), {"isDistance": False, "amplitude": 1, "phase": 2}, muscle(1, 2)),
        ((), {"isDistance": True, "amplitude": 1}, PASSIVE),
        ((1,), {}, PASSIVE),
        ((0.5,), {}, muscle(0.5, 0)),
        ((1, 2), {}, muscle(1, 2)),
        ((1.0,), {"phase": 2}, muscle(1, 2)),
        ((0.0,), {"amplitude": 1}, muscle(1, 0)),
        ((), {"amplitude": 1, "phase": 2}, muscle(1, 2)),
        ((), {"amplitude": 1}, muscle(1, 0)),
        ((False, 30, 0), {}, muscle(1.5, 0)),
        ((False, -30, 0), {}, muscle(-1.5, 0)),
    ],
)
def test_both_dialects(args, keywords, expected):
    assert link(*args, **keywords) == expected


def test_self_links_repeats_and_an_eleventh_link_are_skipped():
    wc = walker_creator()
    hub, *rim = [wc.add_joint(x, 0) for x in range(13)]
    wc.add_muscle(hub, hub)
    for joint in rim:
        wc.add_muscle(hub, joint)
        wc.add_muscle(joint, hub, False, 1, 0)
    assert wc.get_walker()["muscles"] == [[0, j, PASSIVE] for j in range(1, 11)]


def test_a_joint_too_close_to_another_is_that_other():
    wc = walker_creator()
    first = wc.add_joint(0.9, 0.9)
    assert wc.add_joint(1.1, 1.1) is first
    assert wc.add_joint(1.5, 0.9) is not first


def test_512_joints_race_and_513_are_refused():
    text = (
        "def make_walker():\n    wc = walker_creator()\n"
        "    js = [wc.add_joint(k // 2, k % 2) for k in range({})]\n"
        "    for a, b, c in zip(js, js[1:], js[2:]):\n"
        "        wc.add_muscle(a, b)\n        wc.add_muscle(a, c, 0.2, a.x)\n"
        "    return wc.get_walker()\n"
    )
    most, too_many = elmjax.evaluate([text.format(512), text.format(513)])
    assert most.status == "ok" and most.descriptors["width"] == 255
    assert too_many.status == "invalid" and "512" in too_many.detail


def test_a_joint_of_another_builder_is_an_error():
    wc = walker_creator()
    with pytest.raises(TypeError, match="another"):
        wc.add_muscle(wc.add_joint(0, 0), walker_creator().add_joint(5, 5))
    with pytest.raises(Rejected, match="finite"):
        wc.add_joint(math.nan, 0)


def test_query_cppn_wires_forward_pairs():
    wc = walker_creator()
    query_cppn(wc, 2, 2, 10, lambda *_: True, lambda *p: 1, lambda x1, y1, x2, y2: x2)
    assert wc.get_walker()["joints"] == [[0, 0], [0, 10], [10, 0], [10, 10]]
    wiring = [(i, j, details["phase"]) for i, j, details in wc.get_walker()["muscles"]]
    assert wiring == [(0, 1, 0), (0, 2, 1), (0, 3, 1), (1, 3, 1), (2, 3, 1)]


def test_every_seed_moves_and_lies_in_the_map():
    outcomes = elmjax.evaluate([path.read_text() for path in SEEDS.values()])
    assert len({outcome.fitness for outcome in outcomes}) == 4
    for outcome in outcomes:
        assert outcome.fitness > 2
        assert all(low < outcome.descriptors[name] < high for name, (low, high) in BOUNDS.items())
    mass = 5 + (4 * 10 + 4 * math.hypot(5, 5)) / 2
    assert outcomes[0].descriptors == pytest.approx({"height": 10, "width": 10, "mass": mass})


def test_the_same_program_however_it_is_spelt():
    openelm = SQUARE.replace("walk_creator", "openelm.environments.sodaracer.walker")
    spellings = [
        SQUARE,
        openelm.replace("False, ", ""),
        openelm.replace(" import", ".walk_creator import"),
        SQUARE.replace("from walk_creator import walker_creator", ""),
        SQUARE.replace("add_joint(5, 5)", "add_joint(np.float32(5), np.int64(5))"),
        "\ufeff" + SQUARE.replace("\n", "\r\n").replace("    ", "\t").rstrip(),
        "import dataclasses\n@dataclasses.dataclass\nclass Leg:\n    length: 'float'\n" + SQUARE,
        SQUARE + "\nif __name__ == '__main__':\n    raise SystemExit\n",
    ]
    first, *others = elmjax.evaluate(spellings)
    assert first.status == "ok" and others == [first] * len(others)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x = 1", "no function make_walker"),
        (program("return None"), "returned None"),
        (program("return walker_creator().get_walker()"), "no joints"),
        (program("walker_creator().add_joint(math.inf, 0)"), "line 2: x is inf"),
        (program("return {'joints': [[math.nan, 0]], 'muscles': []}"), "not finite"),
        (program("return {'joints': [[0, 0]], 'muscles': [[0, 7, {}]]}"), "out of the range"),
        (program("return {'joints': [[0, 0]], 'muscles': print}"), "plain data"),
    ],
)
def test_what_is_no_walker_is_invalid(text, cause):
    (outcome,) = elmjax.evaluate([text])
    assert (outcome.status, outcome.fitness) == ("invalid", None)
    assert cause in outcome.detail


def test_bypassing_the_builder_buys_no_stronger_muscle():
    cheat = SQUARE.replace(
        "    return wc.get", "    wc.muscles[4][2]['amplitude'] = 500\n    return wc.get"
    )
    honest, cheating = elmjax.evaluate([SQUARE, cheat])
    assert cheating.fitness == pytest.approx(honest.fitness, rel=0.02)
