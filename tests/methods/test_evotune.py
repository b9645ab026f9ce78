"""Preference pairs, the DPO losses, and training inside a run."""

import math
from contextlib import closing
from random import Random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TINY, task_folder

import elmjax
from elmjax.core import Candidate, Outcome, Status, TokenUsage
from elmjax.methods.evotune import EvoTune
from elmjax.mutate.language_model import Completion
from elmjax.mutate.local import LocalModel
from elmjax.runs import defaults, tasks
from elmjax.runs.learning import LearningContext
from elmjax.runs.plan import read_keywords
from elmjax.runs.populations import schedule_of
from elmjax.runs.settings import read_settings
from elmjax.store.database import Database
from elmjax.train.dpo import DpoTrainer, PreferenceGroup
from elmjax.train.learner import Learner
from elmjax.train.losses import dpo_loss
from elmjax.train.pairs import preference_pairs
from elmjax.train.settings import TrainSettings


def test_the_losses_match_hand_worked_values():
    winner, loser = jnp.log(jnp.array([1.0, 2.0])), jnp.log(jnp.array([1.0, 0.25]))
    assert dpo_loss(winner, loser, beta=0.5) == pytest.approx([math.log(2), math.log(1 + 8**-0.5)])
    forward = [math.log(2), math.log(1 + math.exp(-0.4 * (4 - 0.5)))]
    assert dpo_loss(winner, loser, beta=0.4, kl="forward") == pytest.approx(forward)


def test_the_exponent_is_guarded_and_an_unlikely_winner_is_still_pulled_up():
    for ratios in [(-500.0, 0.0), (0.0, -500.0), (-500.0, -500.0), (500.0, 500.0)]:
        loss, slopes = jax.value_and_grad(dpo_loss, (0, 1))(*ratios, beta=0.4, kl="forward")
        assert np.isfinite([loss, *slopes]).all() and (slopes[0] < 0 or ratios[0] >= 0)


def test_the_better_half_meets_the_worse_and_each_failure_a_valid_reply():
    def pairs(scores, pairing, seed=0):
        replies = [Candidate(0, (), "", "", Outcome(Status.OK, score)) for score in scores]
        found = preference_pairs(replies, pairing, Random(seed))
        return tuple((a.outcome.fitness, b.outcome.fitness) for a, b in found)

    assert pairs([1, 5, 3, 2, 4], "rank") == ((5, 2), (4, 1))
    assert {pairs([1, 2, 3, 4], "random", s) for s in range(9)} == {
        ((4, 2), (3, 1)),
        ((4, 1), (3, 2)),
    }
    assert pairs([None, -7, None], "random") == ((-7, None),) * 2
    assert pairs([2, 2], "rank") == pairs([None, None], "rank") == ()


CONTESTS = [
    PreferenceGroup((5, 6, 7), [((8, 9, 10), (8, 11)), ((8, 9, 10), (12,))]),
    PreferenceGroup((5, 6), [((7, 8), (7, 8, 9))]),
    PreferenceGroup(tuple(range(20, 45)), [((1, 2), (3, 4, 5))]),
]


def log_probability(transformer, prompt, reply):
    model = elmjax.load_model(TINY)
    model.transformer = transformer
    logs = jax.nn.log_softmax(model.logits([prompt + reply])[0])
    return sum(float(logs[len(prompt) - 1 + i, token]) for i, token in enumerate(reply))


@pytest.mark.parametrize("kl", ["forward", "reverse"])
def test_packed_pairs_have_the_loss_of_separate_sequences_and_learn(tiny, kl):
    settings = TrainSettings(
        lora_rank=4, learning_rate=3e-3, epochs=6, pack_tokens=16, accumulate=9
    )
    learner = Learner(tiny.transformer, settings, 0)
    steps = DpoTrainer(learner, CONTESTS, beta=0.4, kl=kl).run()
    assert next(steps)["loss"] == pytest.approx(math.log(2), abs=1e-4)
    for _ in range(2):
        next(steps)
    policy, losses = learner.model(), []
    for prompt, pairs, _ in CONTESTS:
        for pair in pairs:
            win, lose = (
                log_probability(policy, prompt, r) - log_probability(tiny.transformer, prompt, r)
                for r in pair
            )
            margin = math.exp(-lose) - math.exp(-win) if kl == "forward" else win - lose
            losses.append(math.log1p(math.exp(-0.4 * margin)))
    assert next(steps)["loss"] == pytest.approx(np.mean(losses), abs=1e-3)
    assert np.mean(losses) < 0.6


@pytest.fixture
def asked(monkeypatch):
    """The tiny model writes no Python, so its replies are made into numbers, or into failures."""
    prompts, answer = [], LocalModel.complete

    def as_numbers(self, questions, seeds, settings):
        prompts.extend(question.content for question in questions)
        numbers = [sum(a.text.encode()) % 60 for a in answer(self, questions, seeds, settings)]
        return [
            Completion(f"\n    return {n if n % 5 else 'no'}\n#", True, TokenUsage(1, 1))
            for n in numbers
        ]

    monkeypatch.setattr(LocalModel, "complete", as_numbers)
    return prompts


@pytest.mark.slow
def test_evotune_trains_on_the_prompts_that_it_asked_and_resumes_exactly(tmp_path, asked):
    settings = {"task": task_folder(tmp_path / "t"), "model": TINY, "batch": 8, "siblings": 4}
    settings |= {"prompt": {"max_new_tokens": 6}, "islands": {"count": 2}}
    tuned = settings | {"method": "evotune", "retrain_every": 16, "train": {"learning_rate": 0.05}}
    whole = elmjax.evolve(evaluations=48, out=tmp_path / "whole", **tuned)

    model = elmjax.load_model(TINY)
    with closing(Database(whole.folder / "run.sqlite")) as database:

        def contests(percentile):
            # With no feedback, a prompt that was made again would not be the recorded one.
            changed = {"dpo": {"percentile": percentile}, "prompt": {"feedback": 0}}
            given = read_settings(whole.settings, changed)
            run = given.retrain_every, given.train, tasks.task_prompt(given), schedule_of(given)
            context = LearningContext(model, *run, database, tmp_path, None)
            return list(EvoTune(context, given.dpo, given.prompt).preference_groups(48))

        most, fewer = contests(0), contests(90)
    assert {c.prompt for c in most} <= set(map(model.encode, asked))
    assert any(
        "A recent attempt failed" in model.tokenizer.continuation([], c.prompt) for c in most
    )
    assert 0 < sum(len(c.pairs) for c in fewer) < sum(len(c.pairs) for c in most)

    part = elmjax.evolve(evaluations=21, out=tmp_path / "part", **tuned)
    assert list(elmjax.resume(part.folder, 48)) == list(whole)
    frozen = elmjax.evolve(evaluations=48, out=tmp_path / "frozen", method="funsearch", **settings)
    assert frozen[:17] == whole[:17] and frozen[17:] != whole[17:]
    assert elmjax.load_model(whole.folder / "model").checksum != model.checksum


@pytest.mark.parametrize("preset", ["funsearch-cpu", "evotune-cpu", "evotune-paper"])
def test_every_preset_is_sound(preset):
    assert defaults.resolve(read_keywords({"preset": preset})[0]).population == "islands"


@pytest.mark.parametrize("settings", [{"mutator": "ast"}, {"siblings": 1}, {"retrain_every": 0}])
def test_evotune_refuses_what_it_cannot_learn_from(settings):
    with pytest.raises(elmjax.UsageError, match="evotune"):
        elmjax.evolve(task="bin-packing", method="evotune", **settings)
