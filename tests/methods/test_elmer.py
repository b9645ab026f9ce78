"""Displacement, chains and oDPO, on a task that is not trading; and the `elmer` operator."""

import json
import math
import shutil
from random import Random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mock_server import MockServer, completion

import elmjax
from elmjax.core import Candidate, Outcome, Status
from elmjax.methods.elmer_training import examples, metrics, trainers
from elmjax.methods.elmer_training.settings import ElmerTraining
from elmjax.methods.elmer_training.training import choose
from elmjax.search.generations import Generations, elitist, tournaments
from elmjax.search.schedule import Schedule
from elmjax.store.folder import write_lines
from elmjax.tasks.trading.descriptions import describe
from elmjax.tasks.trading.parser import parse
from elmjax.tasks.trading.settings import SEEDS
from elmjax.tasks.trading.task import Behaviour
from elmjax.train.chains import Link, degrade
from elmjax.train.displacement import Bins, displacement, margins, preferred
from elmjax.train.dpo import DpoTrainer, PreferenceGroup
from elmjax.train.learner import Learner
from elmjax.train.losses import dpo_loss
from elmjax.train.scratch import write_new_model
from elmjax.train.settings import ChainSettings, ScratchSettings, TrainSettings

SEED = SEEDS["averages"]


class Thermostat:
    """A program is a number, below which it heats. The higher the better."""

    def observe(self, programs):
        return [Behaviour(int(p) / 1000, "", np.arange(1000) < int(p)) for p in programs]

    def random_program(self, rng):
        return str(rng.randrange(1000))

    def edit(self, program, donor, rng):
        return "nudge", str(min(max(int(program) + rng.randint(-99, 99), 0), 1000))


def test_displacement_counts_steps_not_parts():
    assert displacement(np.array([0, 1, 2, 3]), np.array([0, 1, 13, 3])) == 0.25
    assert displacement(np.zeros((4, 2)), np.array([[1, 1], [0, 1], [0, 0], [0, 0]])) == 0.5


def test_bins_pairs_and_margins_by_hand():
    bins = Bins.of([0.0, 0.1, 0.2, 0.3, 0.4, 0.7, 1.0], 3)
    assert bins.targets == pytest.approx([0.1, 0.3, 0.7])
    assert list(map(bins.find, [0, 0.2, 0.21, 0.5, 2])) == [0, 0, 1, 2, 2]
    # No child is of medium strength, and 0.45 is nearer to the middle of high than 1.0 is.
    pairs = set(preferred([0.02, 0.12, 1.0, 0.45], bins))
    assert pairs == {(0, 1, 2), (0, 1, 3), (2, 3, 0), (2, 3, 1)}
    assert margins(np.arange(101) / 100)[[0, 19, 100]] == pytest.approx([0, 0.2, 1])


def test_chains_fall_from_fit_starts_and_are_learned_backwards():
    chains = list(degrade(Thermostat(), ChainSettings(40, 5, start_fitness=0.9), 0))
    assert len({chain[0].program for chain in chains}) == 40 and max(map(len, chains)) == 6
    for chain in chains:
        levels = [int(link.program) for link in chain]
        assert levels[0] > 900 and (np.diff(levels) <= -5).all()
        for at, link in enumerate(chain):
            wanted = {n: (levels[at - n] - levels[at]) / 1000 for n in (1, 2, 4) if n <= at}
            assert link.back == wanted

    learned, unseen = examples.hold_out(chains, 0.25)
    text = {link.program: f"{link.program} " for chain in learned for link in chain}
    assert len(learned) == 30 and unseen and not any(link.program in text for link in unseen)
    bins, groups = Bins((0, 0.05, 0.15, 1)), examples.sibling_groups(learned, text, 0.005)
    pairs = examples.mutations(groups, text, bins, 100, Random(0))
    for prompt, reply in pairs:
        gain = int(reply) - int(prompt.split()[0])
        assert gain > 0 and ("low" if gain <= 50 else "medium" if gain <= 150 else "high") in prompt
    for prompt, own in examples.preference_pairs(groups, text, bins).items():
        rivals = [c for c in own if c.loser.strip() != prompt.split()[0]]
        beat_a_copy = {c.winner for c in own if c not in rivals}
        assert beat_a_copy == {c.winner for c in rivals}
        assert "low" not in prompt or all(int(c.winner) < int(c.loser) for c in rivals)
        assert "high" not in prompt or all(int(c.winner) > int(c.loser) for c in own)


