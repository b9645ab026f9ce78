"""GAE, and the losses and trees of PPO, against Brax, hand-worked cases and plain passes."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from elmjax import UsageError, config
from elmjax.cli.flags import given_flags
from elmjax.lm.next_token import Sampling
from elmjax.lm.sampler import Row, sample
from elmjax.methods.invention.settings import PipelineSettings, Stage3Training
from elmjax.train import generalized_advantage_estimation as gae
from elmjax.train import ppo_policy_loss, ppo_value_loss
from elmjax.train.episodes import Episode
from elmjax.train.learner import Learner, Network
from elmjax.train.ppo import PpoTrainer
from elmjax.train.settings import TrainSettings
from elmjax.train.ten import Ten


def test_advantages_by_hand():
    rewards, values = jnp.array([[0.0, 1, 9]]), jnp.array([[0.5, 0.25, 9]])
    found = gae(rewards, values, jnp.array([[True, True, False]]), discount=0.5, gae_lambda=0.5)
    assert found.tolist() == [[(0.125 - 0.5) + 0.25 * 0.75, 0.75, 0]]


@pytest.mark.parametrize(("discount", "gae_lambda"), [(1, 1), (0.9, 0.8), (0.99, 0)])
def test_returns_are_those_of_brax(discount, gae_lambda):
    from brax.training.agents.ppo.losses import compute_gae

    rewards, values = np.random.default_rng(0).normal(size=(2, 4, 7)).astype("f4")
    lengths, time = np.array([[7], [1], [4], [6]]), np.arange(7)
    ends = np.float32(time == lengths - 1).T
    returns, _ = compute_gae(
        0 * ends, ends, rewards.T, values.T, np.ones(4, "f4"), gae_lambda, discount
    )
    ours = gae(rewards, values, time < lengths, discount=discount, gae_lambda=gae_lambda) + values
    np.testing.assert_allclose(ours[time < lengths], returns.T[time < lengths], atol=1e-5)


def test_the_clipped_loss_by_hand():
    log_ratio, advantage = (
        jnp.log(jnp.array([1.5, 1.5, 0.5, 0.5, 1.1])),
        jnp.array([2, -2, 3, -3, 1]),
    )
    loss, slopes = jax.value_and_grad(lambda r: ppo_policy_loss(r, advantage).sum())(log_ratio)
    assert float(loss) == pytest.approx(-(2.4 - 3 + 1.5 - 2.4 + 1.1))
    assert slopes.tolist() == pytest.approx([0, 3, -1.5, 0, -1.1])


def test_the_value_loss_by_hand():
    assert ppo_value_loss([1.0, 5], [3, 4]).tolist() == [2, 0.5]


def test_gae_lambda_is_also_read_as_trace_from_a_flag_or_a_folder():
    for flags in (["--stage3.ppo.trace", "0.5"], ["--stage3.ppo.trace=0.5"]):
        given = given_flags(flags, "", "", PipelineSettings)
        assert given == {"stage3": {"ppo": {"gae_lambda": 0.5}}}
    stored = config.completed({"ppo": {"trace": 0.5}}, Stage3Training)["ppo"]
    assert stored["gae_lambda"] == 0.5 and "trace" not in stored
    with pytest.raises(UsageError, match=r"ppo\.gae_lambda is given twice"):
        config.merge_into(Stage3Training(), {"ppo": {"trace": 0.5, "gae_lambda": 0.6}})


def make(model, **settings):
    train = TrainSettings(optimizer="adamw", learning_rate=0.01, pack_tokens=32, weight_decay=0)
    ten = Ten(model.transformer.vocabulary.input.embedding[...][0], 2)
    policy = Learner(model.transformer, train, 0, prefix=ten)
    reference, settings = Network(model.transformer, ten), {"kl_cost": 0.2} | settings
    return policy, PpoTrainer(policy, reference=reference, value_learning_rate=0.01, **settings)


def log_probs(model, tokens):
    """Of each action, with one row for the episode and the start token in the terrain's place."""
    logs = np.asarray(jax.nn.log_softmax(model.logits([[0, *tokens[1:], 0, 0, 0][:4]])))[0]
    return logs[np.arange(len(tokens) - 1), tokens[1:]]


