"""The accelerators' way of decoding, run on the CPU against the CPU's own."""

import json
import shutil
from collections import Counter
from dataclasses import replace
from random import Random

import jax
import numpy as np
import pytest
from flax import nnx
from helpers import DATA

import elmjax
from elmjax.lm import decode_loop, device_memory, lora, native, platform, sampler, sampler_trace
from elmjax.lm.chunks import chunk_bytes, chunk_shape
from elmjax.lm.next_token import Sampling
from elmjax.lm.sampler import Row, sample
from elmjax.lm.transformer import Block
from elmjax.mutate.language_model import Prompt
from elmjax.mutate.local import LocalModel
from elmjax.mutate.settings import SamplingSettings


def load_apart(name, folder):
    """With an epsilon of its own, so that no other test meets code traced for an accelerator."""
    config = shutil.copytree(DATA / name, folder / name) / "config.json"
    epsilon = {"rms_norm_eps": 1.5e-6, "layer_norm_epsilon": 1.5e-6}
    config.write_text(json.dumps(json.loads(config.read_text()) | epsilon))
    return elmjax.load_model(config.parent)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return load_apart("tiny", tmp_path_factory.mktemp("apart"))


@pytest.fixture(autouse=True)
def accelerator(monkeypatch):
    monkeypatch.setattr(native, "_is_available", lambda: False)
    monkeypatch.setattr(platform, "override", "cuda")


@pytest.fixture
def calls(monkeypatch):
    """For each compiled call of decoding: the shape of the rows' cache, and the steps it took."""
    found, compiled = [], decode_loop.decode_tokens

    def noting(model, inputs, slot, steps, cache, *rest):
        sampled, written = compiled(model, inputs, slot, steps, cache, *rest)
        assert cache[0].keys.is_deleted()  # It was donated.
        found.append((written[0].keys.shape[::2], int(np.sum(np.asarray(sampled)[:, 0] >= 0))))
        return sampled, written

    monkeypatch.setattr(decode_loop, "decode_tokens", noting)
    return found


def token_by_token(work, *arguments, **keywords):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(platform, "override", None)
        patch.setattr(decode_loop, "decode", None)
        return work(*arguments, **keywords)


def never(new):
    return False


def siblings(count, length=64, is_done=never, **keywords):
    return [Row((5, 6, 7), seed, length, is_done, **keywords) for seed in range(count)]


def test_rows_that_branch_and_stop_get_the_same_tokens_as_their_cache_changes(
    model, calls, monkeypatch
):
    monkeypatch.setattr(decode_loop, "FIRST_SLOTS", 16)
    rng, sampling = np.random.default_rng(0), Sampling(0.9)
    a, b = (tuple(rng.integers(1, 384, size).tolist()) for size in (60, 50))
    prompts = [a, a[:20], a[:40] + b[:5], b, b, b[:1], a, b[:30], a, b, a, b]
    lengths = [64, 1, 0, 33, 17, 2, 64, 64, 9, 40, 64, 12]
    ends = tuple(range(0, 384, 48))

    def is_done(new):
        return new[-1] in ends or (len(new) > 1 and (new[-2] + new[-1]) % 41 == 0)

    rows = [
        Row(prompt, seed, length, is_done if seed else never, end_tokens=ends if seed else ())
        for seed, (prompt, length) in enumerate(zip(prompts, lengths, strict=True))
    ]
    outputs = sample(model.transformer, rows, sampling)
    assert outputs == token_by_token(sample, model.transformer, rows, sampling)
    early = [new for new, length in zip(outputs, lengths, strict=True) if len(new) < length]
    assert {new[-1] in ends for new in early} == {True, False}
    assert list(Counter(shape for shape, _ in calls)) == [(16, 16), (8, 16), (8, 64)]


def test_many_tokens_take_one_dispatch_and_one_transfer(model, calls, monkeypatch, caplog):
    sample(model.transformer, siblings(4), Sampling())
    calls.clear()
    counts = Counter()

    def count(owner, name):
        function = getattr(owner, name)

        def counting(*arguments):
            counts[name] += 1
            return function(*arguments)

        monkeypatch.setattr(owner, name, counting)

    for owner in [(Block, "__call__"), (sampler, "sample_next_token"), (jax, "device_get")]:
        count(*owner)
    with jax.log_compiles():
        outputs = sample(model.transformer, siblings(5, 60), Sampling(0.7))
    assert "ompil" not in caplog.text and list(map(len, outputs)) == [60] * 5
    assert [steps for _, steps in calls] == [8, 8, 16, 27]
    # The blocks are dispatched singly for the prompt alone, and so is the draw of the first token.
    assert counts == {"__call__": 2, "sample_next_token": 1, "device_get": 4}


def test_the_device_stops_when_every_row_has_met_an_end_token(model, calls):
    prompts = ["def f(x):"] * 2
    rows = [Row(model.encode(prompt), 0, 64, never) for prompt in prompts]
    free, _ = sample(model.transformer, rows, Sampling())
    ended = [replace(row, is_done=lambda new: new[-1] == free[4]) for row in rows]
    calls.clear()
    assert sample(model.transformer, ended, Sampling()) == [free[:5]] * 2
    told = [replace(row, end_tokens=(free[4],)) for row in ended]
    assert sample(model.transformer, told, Sampling()) == [free[:5]] * 2
    assert [steps for _, steps in calls] == [8, 4]