def test_an_unreachable_start_is_refused():
    with pytest.raises(elmjax.UsageError, match=r"only 0 programs reached chains\.start_fitness"):
        list(degrade(Thermostat(), ChainSettings(5, start_fitness=1.0), 0))


def test_odpo_by_hand_and_at_its_first_step(tiny):
    found = dpo_loss(jnp.array(2.0), jnp.array(-1.0), beta=0.3, offset=0.2 * 0.5)
    assert found == pytest.approx(math.log1p(math.exp(-0.8)))
    contests = [
        PreferenceGroup((9, 6), [((7,), (8,)), ((7,), (9, 9))], (0.2, 0.1)),
        PreferenceGroup((5,), [((7,), (8,))], (1.0,)),
    ]
    learner = Learner(tiny.transformer, TrainSettings(pack_tokens=32), 0)
    (step,) = DpoTrainer(learner, contests, beta=0.3).run()
    assert step["loss"] == pytest.approx(np.log1p(np.exp([0.2, 0.1, 1.0])).mean(), abs=1e-4)


def test_grpo_favours_the_child_that_moved_as_far_as_it_was_asked(tmp_path):
    bins, moves = Bins((0, 0.3, 0.6, 1)), {"a\n": 0.2, "b\n": 0.5, "c\n": 0.9, "d\n": None}
    rewards = [examples.strength_reward("low", d, bins, 0.01) for d in (*moves.values(), 0.001)]
    assert rewards == pytest.approx([-2 / 9, -5 / 9, -11 / 12, -0.5, -0.5])
    write_new_model(tmp_path, ["text"], ScratchSettings(layers=1, width=32), 0)
    (folder := tmp_path / "grpo" / "round-1").mkdir(parents=True)
    children = [metrics.Mutation(0, "high", text, "", False, d, 0) for text, d in moves.items()]
    write_lines(folder / "children.jsonl", children)
    model, settings = elmjax.load_model(tmp_path), choose(grpo={"parents": 1, "epochs": 4})

    def logits():
        after = model.logits([model.encode(examples.PROMPTS.mutate("words", "", "high"))])[0, -1]
        return np.array([after[model.tokenizer.encode_completion(text)[0]] for text in moves])

    before, parent = logits(), examples.SiblingGroup(Link("p", 0, "", {}), {})
    trainers.ElmerTrainer(model, None, {"p": "words"}, settings, False).grpo(
        [parent], bins, [], folder.parent
    )
    assert ((logits() - before).argmin(), (logits() - before).argmax()) == (0, 2)


def test_calibration_leaves_out_children_that_do_not_run():
    rows = [("low", 0.1), ("medium", 0.5), ("high", 0.3), ("high", None)]
    found = metrics.calibration([metrics.Mutation(0, s, "", "", d is None, d, d) for s, d in rows])
    assert (found["spearman"], found["runnable_share"]) == (pytest.approx(0.5), 0.75)


@pytest.mark.parametrize(("elites", "kept"), [(0, {2, 3}), (2, {0, 3})])
def test_only_the_plus_strategy_keeps_a_better_parent(elites, kept):
    population = Generations(
        Schedule(0, 3, 1), 1, tournaments(1, 0), elitist(elites, 2), fresh=False
    )
    for id, fitness in enumerate([9, 1, 2, 3]):
        population.add(Candidate(id, (), "", str(id), Outcome(Status.OK, fitness)))
    assert population.sample(Random(0), 4)[0].id in kept
    assert {member.id for member in population.members} == kept


def test_a_model_wired_for_copying_favours_what_followed_before(tmp_path):
    write_new_model(tmp_path, ["text"], ScratchSettings(copying=True), 0)
    first = np.random.default_rng(0).integers(1, 257, (8, 24))
    chances = jax.nn.log_softmax(elmjax.load_model(tmp_path).logits(np.hstack([first, first])))
    new, repeated = (
        np.take_along_axis(np.array(chances[:, at + 2 : at + 23]), first[:, 3:, None], 2).mean()
        for at in (0, 24)
    )
    assert repeated > new + 1