def test_shared_tokens_carry_the_advantages_of_all_their_episodes(tiny):
    _, ppo = make(tiny, gae_lambda=1, reward_scale=1)
    episodes = [Episode((-1, 5, 6)), Episode((-1, 5, 7)), Episode((-2, 5))]
    batch, metrics = ppo.make_batch(episodes, [4, 0, 2])
    assert batch.nodes.tree.tokens[0, :6].tolist() == [-2, 5, -1, 5, 6, 7]
    unit = 2 / math.sqrt(16 / 5)  # The five advantages are 4, 4, 0, 0 and 2, before whitening.
    assert batch.positive_advantages[0, :6].tolist() == pytest.approx(
        [0, 0, 0, unit, unit, 0], abs=1e-5
    )
    assert batch.negative_advantages[0, :6].tolist() == pytest.approx(
        [0, 0, 0, -unit, 0, -unit], abs=1e-5
    )
    assert batch.returns[0, :6].tolist() == pytest.approx([0, 2, 0, 2, 4, 0], abs=1e-5)
    assert batch.visits[0].tolist() == [0, 1, 0, 2, 1, 1] + [0] * 26
    np.testing.assert_allclose(
        batch.old_log_probs[0, [3, 5]], log_probs(tiny, (-1, 5, 7)), atol=1e-4
    )
    assert metrics["kl"] == pytest.approx(0, abs=1e-5)


def test_a_prompt_is_no_action(tiny):
    _, ppo = make(tiny, gae_lambda=1, reward_scale=1)
    episodes = [Episode((-1, 5, 6), prompt_length=2), Episode((-1, 5, 7, 8), prompt_length=2)]
    batch, metrics = ppo.make_batch(episodes, [4, 1])
    assert batch.visits[0, :6].tolist() == [0, 0, 1, 1, 1, 0] and metrics["tokens"] == 1.5
    assert batch.returns[0, :5].tolist() == pytest.approx([0, 0, 4, 1, 1], abs=1e-5)


def test_the_kl_reward_is_against_the_reference(tiny):
    policy, ppo = make(tiny, gae_lambda=1, reward_scale=10, kl_cost=0.5)
    policy.weights["vocabulary-norm-scale"] *= 0  # Every token is now as likely as any other.
    batch, metrics = ppo.make_batch([Episode((-1, 5, 6)), Episode((-2, 9))], [4, 0])
    first, second = (-math.log(384) - log_probs(tiny, t) for t in ((-1, 5, 6), (-2, 9)))
    assert metrics["kl"] == pytest.approx((first.sum() + second.sum()) / 2, rel=1e-4)
    assert metrics["entropy"] == pytest.approx(math.log(384), rel=1e-5)
    expected = [(4 - 0.5 * first.sum()) / 10, (4 - 0.5 * first[1]) / 10]
    assert batch.returns[0, 3:5].tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_it_learns_opposite_answers_for_two_conditions(tiny):
    policy, ppo = make(tiny, reward_scale=1, kl_cost=0.001)
    rewards, explained = [], []
    for step in range(25):
        rows = [Row((~(n % 2),), 64 * step + n, 1, lambda new: True) for n in range(64)]
        drawn = sample(policy.model(), rows, Sampling(), policy.network().prefix())
        episodes = [Episode((*row.prompt, *new)) for row, new in zip(rows, drawn, strict=True)]
        scores = [(token % 2 == n % 2) + 3.0 * (n % 2) for n, (token,) in enumerate(drawn)]
        batch, metrics = ppo.make_batch(episodes, scores)
        assert 0 <= ppo.update(batch, 0.01, step)["clip_share"] <= 1
        rewards.append(np.mean(scores) - 1.5)
        explained.append(metrics["explained_variance"])
    assert rewards[0] < 0.7 and rewards[-1] > 0.9
    assert explained[0] == pytest.approx(0, abs=1e-3) and explained[-1] > 0.7
