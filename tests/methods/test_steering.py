"""Hindsight, `train steer`, the `steer` operator, and GRPO inside a run."""

import json
from contextlib import closing

import numpy as np
import pytest
from helpers import SQUARE, TINY, command, task_folder

import elmjax
from elmjax import Candidate, Outcome, Status, UsageError
from elmjax.core import Entry, Step
from elmjax.methods.steering import rounds
from elmjax.mutate.steer_prompts import SteerFormat
from elmjax.runs import hindsight
from elmjax.search.settings import MapSettings
from elmjax.store.database import Database
from elmjax.train.settings import HindsightSettings

slow = pytest.mark.slow
GRID = MapSettings(4, {"size": (0, 8)})
MARKED = f"# EVOLVE-BLOCK-START\n{SQUARE}# EVOLVE-BLOCK-END\n"
SMALL = {"rounds": 1, "searches": 1, "progress": False, "scratch": {"layers": 2, "width": 32}}


def test_the_prompt_counts_in_fixed_steps():
    known = SteerFormat("notation", {"air time": (0, 1), "mass": (0, 300)}, (5.0, 50.0), {})
    outcome = Outcome(Status.OK, 20.0, {"air time": 0.5, "mass": 100, "other": 3})
    assert known.aim(outcome, {"mass": 75}) == "air_time+0 mass-4"
    aim = known.aim(outcome, {"air time": 9})
    expected = "<NOW> air_time=12 mass=8 fitness=1 m1 x0 y0 <AIM> air_time+16 mass+0 <DFF>"
    assert known.prompt(" m1 x0 y0", outcome, aim) == expected
    with pytest.raises(UsageError, match="the program has no air time"):
        known.aim(Outcome(Status.OK, 1.0, {"mass": 1}), {})


@pytest.fixture
def history(tmp_path):
    """A seed; an edit that loses, and is then tuned twice; and an edit of the second trial."""
    rows = [
        ((), "seed", "a = 1\n", 10, 1, True),
        ((0,), "ast", "a = 1\nb = 2\n", 4, 1, False),
        ((1,), "constants", "a = 1\nb = 3\n", 12, 1, True),
        ((2,), "constants", "a = 1\nb = 4\n", 17, 1, True),
        ((3,), "ast", "a = 1\nb = 4\nc = 5\n", 3, 7, True),
    ]
    entries = [
        Entry(Candidate(id, *made, Outcome(Status.OK, fitness, {"size": size})), kept, False, ())
        for id, (*made, fitness, size, kept) in enumerate(rows)
    ]
    with closing(Database(tmp_path / "run.sqlite")) as database:
        database.commit(Step(entries[:1], 0, {}, {}))
        database.commit(Step(entries[1:], 4, {}, {}))
        yield database


def test_an_edit_has_the_gains_of_its_tuning(history):
    gains = hindsight.gains_of(history, GRID, 5)
    assert gains == pytest.approx({0: 10, 1: 2 + 0.9 * 5, 2: 2, 3: 5, 4: 3})


def test_every_child_is_an_answer_and_a_lineage_gives_a_longer_one(history):
    edits = hindsight.read_edits(history, None, GRID, HindsightSettings(), in_notation=False)
    found = [(edit.parent.id, edit.outcome.fitness) for edit in edits]
    assert found == [(0, 4), (1, 12), (2, 17), (3, 3), (0, 3)]
    assert elmjax.apply_edit("a = 1\n", edits[-1].reply) == "a = 1\nb = 4\nc = 5\n"


def test_an_edit_weighs_by_the_fitness_that_it_keeps_and_by_its_gain():
    parent = Candidate(0, (), "seed", "", Outcome(Status.OK, 5.0, {"size": 1}))
    edits = [
        hindsight.Edit(parent, "", Outcome(Status.OK, fitness, {"size": 1}), gain)
        for fitness, gain in ((4.0, 9.0), (6.0, 1.0))
    ]
    by_fitness = hindsight.weigh(edits, GRID, HindsightSettings(greed=0.5, gain=0))
    assert by_fitness[1] / by_fitness[0] == pytest.approx(np.e)
    assert hindsight.weigh(edits, GRID, HindsightSettings(gain=1)) == pytest.approx([1.5, 0.5])


def test_body_edits_any_walker_and_no_other_task(tmp_path, no_report):
    run = elmjax.evolve(mutator="body", start="radial", evaluations=256, out=tmp_path / "run")
    assert run.summary["niches"] > 25 and run.summary["runnable_share"] > 0.95
    with pytest.raises(UsageError, match="needs --task sodarace"):
        elmjax.evolve(mutator="body", task="parity", out=tmp_path / "other")
    with pytest.raises(UsageError, match="cannot keep EVOLVE-BLOCK"):
        elmjax.evolve(mutator="body", start=MARKED, out=tmp_path / "marked")


def test_an_aim_stays_with_a_changed_request():
    request = elmjax.Request((), 1).with_aim({"size": 3})._replace(seed=2)
    assert (request.seed, request.aim) == (2, {"size": 3})