@pytest.fixture
def server():
    """It lengthens the first average by an amount that depends on the strength."""
    programs = {}

    def answer(body):
        prompt = body["messages"][0]["content"]
        if "Describe this code" in prompt:
            return completion("" if "zscore" in prompt.split("same way")[1] else "In other words.")
        if "Write the code" in prompt:
            period = prompt.split("when the ")[-2].split("-")[0]
            return completion(f"Here:\n```\n{SEED.replace('20', period, 1)}```")
        period = int(prompt.split("when the ")[1].split("-")[0])
        period += 0 if "a little" in prompt else 3 if "moderately" in prompt else 30_000
        programs[period] = describe(parse(SEED)).replace("20", str(period), 1)
        return completion(f"<think>Hm.</think>\n{programs[period]}")

    yield (mock := MockServer(answer))
    mock.close()


def test_the_operator_mutates_words_and_compiles_them(server, tmp_path):
    run = elmjax.evolve(
        method="elmer",
        server=server.url,
        model="m",
        population="es-comma",
        es={"mu": 4},
        batch=8,
        evaluations=24,
        trading={"bars": 600},
        out=tmp_path,
    )
    statuses = {(c.operator, c.outcome.status) for c in run[1:]}
    assert statuses == {
        ("elmer-low", "unchanged"),
        ("elmer-medium", "ok"),
        ("elmer-high", "syntax_error"),
    }
    for child in run[1:]:
        if child.outcome.status == "ok":
            period = 20 + 3 * (len(run.lineage(child.id)) - 1)
            assert child.program == SEED.replace("20", str(period), 1)
            assert child.reply == describe(parse(child.program))
    assert run.summary["completion_tokens"] == 5 * sum(body.get("n", 1) for body in server.seen)
    asked = server.seen[0]["messages"][0]["content"]
    assert run[0].outcome.detail in asked and f"{run[0].outcome.fitness:.2f}" not in asked


@pytest.mark.slow
def test_a_training_resumes_exactly_and_its_model_searches(server, tmp_path, cli, caplog):
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    flags = f"--preset smoke --describer m@{server.url} --grpo.parents 1"
    code, _, said = cli("train", "elmer", *flags.split(), "--out", whole)
    assert "After GRPO" in said
    assert code == 0 and "--trading.bars 600" in said and "are by rule" in caplog.text + said
    summary, asked = json.loads((whole / "summary.json").read_text()), len(server.seen)
    assert (
        summary["odpo"]["pairs"] > 0
        and '"In other words.\\n"' in (whole / "descriptions.jsonl").read_text()
    )
    weights = (whole / "model.safetensors").read_bytes()
    assert weights != (whole / "sft" / "model.safetensors").read_bytes()

    shutil.copytree(
        whole,
        cut,
        ignore=lambda at, _: (
            ["summary.json", "checkpoints", "model.safetensors"] * (at == str(whole))
        ),
    )
    elmjax.resume_training(cut)
    assert (cut / "model.safetensors").read_bytes() == weights and len(server.seen) == asked

    run = elmjax.evolve(
        method="elmer",
        model=whole,
        elmer={"max_new_tokens": 16, "translate": True},
        trading={"bars": 300},
        batch=8,
        evaluations=8,
        out=tmp_path / "run",
    )
    assert all(child.operator.startswith("elmer-") for child in run[1:])
    assert "The model learned from bars up to" in caplog.text + cli("--version")[2]


def test_rates_suit_the_kind_of_model_and_data_beats_a_presets_market():
    new, tuned, paper = choose("cpu"), choose("cpu", model="m", data="x"), choose("paper")
    assert [s.odpo.learning_rate for s in (new, tuned, paper)] == [1e-3, 2e-5, 5e-7]
    assert choose("paper", grpo={"parents": 1}).grpo.learning_rate == 5e-7
    assert new.grpo == ElmerTraining().grpo  # As a training from before this group reads back.
    assert (new.trading.market, tuned.trading.market) == ("sp500", None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evolve --method elmer", "elmjax train elmer"),
        ("evolve --mutator elmer", "--task trading"),
        ("evolve --task trading --population es-comma --batch 8", "select nothing"),
        ("train elmer --no-grounded", "odpo.parents"),
        ("train elmer --no-grounded --odpo.parents 0 --grpo.parents 9", "grpo.parents"),
        ("train elmer --describer gpt", "NAME@"),
        ("train elmer --preset cpu --data missing.csv", "cannot read"),
    ],
)
def test_mistakes_are_refused(cli, tmp_path, arguments, message):
    code, _, said = cli(*arguments.split(), "--out", tmp_path)
    assert code == 2 and message in said and not list(tmp_path.iterdir())
