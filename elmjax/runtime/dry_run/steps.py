"""The steps that many jobs share: sampling, SFT, DPO and GRPO."""

import math
import sys
from functools import cache, partial

from jax.sharding import Mesh

from elmjax.lm import sampler_trace
from elmjax.lm.chunks import ChunkShape, chunk_bytes
from elmjax.lm.device_memory import CACHE_SHARE, size_of
from elmjax.lm.families import read_architecture
from elmjax.lm.next_token import Sampling
from elmjax.lm.shapes import architecture_of
from elmjax.lm.transformer import Transformer
from elmjax.mutate.settings import SamplingSettings
from elmjax.runtime.dry_run.memory import (
    Modules,
    Need,
    Traces,
    abstract_learner,
    abstract_model,
    lower,
    scratch_of,
    shortened,
    training_need,
)
from elmjax.train import dpo, grpo, sft
from elmjax.train.scratch import config_for
from elmjax.train.settings import DpoSettings, ScratchSettings, TrainSettings

PROMPT = 1024  # Tokens. Real prompts come only from a real run.


def model_of(source: str | ScratchSettings, dtype: str, mesh: Mesh) -> Transformer:
    """An abstract model, from a name or from the shape of a new one."""
    if isinstance(source, str):
        return abstract_model(architecture_of(source), dtype, mesh)
    source.check()
    return abstract_model(read_architecture(config_for(source, source.vocabulary)), dtype, mesh)


def sampling(
    step: str,
    model: Transformer,
    settings: SamplingSettings,
    rows: int,
    prompts: int,
    prompt: int = PROMPT,
    unreserved: int = 0,
) -> Need:
    """`rows` samples of `prompts` different prompts, each of `prompt` tokens.

    The sampler sizes its chunks to the device. So this is the least memory that suffices, such
    that any more does too: what the caches leave must hold the activations, and the `unreserved`
    bytes of weights that the sampler is not told of. The caller adds what the job reserves.
    """
    new = min(settings.max_new_tokens, model.shape.context - 1)
    prompt = min(prompt, max(model.shape.context - new, model.shape.context // 2))
    drawing = Sampling(settings.temperature, settings.top_k, settings.top_p)
    chunk_within = partial(sampler_trace.largest_chunk, model, rows, prompts, prompt, new)

    @cache
    def scratch(chunk: ChunkShape) -> int:  # The blocks run in turn, in the same memory.
        return max(map(scratch_of, sampler_trace.trace_step(shortened(model, 1), chunk, drawing)))

    def largest_unsafe(chunk: ChunkShape) -> ChunkShape:
        """A device on which the caches take more than this has room for the rest as well."""
        rest = scratch(chunk) + unreserved
        return chunk_within(math.ceil(rest * CACHE_SHARE / (1 - CACHE_SHARE)))

    chunk = chunk_within(sys.maxsize)
    while chunk_bytes(model, smaller := largest_unsafe(chunk)) < chunk_bytes(model, chunk):
        chunk = smaller
    lower(*sampler_trace.trace_step(model, chunk, drawing))
    work = chunk_bytes(model, chunk) + scratch(chunk)
    return Need(step, size_of(model) + unreserved, work=work)


def sft_step(
    step: str, model: Transformer, settings: TrainSettings, longest: int = 0, beside: Modules = dict
) -> Need:
    def trace_step(model: Transformer, settings: TrainSettings) -> Traces:
        learner = abstract_learner(model, settings, beside)
        return [learner], [sft.trace_step(learner, longest)]

    return training_need(step, model, settings, trace_step)


def dpo_step(step: str, model: Transformer, settings: TrainSettings, loss: DpoSettings) -> Need:
    def trace_step(model: Transformer, settings: TrainSettings) -> Traces:
        learner = abstract_learner(model, settings)
        return [learner], [dpo.trace_step(learner, loss)]

    return training_need(step, model, settings, trace_step)


def grpo_step(step: str, model: Transformer, settings: TrainSettings) -> Need:
    def trace_step(model: Transformer, settings: TrainSettings) -> Traces:
        learner = abstract_learner(model, settings)
        return [learner], [grpo.trace_step(learner)]

    return training_need(step, model, settings, trace_step)