def test_a_model_that_has_not_learned_to_steer_is_refused(tiny):
    with pytest.raises(UsageError, match="elmjax train steer"):
        elmjax.steer(tiny, SQUARE, {"height": 12})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"mutator": "diff", "retrain_every": 8}, "must include improve or steer"),
        ({"mutator": "improve"}, "set that too"),
    ],
)
def test_grpo_is_refused_where_it_could_not_learn(tmp_path, settings, cause):
    with pytest.raises(UsageError, match=cause):
        elmjax.evolve(model=TINY, retrain_loss="grpo", out=tmp_path / "run", **settings)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    out = tmp_path_factory.mktemp("steer") / "model"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("elmjax.runs.assembly.write_report", lambda folder: None)
        quick = {"train": {"epochs": 4, "learning_rate": 0.02}, "evaluations": 10_000}
        aim_alone = {"greed": 0, "gain": 0, "lineages": False}
        return elmjax.train_steer(out=out, hindsight=aim_alone, **quick, **SMALL)


@slow
def test_a_model_from_nothing_moves_a_walker_as_it_is_asked(model, finished):
    def median(name, value):
        children = elmjax.steer(loaded, SQUARE, {name: value}, samples=32)
        return np.median([outcome.descriptors[name] for outcome in task(children)])

    loaded = elmjax.load_model(model)
    with elmjax.make_task(workers=1) as task:
        # So short a training learns one axis or the other first.
        assert sum(median(name, 16) - median(name, 5) for name in ("height", "width")) > 2
    first, again, other = (
        elmjax.steer(model, finished.best, {"mass": 90}, seed=s) for s in (0, 0, 1)
    )
    assert first == again != other
    for descriptors, cause in [({"heigth": 3}, "height"), ({"mass": "3"}, "finite"), ({}, "as in")]:
        with pytest.raises(UsageError, match=cause):
            elmjax.steer(loaded, SQUARE, descriptors)
    with pytest.raises(UsageError, match="syntax_error"):
        elmjax.steer(loaded, "def (", {"mass": 3})
    with pytest.raises(UsageError, match="temperature"):
        elmjax.steer(loaded, SQUARE, {"mass": 3}, temperature="hot")
    with elmjax.make_mutator("steer", model=loaded, workers=1) as mutate:
        for request, cause in [
            (elmjax.Request((finished.best,), 0).with_aim({"widht": 3}), "steers by height"),
            (elmjax.Request((finished.best,), 0).with_aim({"width": np.nan}), "finite"),
            (elmjax.Request((SQUARE,), 0), "Candidates"),
            (elmjax.Request((), 0), "needs a parent"),
        ]:
            with pytest.raises(UsageError, match=cause):
                mutate([request])


@slow
def test_a_score_of_ones_own_keeps_its_race_from_the_training_to_the_search(tmp_path, no_report):
    distances = []

    def score(batch, race):
        distances.append(float(race.distance[0]))
        return {"fitness": race.distance}

    task, race = elmjax.Sodarace(score), {"seconds": 1}
    given = {"task": task, "sodarace": race, "evaluations": 128, "workers": 1}
    model = elmjax.train_steer(out=tmp_path / "model", **SMALL, **given)
    trained, distances[:] = distances[0], []
    elmjax.steer(model, SQUARE, {"height": 9}, samples=1, task=task)
    (expected,) = elmjax.evaluate([SQUARE], sodarace=race)
    assert trained == distances[0] == pytest.approx(expected.fitness)
    config = model / "search.yaml"
    run = elmjax.evolve(config=config, model=model, task=task, evaluations=8, out=tmp_path / "run")
    assert run[0].outcome.fitness == trained and "steer" in run.settings["mutator"]


@slow
def test_a_run_that_learns_by_grpo_resumes_exactly(model, tmp_path, no_report):
    given = {"mutator": "steer", "model": str(model), "batch": 64, "retrain_every": 64}
    whole = elmjax.evolve(evaluations=192, out=tmp_path / "whole", **given)
    elmjax.evolve(evaluations=100, out=tmp_path / "cut", **given)
    assert list(elmjax.resume(tmp_path / "cut", evaluations=192)) == list(whole)
    frozen = elmjax.evolve(evaluations=192, out=tmp_path / "frozen", **given | {"retrain_every": 0})
    assert frozen[:65] == whole[:65] and frozen[65:] != whole[65:]
    assert whole[1].reply.startswith("height") and elmjax.load_model(whole.folder / "model").notes


SIZE = """
def evaluate(path):
    names = {}
    exec(open(path).read(), names)
    return {"combined_score": 1.0, "size": float(names["guess"]())}
"""


@slow
def test_an_own_task_is_steered_by_diffs_and_one_seed_gives_one_model(
    tmp_path, monkeypatch, no_report
):
    folder = task_folder(tmp_path / "task", SIZE, "def guess():\n    return 20\n")
    given = SMALL | {"task": str(folder), "map": {"bounds": {"size": (0, 48)}}, "evaluations": 96}
    given |= {"rounds": 2, "workers": 1, "steer": {"max_new_tokens": 16}}
    whole = elmjax.train_steer(out=tmp_path / "whole", **given)
    assert json.loads((whole / "config.json").read_text())["elmjax"]["steer"]["edits"] == "diff"

    def stop_in_the_second(self, number, learn=rounds.Rounds._learn):
        if number:
            raise KeyboardInterrupt
        return learn(self, number)

    monkeypatch.setattr(rounds.Rounds, "_learn", stop_in_the_second)
    with pytest.raises(KeyboardInterrupt):
        elmjax.train_steer(out=tmp_path / "cut", **given)
    assert command("resume", tmp_path / "cut").returncode == 0
    assert elmjax.load_model(tmp_path / "cut").checksum == elmjax.load_model(whole).checksum
    with pytest.raises(UsageError, match="give that again as task="):
        elmjax.steer(whole, "def guess():\n    return 9\n", {"size": 12})
