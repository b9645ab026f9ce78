"""Completes prompts with a model in this process."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from elmjax.core import TokenUsage
from elmjax.lm.model import Model
from elmjax.lm.next_token import Sampling
from elmjax.lm.sampler import Row, sample
from elmjax.mutate.language_model import Completion, Prompt, never
from elmjax.mutate.settings import SamplingSettings

TINY_WIDTH = 128


def _is_free_text(prompt: Prompt) -> bool:
    """Whether its reply needs nothing of the host until the end token."""
    limits = prompt.grammar or prompt.allowed_next or prompt.banned_prefix or prompt.suffix
    return isinstance(prompt.content, str) and prompt.is_complete is never and not limits


class LocalModel:
    repairs = 0

    def __init__(self, model: Model) -> None:
        self._model = model
        self.chats, self.writes_diffs = model.tokenizer.has_chat_template, model.writes_diffs
        self.notes = model.notes

    def complete(
        self, prompts: Sequence[Prompt], seeds: Sequence[int], settings: SamplingSettings
    ) -> list[Completion]:
        """Usage counts each prompt's tokens in full, although siblings share one pass over them."""
        pairs = zip(prompts, seeds, strict=True)
        rows = [self._row(prompt, seed, settings.max_new_tokens) for prompt, seed in pairs]
        sampling = Sampling(settings.temperature, settings.top_k, settings.top_p)
        fitting = [row for row, _ in rows if row.max_new_tokens > 0]
        model, completions = self._model.transformer, []
        in_a_loop = model.shape.width <= TINY_WIDTH and all(map(_is_free_text, prompts))
        outputs = iter(sample(model, fitting, sampling, in_a_loop=in_a_loop))
        for row, overlap in rows:
            if row.max_new_tokens > 0:
                text = self._decode(row.prompt, overlap, new := next(outputs))
                completions.append(
                    Completion(text, row.is_done(new), TokenUsage(len(row.prompt), len(new)))
                )
            else:
                tokens, context = len(row.prompt), self._model.transformer.shape.context
                error = f"a prompt of {tokens} tokens fills the model's context of {context}"
                completions.append(Completion(too_long=error))
        return [completion._replace(model=self._model.name) for completion in completions]

    def name_for(self, seed: int) -> str:
        return self._model.name

    def _row(self, prompt: Prompt, seed: int, max_new_tokens: int) -> tuple[Row, str]:
        """Returns the row to sample, and the overlap between the prompt and the reply.

        If the prompt ends inside a token, that token is left for the model to write. The overlap is
        the prompt's part of it, and is removed from the decoded reply.
        """
        model, tokenizer, overlap, first_tokens = self._model, self._model.tokenizer, "", None
        if isinstance(text := prompt.content, str) and (prompt.suffix or prompt.banned_prefix):
            tokens, count, overlap = tokenizer.cut(text + prompt.suffix, len(text))
            prompt_tokens = tokens[:count]
            first_tokens = tokenizer.first_tokens(overlap, prompt.banned_prefix)
        else:
            prompt_tokens = model.encode(text)
        decode = lru_cache(1)(lambda *new: self._decode(prompt_tokens, overlap, list(new)))

        guide = model.grammars.guide(prompt.grammar) if prompt.grammar else None

        def is_done(new: list[int]) -> bool:
            if prompt.is_complete is never:  # Then the reply need not be decoded after each token.
                return new[-1] in model.end_tokens
            return new[-1] in model.end_tokens or prompt.is_complete(decode(*new))

        def allowed(new: list[int]) -> np.ndarray | None:
            if guide:
                return guide.allowed(new)
            if not new and first_tokens is not None:
                return first_tokens
            texts = prompt.allowed_next and prompt.allowed_next(decode(*new))
            return tokenizer.tokens_towards(texts) if texts else None

        budget = min(model.transformer.shape.context - len(prompt_tokens), max_new_tokens)
        return Row(prompt_tokens, seed, budget, is_done, allowed, model.end_tokens), overlap

    def _decode(self, prompt_tokens: Sequence[int], overlap: str, new: list[int]) -> str:
        reply = new[:-1] if new and new[-1] in self._model.end_tokens else new
        text = self._model.tokenizer.continuation(prompt_tokens, reply).removeprefix(overlap)
        return text.replace("\r\n", "\n").replace("\r", "\n")
