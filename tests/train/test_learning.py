"""Losses, packing and optimiser steps, against hand-worked cases and plain forward passes."""

import math

import jax
import numpy as np
import pytest
from helpers import DATA

import elmjax
from elmjax.lm.tree import build_tree, group_by_prefix
from elmjax.train.learner import Learner
from elmjax.train.losses import cross_entropy_loss
from elmjax.train.packing import Example, pack
from elmjax.train.settings import TrainSettings
from elmjax.train.sft import SftTrainer

ADAM = {"pack_tokens": 32, "optimizer": "adamw", "learning_rate": 0.01, "batch": 4}


def siblings(count=12):
    """Three prompts, each with some short completions that often begin alike; one is repeated."""
    rng = np.random.default_rng(0)
    prompts = [tuple(rng.integers(1, 384, size).tolist()) for size in (5, 14, 20)]
    examples = [
        Example(prompts[i % 3] + tuple(rng.integers(1, 4, 2 + i % 5).tolist()), len(prompts[i % 3]))
        for i in range(count)
    ]
    return [*examples, examples[0]]


def trained(model, **settings):
    learner = Learner(model.transformer, TrainSettings(**ADAM | settings), 0)
    return learner, list(SftTrainer(learner, siblings()).run())


def packed_loss(learner):
    return SftTrainer(learner, siblings()).evaluate(siblings())


def plain_loss(model, examples):
    """One row for each example, and no tree."""
    rows = [tokens + (0,) * (32 - len(tokens)) for tokens, _ in examples]
    log_probs = np.asarray(jax.nn.log_softmax(model.logits(rows)))
    return -np.mean(
        [
            log_probs[row, at - 1, tokens[at]]
            for row, (tokens, prompt) in enumerate(examples)
            for at in range(prompt, len(tokens))
        ]
    )


def test_the_loss_by_hand():
    logits = np.log([[0.5, 0.25, 0.25], [0.1, 0.8, 0.1], [0.2, 0.2, 0.6]]) + 7
    loss = cross_entropy_loss(logits, np.array([0, 2, 1]), np.array([2, 1, 0]))
    assert loss.tolist() == pytest.approx([2 * math.log(2), math.log(10), 0])


def test_a_tree_by_hand():
    tree, paths = build_tree([(7, 8, 9), (7, 5), (7, 8), (4,)])
    assert [part.tolist() for part in tree] == [[4, 7, 5, 8, 9], [0, 0, 1, 1, 2], [1, 5, 3, 5, 5]]
    assert paths[7, 8, 9].tolist() == [1, 3, 4]
    found = group_by_prefix(paths, lambda a, b, together: together <= 3)
    assert found == [([(4,), (7, 5)], 3), ([(7, 8), (7, 8, 9)], 3)]


def test_siblings_share_their_prompt_even_if_it_outgrows_a_row():
    prompt = tuple(range(100, 200))
    packs = pack([Example((*prompt, i, i), 100) for i in range(8)], 64)
    assert [len(tree.tokens) for tree, _ in packs] == [116]


@pytest.mark.parametrize("name", ["tiny", "gpt2"])
def test_the_packed_loss_is_that_of_the_completions_alone(name):
    model = elmjax.load_model(DATA / name)
    learner = Learner(model.transformer, TrainSettings(**ADAM), 0)
    assert packed_loss(learner) == pytest.approx(plain_loss(model, siblings()), rel=1e-5)


def test_accumulation_and_remat_change_no_step(tiny):
    (whole, steps), (split, same) = (
        trained(tiny, epochs=3, **change)
        for change in ({}, {"batch": 2, "accumulate": 2, "remat": True})
    )
    assert same == [pytest.approx(step, rel=1e-3) for step in steps]
    assert packed_loss(split) == pytest.approx(packed_loss(whole), rel=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.slow
def test_lora_learns_leaves_the_base_alone_and_exports(tmp_path, dtype):
    model = elmjax.load_model(DATA / "tiny", dtype=dtype)
    before = plain_loss(model, siblings())
    learner, steps = trained(model, lora_rank=2, epochs=30)
    assert steps[0]["loss"] == pytest.approx(before, rel=0.2) and steps[-1]["loss"] < before / 2
    assert sum(a.size for a in learner.weights.values()) == 2 * 2 * (2 * 64 + 2 * 48 + 3 * 80)
    assert plain_loss(model, siblings()) == before
    model.transformer = learner.model()
    model.export(tmp_path)
    exported = plain_loss(elmjax.load_model(tmp_path), siblings())
    assert exported == pytest.approx(packed_loss(learner), rel=1e-4 if "32" in dtype else 0.03)


def test_a_diverged_step_stops_training(tiny):
    learner = Learner(tiny.transformer, TrainSettings(**ADAM), 0)
    learner.weights["vocabulary-norm-scale"] *= np.inf
    with pytest.raises(elmjax.UsageError, match="diverged at step 1"):
        next(SftTrainer(learner, siblings()).run())
