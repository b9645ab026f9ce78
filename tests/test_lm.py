import json
import shutil
from collections import Counter

import jax
import numpy as np
import pytest
from helpers import DATA, SQUARE, TINY

import elmjax
from elmjax.lm import sampler
from elmjax.lm.draw import Sampling, draw
from elmjax.lm.sampler import Row, sample

GREEDY = Sampling(temperature=0)


@pytest.mark.parametrize("name", ["tiny", "tiny-sharded"])
def test_logits_match_transformers(name):
    reference, model = np.load(DATA / f"{name}.npz"), elmjax.load_model(DATA / name)
    tokens, expected = reference["tokens"], reference["logits"]
    np.testing.assert_allclose(model.logits(tokens)[:, ::3], expected, atol=1e-3)
    # Few tokens take another route through the projections.
    np.testing.assert_allclose(jax.jit(model.logits)(tokens[:1])[:, ::3], expected[:1], atol=1e-3)


@pytest.mark.hub
def test_smollm2_matches_transformers():
    reference, model = (
        np.load(DATA / "smollm2.npz"),
        elmjax.load_model("HuggingFaceTB/SmolLM2-135M"),
    )
    logits = model.logits(reference["tokens"])[..., ::50]
    np.testing.assert_allclose(logits, reference["logits"], atol=1e-3)
    assert model.generate([str(reference["prompt"])], 16, 0) == [str(reference["greedy"])]


def assert_greedy(model, row, new):
    """Each new token is the likeliest under a plain forward pass with no cache."""
    tokens = [*row.prompt[: row.cut], *new]
    logits = model.logits([tokens + [0] * (160 - len(tokens))])[0]
    assert np.argmax(logits, axis=-1)[row.cut - 1 : len(tokens) - 1].tolist() == new


def test_cached_decoding_with_cuts_and_rows_that_end_early(tiny, monkeypatch):
    monkeypatch.setattr(sampler, "PREFILL_TOKENS", 64)
    rng = np.random.default_rng(0)
    prompts = [tuple(rng.integers(1, 384, size).tolist()) for size in (140, 30, 9, 1)]
    cuts = [(0, 140), (1, 30), (0, 1), (2, 9), (0, 70), (1, 4), (3, 1), (2, 2), (1, 17), (2, 5)]
    lengths = [2, 12, 1, 3, 4, 7, 5, 18, 0, 9]
    rows = [
        Row(prompts[which], cut, 0, length, lambda new: False)
        for (which, cut), length in zip(cuts, lengths, strict=True)
    ]
    outputs = sample(tiny.transformer, rows, GREEDY)
    assert list(map(len, outputs)) == lengths
    for row, new in zip(rows, outputs, strict=True):
        assert_greedy(tiny, row, new)


def test_a_rows_sample_depends_on_its_seed_alone(tiny):
    rows = [Row((5, 6, 7), 3, seed, 8, lambda new: False) for seed in range(4)]
    together = sample(tiny.transformer, rows, Sampling())
    assert len(set(map(tuple, together))) == 4
    assert sample(tiny.transformer, rows[2:3], Sampling()) == together[2:3]


@pytest.mark.parametrize(
    ("sampling", "weights"),
    [
        (Sampling(), [0.1, 0.4, 0.2, 0.3]),
        (Sampling(temperature=0.5), [1, 16, 4, 9]),
        (Sampling(temperature=0), [0, 1, 0, 0]),
        (Sampling(top_k=2), [0, 4, 0, 3]),
        (Sampling(top_k=99), [1, 4, 2, 3]),
        (Sampling(top_p=0.75), [0, 4, 2, 3]),
        (Sampling(top_p=0.01), [0, 1, 0, 0]),
        (Sampling(top_k=3, top_p=0.75), [0, 4, 0, 3]),
    ],
)
def test_draws_follow_the_hand_worked_distribution(sampling, weights):
    uniform = (np.arange(1000, dtype=np.float32) + 0.5) / 1000
    logits = np.tile(np.log([0.1, 0.4, 0.2, 0.3], dtype=np.float32), (1000, 1))
    counts = Counter(np.asarray(draw(logits, uniform, sampling)).tolist())
    shares = [counts[token] / 1000 for token in range(4)]
    assert shares == pytest.approx(np.divide(weights, sum(weights)), abs=0.002)


def test_generate_is_seeded_and_stops(tiny):
    prompts = ["def make_walker():"] * 4
    texts = tiny.generate(prompts, max_new_tokens=16, seed=1)
    assert texts == tiny.generate(prompts, max_new_tokens=16, seed=1)
    assert texts != tiny.generate(prompts, max_new_tokens=16, seed=2)
    assert len(set(texts)) == 4
    stop = next(texts[0][i : i + 2] for i in range(4, 99) if texts[0][i : i + 2].isascii())
    stopped = tiny.generate(prompts, max_new_tokens=16, seed=1, stop=[stop])
    assert stopped == [text.partition(stop)[0] for text in texts] != texts
    assert tiny.generate([]) == [] and tiny.generate(["x"], max_new_tokens=0) == [""]


def test_a_cut_inside_a_token_is_healed(tiny):
    offset = SQUARE.index("joint") + 2
    tokens, count, lead = tiny.codec.cut(SQUARE, offset)
    assert lead and tiny.codec.continuation([], tokens[:count]) + lead == SQUARE[:offset]
    assert tiny.codec.first_tokens(lead)[tokens[count]]
    assert not tiny.codec.first_tokens(lead, unlike=SQUARE[offset:])[tokens[count]]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m: m.generate("one prompt"), "list"),
        (lambda m: m.generate([""]), "empty"),
        (lambda m: m.generate([SQUARE * 5]), "context of 1024"),
        (lambda m: m.generate(["x"], temperature=-1), "temperature"),
        (lambda m: m.generate(["x"], top_p=0), "top_p"),
        (lambda m: m.logits([1, 2]), "batch, time"),
        (lambda m: m.logits([[384]]), "between 0 and 383"),
    ],
)
def test_bad_calls(tiny, call, cause):
    with pytest.raises(elmjax.UsageError, match=cause):
        call(tiny)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "mamba"}, "'mamba' is not supported"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "'yarn' is not supported"),
        ({"num_hidden_layers": 3}, "lacks the tensor model.layers.2"),
        ({"intermediate_size": 64}, "unlike config.json"),
    ],
)
def test_a_checkpoint_that_would_be_misread_is_refused(tmp_path, change, cause):
    config = shutil.copytree(TINY, tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(elmjax.UsageError, match=cause):
        elmjax.load_model(config.parent)


def test_the_checksum_covers_the_config(tiny, tmp_path):
    config = shutil.copytree(TINY, tmp_path / "model") / "config.json"
    assert elmjax.load_model(config.parent).checksum == tiny.checksum
    config.write_text(json.dumps(json.loads(config.read_text()) | {"max_position_embeddings": 64}))
    assert elmjax.load_model(config.parent).checksum != tiny.checksum


def test_truncated_weights_are_refused(tmp_path):
    weights = shutil.copytree(TINY, tmp_path / "model") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000])
    with pytest.raises(elmjax.UsageError, match="cannot read"):
        elmjax.load_model(weights.parent)
