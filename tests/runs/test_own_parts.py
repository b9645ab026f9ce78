"""Tasks, operators, populations and models that are given as objects."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from helpers import SQUARE, TINY, Numbers, step

import elmjax
import physics
from elmjax import Outcome, Proposal, Request, Status, UsageError

SHORT = {"seconds": 2}


@pytest.fixture
def evolve(tmp_path, no_report):
    def run(name="run", **more):
        given = {"task": Numbers(), "mutator": step, "batch": 10, "evaluations": 40} | more
        return elmjax.evolve(out=tmp_path / name, progress=False, **given)

    return run


@pytest.mark.parametrize(
    ("task", "mutator", "population"),
    [
        ("sodarace", "ast", "map-elites"),
        ("regression", "gp", "generations"),
        ("trading", "ast", "islands"),
    ],
)
def test_wrapping_every_built_in_part_changes_no_candidate(evolve, task, mutator, population):
    given = {"task": task, "sodarace": SHORT, "batch": 10, "siblings": 2, "trading": {"bars": 400}}
    usual = evolve("usual", mutator=mutator, population=population, **given)

    class Wrapper:
        def __init__(self, inner):
            self._inner = inner

        def __getattr__(self, name):
            return getattr(self._inner, name)

        def __call__(self, requests):
            return self._inner(requests)

    with elmjax.make_task(**given) as made, elmjax.make_mutator(mutator, **given) as mutate:
        parts = {"mutator": Wrapper(mutate), "task": Wrapper(made), "siblings": 2}
        kept = elmjax.make_population(population, mutator=mutator, **given)
        assert list(evolve("wrapped", population=Wrapper(kept), **parts)) == list(usual)
        assert made([usual.best.program]) == [usual.best.outcome]


def up(program, rng):
    return str(int(program) + 1)


def down(program, rng, by=1):
    return str(int(program) - by)


@pytest.mark.parametrize(
    ("mutator", "names"),
    [
        ({up: 3, down: 1}, ("up", "down")),
        ({"more": (up, 3), "less": lambda program, rng: down(program, rng)}, ("more", "less")),
        ([up, partial(down, by=1)], ("up", "down")),
    ],
)
def test_several_operators_are_each_under_their_name(evolve, mutator, names):
    run = evolve(mutator=mutator, evaluations=100)
    moves = Counter((c.operator, int(c.program) - int(run[c.parents[0]].program)) for c in run[1:])
    assert moves.keys() == {(names[0], 1), (names[1], -1)}
    assert moves[names[0], 1] == pytest.approx(50 if isinstance(mutator, list) else 75, abs=12)
    with pytest.raises(UsageError, match=f"python.{names[0]} is a Python function"):
        elmjax.resume(run.folder, task=Numbers())
    assert len(elmjax.resume(run.folder, 110, task=Numbers(), mutator=mutator)) == 111


def test_an_operator_sees_its_parents_outcomes(evolve):
    def home_in(program, rng, parents):
        return str(int(program) - int(parents[0].outcome.fitness) // 2)

    def of_a_batch(requests):
        return [home_in(r.parents[0].program, None, r.parents) for r in requests]

    run = evolve("a", mutator=home_in)
    assert list(evolve("c", mutator=lambda p, rng, parents=None: home_in(p, rng, parents))) == [
        *run
    ]
    assert list(evolve("d", mutator=lambda p, parents, rng: home_in(p, rng, parents))) == [*run]
    assert run[1].program == "30\n" and list(evolve("b", mutator=of_a_batch)) == list(run)


def test_a_batch_operators_proposals_are_checked_as_any_others(evolve):
    def mutate(requests):
        failure = Outcome(Status.BAD_EDIT, detail="no idea")
        return [
            Proposal("a", "21", "why"),
            Proposal("b", " 20 "[1:]),
            Proposal("c", "", failure=failure),
        ]

    _, new, same, failed = evolve(mutator=mutate, batch=3, evaluations=3)
    assert (new.operator, new.program, new.reply) == ("a", "21\n", "why") and "+21" in new.diff
    assert (same.outcome.status, failed.outcome.detail) == ("unchanged", "no idea")


class Best:
    """The least that a population needs: a hill climber."""

    def __init__(self):
        self.members = []

    def sample(self, rng, child):
        return self.members

    def add(self, candidate):
        if (
            better := not self.members
            or candidate.outcome.fitness > self.members[0].outcome.fitness
        ):
            self.members = [candidate]
        return better


def test_a_population_of_ones_own_chooses_the_parents_and_resumes(evolve):
    whole = evolve("a", population=Best(), mutator=up, evaluations=50)
    assert [int(c.program) for c in whole[1::10]] == [21, 22, 23, 24, 25]
    part = evolve("b", population=Best(), mutator=up, evaluations=25)
    with pytest.raises(UsageError, match="population=population"):
        elmjax.resume(part.folder, 50, task=Numbers(), mutator=up)
    resumed = elmjax.resume(part.folder, 50, task=Numbers(), mutator=up, population=Best())
    assert list(resumed) == list(whole)
    with pytest.raises(UsageError, match="has no map"):
        _ = whole.map


def test_the_best_is_reported_even_if_the_population_turns_it_away(tmp_path):
    class Stubborn(Best):
        def add(self, candidate):
            return not candidate.id and super().add(candidate)

        def metrics(self):
            return {"niches": np.int64(1), "spread": np.float32(0.5)}

    given = {"task": Numbers(), "mutator": up, "evaluations": 3, "out": tmp_path / "r"}
    run = elmjax.evolve(population=Stubborn(), **given)
    assert run.history[-1] == {"evaluations": 3, "best_fitness": -19, "niches": 1, "spread": 0.5}
    assert "Candidate 1: fitness -19" in (run.folder / "report.html").read_text()


def broken(**methods):
    return type("Broken", (Best,), methods)()


def filled():
    (population := Best()).members.append(None)
    return population


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"population": Best}, "not the class Best"),
        ({"population": object()}, "lacks sample, add, members"),
        ({"population": filled()}, "already has members"),
        ({"population": broken(add=lambda *_: None)}, "whether it admitted"),
        ({"population": broken(add=lambda *_: False)}, "admitted no starting program"),
        ({"population": broken(sample=lambda *_: [])}, "returned no parent"),
        ({"population": broken(sample=lambda *_: ["20"])}, "some of its candidates"),
        ({"population": broken(metrics=lambda _: {"evaluations": 1})}, "counts itself"),
        ({"population": elmjax.MapElites({"x": (0, 50)}), "map": {"bins": 3}}, "leave out map"),
        ({"mutator": {lambda p, rng: p: 1, up: 1}}, "needs a name"),
        ({"mutator": {"ast": up, down: 1, partial(down): 1}}, "two operators are named down"),
        ({"mutator": lambda requests: "1"}, "as many programs or proposals"),
        (
            {"mutator": lambda requests: [Proposal("a", "1", parents=(5,))] * 10},
            "places among the 1",
        ),
        ({"task": len}, "use elmjax.Problem"),
        ({"task": type("Task", (), {"build": lambda *_: []})()}, "give one as start="),
        (
            {"task": type("Task", (), {"build": lambda *_: []})(), "start": "1\n"},
            "a list of 1 results",
        ),
        ({"sodarace": {"terrain": "bumpy"}}, "sodarace would be ignored"),
        ({"model": 5}, "what elmjax.load_model returns"),
        ({"callback": 5}, "a function of the search"),
        ({"map": {"bins": {"y": 3}}}, "map.bins: 'y'; choose from: x"),
    ],
)
def test_a_wrong_part_is_named(evolve, given, message):
    with pytest.raises(UsageError, match=message):
        evolve(**given)


@pytest.mark.slow
def test_a_loaded_model_gives_the_run_of_its_folder_and_is_not_trained_in_place(evolve, tiny):
    given = {"task": "parity", "mutator": "diff", "evaluations": 8, "batch": 4, "retrain_every": 4}
    weights = tiny.transformer
    run = evolve("a", model=tiny, **given)
    assert list(run) == list(evolve("b", model=TINY, **given)) and tiny.transformer is weights
    assert (run.folder / "model").is_dir() and len(elmjax.resume(run.folder, 12)) == 13


def efficiency(batch, race):
    return {"fitness": race.distance / (1 + race.energy / 1e4), "airborne": race.airborne}


def test_a_score_of_ones_own_on_a_terrain_object_with_bins_by_axis(tmp_path, cli):
    task = elmjax.Sodarace(efficiency, descriptors={"airborne": (0, 1), "height": (0, 36)})
    ground = physics.terrain("bumpy")
    race = {"terrain": ground, "seconds": 3}
    given = {"mutator": "ast", "batch": 16, "map": {"bins": {"airborne": 20}}, "sodarace": race}
    run = elmjax.evolve(task=task, evaluations=48, out=tmp_path / "r", **given)

    truth = physics.simulate(physics.pack([run.walker()]), ground, 3)
    best = run.best.outcome
    assert best.fitness == pytest.approx(float(truth.distance[0] / (1 + truth.energy[0] / 1e4)))
    assert best.descriptors["airborne"] == pytest.approx(float(truth.airborne[0]))
    assert run.map.bins == {"airborne": 20, "height": 12}
    for niche, champion in run.map.champions.items():
        found = champion.outcome.descriptors
        assert niche == (int(found["airborne"] * 20), min(int(found["height"] / 3), 11))
    assert "niches of 240" in (run.folder / "report.html").read_text() and run.map._repr_png_()

    assert elmjax.evaluate([run.best.program], task, config=run.folder / "settings.yaml") == [best]
    code, _, said = cli("resume", run.folder, "--evaluations", 64)
    assert code == 2 and "is a Python function" in said
    assert len(elmjax.resume(run.folder, 64, task=task)) == 65
    with pytest.raises(UsageError, match="the map has no mass"):
        elmjax.resume(run.folder, task=elmjax.Sodarace(efficiency, {"mass": (0, 9)}))


def test_a_score_is_checked(caplog):
    def judge(score):
        return elmjax.evaluate([SQUARE], elmjax.Sodarace(score), sodarace=SHORT)[0]

    plain = judge(None)
    assert judge(lambda batch, race: -race.distance) == replace(plain, fitness=-plain.fitness)
    assert judge(lambda batch, race: {"x": race.distance}).descriptors["x"] == plain.fitness
    assert "gives x but no fitness" in caplog.text
    assert judge(lambda batch, race: race.distance / 0).detail == "the score's fitness is inf"
    for wrong, message in [(1.0, r"shape \(1,\), not shape \(\)"), (None, "not None")]:
        with pytest.raises(UsageError, match=message):
            judge(lambda batch, race, wrong=wrong: wrong)


def test_evaluate_takes_a_file_which_its_arguments_beat(tmp_path):
    (file := tmp_path / "race.yaml").write_text("sodarace: {terrain: bumpy, seconds: 4}")
    on = {
        name: elmjax.evaluate([SQUARE], terrain=name, sodarace={"seconds": 4})
        for name in ("flat", "bumpy")
    }
    assert elmjax.evaluate([SQUARE], config=file) == on["bumpy"] != on["flat"]
    assert elmjax.evaluate([SQUARE], terrain="flat", config=file) == on["flat"]
    assert elmjax.evaluate([SQUARE], terrain=physics.terrain("flat"), config=file) == on["flat"]


def test_a_file_names_the_parts_that_are_made(tmp_path):
    (file := tmp_path / "c.yaml").write_text("task: regression\nmutator: gp\npopulation: ga")
    assert elmjax.make_task(config=file).program == elmjax.make_task("regression").program
    assert [elmjax.make_mutator(*name, config=file).name for name in ([], ["ast"])] == ["gp", "ast"]
    assert not isinstance(elmjax.make_population(config=file), elmjax.MapElites)


def test_a_files_axes_and_dimensions_go_with_their_task_and_terrain(tmp_path, caplog):
    (file := tmp_path / "c.yaml").write_text(
        "sodarace: {terrain: right-wall, dimensions: {height: 12}, seconds: 2, fitness: python}\n"
        "map: {bounds: {airborne: [0, 1], height: [0, 50]}, bins: {airborne: 5}}"
    )

    def axes(task):
        return elmjax.make_task(task, config=file).descriptors

    assert axes(elmjax.Sodarace(efficiency, {"height": (0, 10)})) == {"height": (0, 10)}
    assert axes("sodarace") == axes(elmjax.Sodarace()) == elmjax.make_task().descriptors
    assert axes(elmjax.Sodarace(efficiency))["height"] == (0, 50)
    moved = elmjax.evaluate([SQUARE], "sodarace", "bumpy", config=file)
    assert moved == elmjax.evaluate([SQUARE], terrain="bumpy", sodarace=SHORT)
    assert "dimensions is for the terrain right-wall" in caplog.text


def test_the_flags_take_bins_by_axis_and_a_run_to_start_from(tmp_path, cli, finished):
    flags = ["--start", finished.folder, "--map.bins", "height", 3, "mass", 5, "--evaluations", 0]
    assert cli("evolve", "--mutator", "ast", *flags, "--out", tmp_path / "r")[0] == 0
    run = elmjax.open_run(tmp_path / "r")
    assert run.map.bins == {"height": 3, "width": 12, "mass": 5}
    assert len(run) == finished.summary["niches"] and run.best.outcome == finished.best.outcome


def test_a_built_in_operator_can_be_called(finished):
    mutate = elmjax.make_mutator("ast")
    proposals = mutate([Request((finished[0],), seed) for seed in (1, 1, 2)])
    assert proposals[0] == proposals[1] != proposals[2] and proposals[0].operator == "ast"
    with pytest.raises(UsageError, match=r"list of elmjax\.Request"):
        mutate(SQUARE)
