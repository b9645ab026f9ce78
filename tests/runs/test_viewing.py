"""What a notebook shows, an operator of one's own, and `doctor`."""

import io
import json
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import SQUARE, program
from PIL import Image

import elmjax
import physics
from elmjax.mutate.own import OwnMutator
from elmjax.report.plots import COLOURS
from elmjax.runtime import doctor

COUNTING = elmjax.Problem("x = 0\n", lambda program: {"combined_score": program.x, "status": 1})


def pixels(shown):
    return np.asarray(Image.open(io.BytesIO(shown._repr_png_())).convert("RGB"))


def has(picture, colour):
    return (abs(picture - np.array(colour[:3])).max(axis=-1) < 2).any()


def test_a_run_its_map_and_its_walkers_are_pictures(finished):
    muscle = (0xD1, 0x45, 0x3B)
    assert has(pixels(finished), (0x2A, 0x6F, 0x8E)) and has(pixels(finished.walker()), muscle)
    assert has(pixels(finished.map), COLOURS(1.0, bytes=True))
    assert len(finished.map.champions) == finished.summary["niches"]
    assert finished.best in finished.map.champions.values()
    assert finished.walker(0) == elmjax.make_walker(SQUARE)
    race = physics.simulate(physics.pack([finished.walker()]), physics.terrain(), 20.0)
    assert race.distance[0] == finished.best.outcome.fitness
    with pytest.raises(elmjax.UsageError, match="ZeroDivisionError"):
        elmjax.make_walker(program("1 / 0"))


def test_a_run_as_a_data_frame(finished):
    frame = finished.to_dataframe()
    assert (
        frame.index.tolist() == list(range(201)) and frame["fitness"].idxmax() == finished.best.id
    )
    assert frame["status"][1:].value_counts().to_dict() == finished.summary["statuses"]
    assert frame["duplicate"].sum() == finished.summary["duplicates"]
    row = frame.loc[finished.best.id]
    assert (row.parents, row.program) == (finished.best.parents, finished.best.program)
    assert row.mass == finished.best.outcome.descriptors["mass"]
    assert "program" not in finished.to_dataframe(programs=False)


def step(program, rng):
    if rng.random() < 0.2:
        raise elmjax.EditError("not this time")
    return f"x = {int(program[4:]) + rng.choice([-1, 1])}"


def test_your_own_operator_climbs_and_resumes_exactly(tmp_path):
    settings = {"task": COUNTING, "mutator": step, "batch": 4, "population": "cvt"}
    whole = elmjax.evolve(**settings, evaluations=40, out=tmp_path / "$a^$")
    assert whole.best.outcome.fitness >= 2 and {c.operator for c in whole[1:]} == {"python"}
    assert {c.outcome.detail for c in whole if c.outcome.status == "bad_edit"} == {"not this time"}
    assert whole.to_dataframe()["descriptor.status"].max() == 1
    assert pixels(whole).std() and pixels(whole.map).std()

    elmjax.evolve(**settings, evaluations=10, out=tmp_path / "b")
    with pytest.raises(elmjax.UsageError, match="mutator=function"):
        elmjax.resume(tmp_path / "b", 40, task=COUNTING)
    assert list(elmjax.resume(tmp_path / "b", 40, task=COUNTING, mutator=step)) == list(whole)
    with pytest.raises(elmjax.UsageError, match="no walkers"):
        whole.walker()


def test_an_operator_of_two_parents_in_a_mixture(tmp_path):
    def add(one, other, rng):
        return f"x = {eval(one[4:]) + eval(other[4:]) + 1}"

    run = elmjax.evolve(
        task=COUNTING, mutator={add: 3, "ast": 1}, evaluations=16, batch=4, out=tmp_path
    )
    crossed = [c for c in run if c.operator == "python-crossover" and len(c.parents) == 2]
    assert crossed and "ast" in {c.operator for c in run}
    for child in crossed:
        assert eval(child.program[4:]) == sum(run[id].outcome.fitness for id in child.parents) + 1
    with pytest.raises(elmjax.UsageError, match="no map"):
        _ = run.map


@pytest.mark.parametrize(
    ("mutator", "cause"), [(lambda program: program, "takes"), ({step: 1, max: 1}, "takes")]
)
def test_a_wrong_operator_is_named(mutator, cause):
    with pytest.raises(elmjax.UsageError, match=cause):
        elmjax.evolve(mutator=mutator)


def test_an_operator_is_known_by_the_place_of_its_rng():
    def name_of(operator):
        return OwnMutator(operator).name

    assert name_of(lambda program, other, rng=None: "") == "python-crossover"
    assert (
        name_of(lambda program, rng=None, rate=1: "") == name_of(lambda p, r, k=1: "") == "python"
    )


def test_the_doctor_tries_the_sandbox(cli):
    code, out, _ = cli("doctor", "--json")
    found = json.loads(out)
    assert code == 0 and found["devices"]["devices of this host"] == "1 x cpu"
    assert found["versions"]["jax"] == sys.modules["jax"].__version__
    assert set(found["sandbox"].values()) == {"works", "stopped"}
    wider = doctor.try_sandbox(replace(doctor.LIMITS, network=True, memory_mb=1024, output_mb=8))
    assert [name for name, verdict in wider.items() if verdict == "NOT STOPPED"] == [
        *("opening a network socket", "passing the memory limit", "passing the output limit")
    ]