def test_texts_end_at_stop_strings_and_end_tokens_as_on_the_cpu(model, calls, monkeypatch):
    prompts = ["def make_walker():"] * 4
    whole = model.generate(prompts, 64, seed=1)
    stop = next(whole[0][i : i + 2] for i in range(12, 99) if whole[0][i : i + 2].isascii())
    stopped = model.generate(prompts, 64, seed=1, stop=stop)
    assert stopped == [text.partition(stop)[0] for text in whole] != whole
    assert stopped == token_by_token(model.generate, prompts, 64, seed=1, stop=stop)

    ((_, new, _),) = model.sample(prompts[:1], 64, Sampling(), Random(1))
    monkeypatch.setattr(model, "end_tokens", (new[3],))
    calls.clear()
    assert model.sample(prompts[:1], 64, Sampling(), Random(1))[0][1] == new[:4]
    assert [steps for _, steps in calls] == [3]


def test_tokens_that_lacked_their_mask_are_drawn_again(model, calls):
    asked = []

    def allowed(new):
        asked.append(len(new))
        return np.arange(100, 110) if len(new) in (0, 4, 6) else None

    rows = [*siblings(2), Row((5, 6, 7), 2, 8, never, allowed)]
    outputs = sample(model.transformer, rows, Sampling())
    assert asked == list(range(8)) and all(100 <= outputs[2][i] < 110 for i in (0, 4, 6))
    assert outputs == token_by_token(sample, model.transformer, rows, Sampling())
    # Three tokens of the first call are kept. It is one a call until that row has ended.
    assert [steps for _, steps in calls] == [8, 1, 1, 1, 1, 8, 15, 30, 3]


def test_a_grammar_takes_one_call_for_each_token(model, calls):
    prompts = [Prompt("x = ", grammar='start: /[a-z]{30}/ "!"')] * 3
    arguments = prompts, [0, 1, 2], SamplingSettings(1.0, top_k=0, top_p=1.0, max_new_tokens=64)
    replies = LocalModel(model).complete(*arguments)
    assert replies == token_by_token(LocalModel(model).complete, *arguments)
    assert all(reply.finished and len(reply.text) == 31 for reply in replies)
    longest = max(reply.usage.completion for reply in replies)
    assert [steps for _, steps in calls] == [1] * (longest - 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "sampling"),
    [("gemma3", Sampling(0.8, 20, 0.9)), ("gpt2", Sampling(0)), ("mistral", Sampling(top_p=0.8))],
)
def test_windows_learned_positions_adapters_and_prefixes(name, sampling, calls, tmp_path):
    rng, base = np.random.default_rng(0), load_apart(name, tmp_path).transformer
    adapted = lora.with_adapters(base, 2, 4.0, 0)
    for _, parameter in nnx.to_flat_state(nnx.state(adapted, nnx.LoRAParam)):
        parameter[...] += rng.normal(0, 0.1, parameter.shape)
    vectors = rng.normal(size=(2, base.shape.width)).astype(np.float32)
    # The second row ends at the model's last position, while the others go on.
    prompts = [(-1, 5, 6), tuple(rng.integers(1, 384, min(base.shape.context, 256) - 3).tolist())]
    rows = [Row(p, 0, n, never) for p, n in zip([*prompts, (-2, 5)], (40, 3, 30), strict=True)]
    outputs = sample(adapted, rows, sampling, vectors)
    assert calls and outputs == token_by_token(sample, adapted, rows, sampling, vectors)
    assert outputs != token_by_token(sample, base, rows, sampling, vectors)


def test_it_lowers_for_tpu_and_cuda_as_one_loop_that_needs_no_host(model):
    chunk = chunk_shape(model.transformer, 8, 64, 2, 100)
    _, traced = sampler_trace.trace_step(model.transformer, chunk, Sampling())
    for name in ("tpu", "cuda"):
        text = traced.lower(lowering_platforms=(name,)).as_text()
        assert text.count("stablehlo.while") == 1 and "callback" not in text
        assert text.count("tf.aliasing_output") + text.count("jax.buffer_donor") == 2 * 2


def test_the_sampler_takes_the_chunks_that_the_dry_run_traces(model, calls, monkeypatch):
    transformer, rows = model.transformer, siblings(20)
    budget = chunk_bytes(transformer, chunk_shape(transformer, 16, 64, 1, 3)) - 1
    whole = token_by_token(sample, transformer, rows[:8], Sampling())
    monkeypatch.setattr(device_memory, "LIMIT_STEP", 1)
    limit = device_memory.size_of(transformer) + 2 * budget
    monkeypatch.setattr(device_memory, "_bytes_limit", lambda device: limit)
    assert sample(transformer, rows, Sampling())[:8] == whole
    traced = sampler_trace.largest_chunk(transformer, 20, 1, 3, 64, budget)
    assert {shape for shape, _ in calls} == {(traced.rows, traced.own_slots)} == {(8, 64)}
    assert len(calls) == 3 * 4
