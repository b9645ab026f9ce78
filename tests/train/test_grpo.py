"""GRPO against a hand-worked loss, and that it learns."""

import jax
import numpy as np
import pytest

from elmjax import UsageError, train

GROUPS = [("x =", [" 1", " 1 + 2", " y"], [3.0, 0.0, 0.0]), ("y =", [" 1", " 7"], [5.0, 7.0])]


def log_probs(model, prompt, completion):
    start = model.encode(prompt)
    tokens = start + model.tokenizer.encode_completion(completion) + model.end_tokens[:1]
    logits = jax.nn.log_softmax(model.logits([tokens])[0])
    return np.array([logits[at - 1, tokens[at]] for at in range(len(start), len(tokens))])


def test_the_loss_is_that_of_each_completion_alone_and_the_best_become_likelier(tiny):
    settings = {"optimizer": "adamw", "learning_rate": 3e-3, "epochs": 3, "warmup": 0}
    trainer = train.GrpoTrainer(tiny, GROUPS, kl_cost=0.5, clip_range=0.1, **settings)
    steps = trainer.run()
    next(steps), (after_one := trainer.model)
    advantages, losses = np.array([2, -1, -1, -1, 1]) / np.sqrt(8 / 5), []
    pairs = [(prompt, text) for prompt, texts, _ in GROUPS for text in texts]
    for pair, advantage in zip(pairs, advantages, strict=True):
        ratio = np.exp(log_probs(after_one, *pair) - log_probs(tiny, *pair))
        gain = np.minimum(ratio * advantage, ratio.clip(0.9, 1.1) * advantage)
        losses += list(0.5 * (1 / ratio + np.log(ratio) - 1) - gain)
    assert next(steps)["loss"] == pytest.approx(np.mean(losses), abs=1e-4)
    changes = [(log_probs(after_one, *p) - log_probs(tiny, *p)).sum() for p in pairs]
    assert changes[0] > 0 > changes[2] and changes[4] > 0 > changes[3]


@pytest.mark.parametrize(
    ("group", "cause"),
    [
        (("x =", " 1", [1.0]), "two completions or more"),
        (("x =", [" 1", " 2"], [1.0]), "a finite reward for each of its 2"),
        (("x =", [" 1", " 2"], [1.0, float("nan")]), "a finite reward"),
        (("x =", [" 1", " 2"], [1.0, None]), "a finite reward"),
    ],
)
def test_a_malformed_group_is_refused(tiny, group, cause):
    with pytest.raises(UsageError, match=cause):
        train.GrpoTrainer(tiny, [group])
