"""GAE, and the losses and trees of PPO, against Brax, hand-worked cases and plain passes."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from elmjax.lm.next_token import Sampling
from elmjax.lm.sampler import Row, sample
from elmjax.train import losses
from elmjax.train.learner import Learner, Network
from elmjax.train.ppo import Episode, Ppo, ValueHead
from elmjax.train.settings import PpoSettings, TrainSettings
from elmjax.train.ten import Ten


def test_advantages_by_hand():
    rewards, values = jnp.array([[0.0, 1, 9]]), jnp.array([[0.5, 0.25, 9]])
    found = losses.advantages(rewards, values, jnp.array([[True, True, False]]), 0.5, 0.5)
    assert found.tolist() == [[(0.125 - 0.5) + 0.25 * 0.75, 0.75, 0]]


@pytest.mark.parametrize(("discount", "trace"), [(1, 1), (0.9, 0.8), (0.99, 0)])
def test_returns_are_those_of_brax(discount, trace):
    from brax.training.agents.ppo.losses import compute_gae

    rewards, values = np.random.default_rng(0).normal(size=(2, 4, 7)).astype("f4")
    lengths, time = np.array([[7], [1], [4], [6]]), np.arange(7)
    ends = np.float32(time == lengths - 1).T
    returns, _ = compute_gae(0 * ends, ends, rewards.T, values.T, np.ones(4, "f4"), trace, discount)
    ours = losses.advantages(rewards, values, time < lengths, discount, trace) + values
    np.testing.assert_allclose(ours[time < lengths], returns.T[time < lengths], atol=1e-5)


def test_the_clipped_loss_by_hand():
    log_ratio, advantage = (
        jnp.log(jnp.array([1.5, 1.5, 0.5, 0.5, 1.1])),
        jnp.array([2, -2, 3, -3, 1]),
    )
    loss, slopes = jax.value_and_grad(losses.clipped_loss)(log_ratio, advantage, 0.2)
    assert float(loss) == pytest.approx(-(2.4 - 3 + 1.5 - 2.4 + 1.1))
    assert slopes.tolist() == pytest.approx([0, 3, -1.5, 0, -1.1])


def test_the_value_loss_by_hand():
    assert losses.value_loss(jnp.array([1.0, 5]), jnp.array([3.0, 4]), jnp.array([2, 1])) == 4.5


def make(model, **settings):
    train = TrainSettings(optimizer="adamw", learning_rate=0.01, pack_tokens=32, weight_decay=0)
    ten = Ten(model.transformer.vocabulary.input.embedding[...][0], 2)
    policy = Learner(model.transformer, train, 0, prefix=ten)
    value = Learner(model.transformer, train, 0, prefix=ten, head=ValueHead(32))
    return policy, Ppo(policy, value, Network(model.transformer, ten), PpoSettings(**settings))


def chances(model, tokens):
    """Of each action, with one row for the episode and the start token in the terrain's place."""
    logs = np.asarray(jax.nn.log_softmax(model.logits([[0, *tokens[1:], 0, 0, 0][:4]])))[0]
    return logs[np.arange(len(tokens) - 1), tokens[1:]]


def test_shared_tokens_carry_the_advantages_of_all_their_episodes(tiny):
    _, ppo = make(tiny, trace=1, reward_scale=1)
    episodes = [Episode((-1, 5, 6), 4.0), Episode((-1, 5, 7), 0.0), Episode((-2, 5), 2.0)]
    nodes, lesson, figures = ppo.assess(episodes)
    assert nodes.tree.tokens[0, :6].tolist() == [-2, 5, -1, 5, 6, 7]
    unit = 2 / math.sqrt(16 / 5)  # The five advantages are 4, 4, 0, 0 and 2, before whitening.
    assert lesson.gains[0, :6].tolist() == pytest.approx([0, 0, 0, unit, unit, 0], abs=1e-5)
    assert lesson.regrets[0, :6].tolist() == pytest.approx([0, 0, 0, -unit, 0, -unit], abs=1e-5)
    assert lesson.returns[0, :6].tolist() == pytest.approx([0, 2, 0, 2, 4, 0], abs=1e-5)
    assert lesson.visits[0].tolist() == [0, 1, 0, 2, 1, 1] + [0] * 26
    np.testing.assert_allclose(lesson.old[0, [3, 5]], chances(tiny, (-1, 5, 7)), atol=1e-4)
    assert figures["kl"] == pytest.approx(0, abs=1e-5)


def test_the_kl_reward_is_against_the_reference(tiny):
    policy, ppo = make(tiny, trace=1, reward_scale=10, kl_cost=0.5)
    policy.weights["vocabulary-norm-scale"] *= 0  # Every token is now as likely as any other.
    _, lesson, figures = ppo.assess([Episode((-1, 5, 6), 4.0), Episode((-2, 9), 0.0)])
    first, second = (-math.log(384) - chances(tiny, t) for t in ((-1, 5, 6), (-2, 9)))
    assert figures["kl"] == pytest.approx((first.sum() + second.sum()) / 2, rel=1e-4)
    assert figures["entropy"] == pytest.approx(math.log(384), rel=1e-5)
    expected = [(4 - 0.5 * first.sum()) / 10, (4 - 0.5 * first[1]) / 10]
    assert lesson.returns[0, 3:5].tolist() == pytest.approx(expected, abs=1e-4)


def test_it_learns_opposite_answers_for_two_conditions(tiny):
    policy, ppo = make(tiny, reward_scale=1, kl_cost=0.001)
    rewards, explained = [], []
    for step in range(25):
        rows = [Row((~(n % 2),), 64 * step + n, 1, lambda new: True) for n in range(64)]
        drawn = sample(policy.model(), rows, Sampling(), policy.network().prefix())
        episodes = [
            Episode((*row.prompt, token), (token % 2 == n % 2) + 3.0 * (n % 2))
            for n, (row, (token,)) in enumerate(zip(rows, drawn, strict=True))
        ]
        nodes, lesson, figures = ppo.assess(episodes)
        assert 0 <= ppo.learn(nodes, lesson, 0.01, step)["clip_share"] <= 1
        rewards.append(np.mean([episode.reward for episode in episodes]) - 1.5)
        explained.append(figures["explained_variance"])
    assert rewards[0] < 0.7 and rewards[-1] > 0.9
    assert explained[0] == pytest.approx(0, abs=1e-3) and explained[-1] > 0.7
