"""How fast are the sampler and the model operators, beside transformers with the same model?

    pip install torch && python -m experiments.mutation_speed --part walkers

`sampler` times equal work. `walkers` counts new, distinct, runnable walkers a second: elmjax's
default run against a whole-function rewrite through `generate`. `profile` shows where a run's
time goes. The two libraries take turns, since a shared machine's speed drifts; finished
turns are kept, so delete runs/experiments/lm-* and rewrites-* together. It needs an idle machine,
and `walkers` a quarter of an hour.
"""

import cProfile
import pstats
import tempfile
import time
from contextlib import closing
from functools import partial
from typing import Literal

import jax
import numpy as np
import torch
import tyro
from scipy.stats import chi2
from transformers import AutoModelForCausalLM, AutoTokenizer

import elmjax
from elmjax.core import Artifact
from elmjax.lm import sampler
from elmjax.lm.next_token import Sampling
from elmjax.lm.transformer import Transformer, Vocabulary
from elmjax.runs import tasks
from elmjax.runs.settings import DEFAULT_MODEL, read_settings
from elmjax.tasks.sodarace.settings import SEEDS
from experiments import stage1
from experiments.common import RUNS, remembered, save, spread

SQUARE = SEEDS["square"].read_text()
HELPERS, HEAD, _ = SQUARE.partition("def make_walker():")
REWRITES, REWRITE_TOKENS = 32, 224  # Square's own function has 170 tokens.


def timed(call, *arguments, **keywords):
    started = time.perf_counter()
    return call(*arguments, **keywords), time.perf_counter() - started


def equal_work(theirs, rounds):
    """One prompt of 256 tokens; 64 samples of exactly 32 tokens, from the whole distribution."""
    model, compiled = elmjax.load_model(DEFAULT_MODEL), []
    text = "".join(path.read_text() for path in SEEDS.values())

    def ours(prompt, seed):
        rows = [sampler.Row(prompt, 64 * seed + n, 32, lambda new: False) for n in range(64)]
        return sampler.sample(model.transformer, rows, Sampling())

    def generate(prompt, count):
        options = {"do_sample": True, "top_k": 0, "min_new_tokens": 32, "max_new_tokens": 32}
        return theirs.generate(torch.tensor([prompt]), num_return_sequences=count, **options)

    prompts = [model.tokenizer.encode(text)[n : n + 256] for n in range(rounds + 1)]
    ours(prompts[0], 0), generate(prompts[0], 1)
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiled.append(event) if "compile" in event else None
    )
    seconds = [
        (timed(ours, prompt, seed)[1], timed(generate, prompt, 64)[1])
        for seed, prompt in enumerate(prompts[1:], 1)
    ]
    return {
        "elmjax_seconds": [a for a, _ in seconds],
        "transformers_seconds": [b for _, b in seconds],
        "times_faster": spread(b / a for a, b in seconds),
        "compilations_once_warm": len(compiled),
    }


def rewrites(theirs, tokenizer, seed):
    """The prompt and sampling of the `rewrite` operator. The batch stops when every row has."""
    torch.manual_seed(seed)
    prompt = f"# An old version of walker.py\n{SQUARE}\n\n"
    prompt += f"# A new version. Changed make_walker function.\n{HEAD}"
    inputs = tokenizer(prompt, return_tensors="pt")
    outputs = theirs.generate(
        **inputs,
        **{
            "do_sample": True,
            "top_k": 40,
            "num_return_sequences": REWRITES,
            "tokenizer": tokenizer,
        },
        **{
            "max_new_tokens": REWRITE_TOKENS,
            "stop_strings": ["get_walker()", "\n\n\n", "\n#", "\ndef"],
        },
    )
    bodies = tokenizer.batch_decode(
        outputs[:, inputs.input_ids.shape[1] :], skip_special_tokens=True
    )
    return [HELPERS + HEAD + body.partition("\ndef")[0] + "\n" for body in bodies]


def new_walkers(programs):
    """Distinct legal bodies other than the seed's. Both sides are counted by this function."""
    with closing(tasks.make_task(read_settings())) as task:
        seed, *built = task.build([SQUARE, *programs])
    return len({made.key for made in built if isinstance(made, Artifact)} - {seed.key})


def walkers(theirs, rounds):
    """Our time is the whole command, start-up and report included; theirs is `generate` alone."""
    tokenizer, rows = AutoTokenizer.from_pretrained(DEFAULT_MODEL), []

    def baseline(seed):
        rewritten, seconds = timed(rewrites, theirs, tokenizer, seed)
        return {"tries": REWRITES, "new": new_walkers(rewritten), "seconds": seconds}

    for seed in range(rounds):
        run = stage1.measure("lm", seed)
        new = new_walkers([child.program for child in elmjax.open_run(RUNS / f"lm-{seed}")])
        ours = {"tries": run["evaluations"], "new": new, "seconds": run["wall_seconds"]}
        other = remembered(f"rewrites-{seed}", partial(baseline, seed))
        rows.append({"seed": seed, "elmjax": ours, "transformers": other})
    new, seconds = (
        np.array([[row[side][key] for side in ("elmjax", "transformers")] for row in rows]).sum(0)
        for key in ("new", "seconds")
    )
    # The baseline finds so few that its count is the doubt: this is its exact Poisson interval.
    counts = [new[1], *chi2.ppf([0.975, 0.025], [2 * new[1] + 2, 2 * new[1]]) / 2]
    times = new[0] / seconds[0] * seconds[1] / np.array(counts)
    return {"rounds": rows, "per_second": new / seconds, "times": times[0], "interval": times[1:]}


def profile():
    """Seconds by part, in 1,536 evaluations. Calls wait for their results, to pay for them."""
    for owner, name in ((Transformer, "__call__"), (Vocabulary, "logits")):
        setattr(owner, name, _waiting(getattr(owner, name), f"wait_for_{owner.__name__}"))
    with tempfile.TemporaryDirectory() as folder, cProfile.Profile() as profiler:
        run, seconds = timed(elmjax.evolve, evaluations=1536, out=folder)
        phases = run.summary["seconds"]
    spent = {
        name: row.cumtime
        for name, row in pstats.Stats(profiler).get_stats_profile().func_profiles.items()
    }
    return {
        "prefill": spent["prefill"],
        "vocabulary": spent["wait_for_Vocabulary"],
        "decoding_blocks_and_draws": spent["_decode"] - spent["wait_for_Vocabulary"],
        "plans_prompts_and_edits": phases.pop("mutate") - spent["prefill"] - spent["_decode"],
        **phases,
        "total": seconds,
    }


def _waiting(method, name):
    def wait(*arguments, **keywords):
        return jax.block_until_ready(method(*arguments, **keywords))

    wait.__code__ = wait.__code__.replace(co_name=name)
    return wait


def main(part: Literal["sampler", "walkers", "profile"], rounds: int = 3):
    if part == "profile":
        return save("mutation_profile", {"seconds": profile()})
    theirs = AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype=torch.float32)
    measure = equal_work if part == "sampler" else walkers
    return save(f"mutation_{part}", {"model": DEFAULT_MODEL, **measure(theirs, rounds)})


if __name__ == "__main__":
    tyro.cli(main)
