"""Answers questions with a model in this process."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from elmjax.core import TokenUsage
from elmjax.lm.model import Model
from elmjax.lm.next_token import Sampling
from elmjax.lm.sampler import Row, sample
from elmjax.mutate.language_model import Completion, Prompt
from elmjax.mutate.settings import SamplingSettings


class LocalModel:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.chats, self.writes_diffs = model.tokenizer.has_chat_template, model.writes_diffs
        self.notes = model.notes

    def complete(
        self, questions: Sequence[Prompt], seeds: Sequence[int], settings: SamplingSettings
    ) -> list[Completion]:
        """Every prompt's tokens are counted, though siblings share one pass over them."""
        pairs = zip(questions, seeds, strict=True)
        asked = [self._row(question, seed, settings.max_new_tokens) for question, seed in pairs]
        sampling = Sampling(settings.temperature, settings.top_k, settings.top_p)
        fitting = [row for row, _ in asked if row.max_new_tokens > 0]
        outputs, answers = iter(sample(self._model.transformer, fitting, sampling)), []
        for row, lead in asked:
            if row.max_new_tokens > 0:
                text = self._text(row.prompt, lead, new := next(outputs))
                answers.append(
                    Completion(text, row.is_done(new), TokenUsage(len(row.prompt), len(new)))
                )
            else:
                tokens, context = len(row.prompt), self._model.transformer.shape.context
                problem = f"a prompt of {tokens} tokens fills the model's context of {context}"
                answers.append(Completion(too_long=problem))
        return answers

    def _row(self, question: Prompt, seed: int, longest: int) -> tuple[Row, str]:
        """The row to sample, and its `lead`: what a token across the prompt's end has before it."""
        model, tokenizer, lead, first_tokens = self._model, self._model.tokenizer, "", None
        if isinstance(text := question.content, str) and (question.follows or question.unlike):
            tokens, count, lead = tokenizer.cut(text + question.follows, len(text))
            prompt, first_tokens = tokens[:count], tokenizer.first_tokens(lead, question.unlike)
        else:
            prompt = model.encode(text)
        text_of = lru_cache(1)(lambda *new: self._text(prompt, lead, list(new)))

        guide = model.grammars.guide(question.grammar) if question.grammar else None

        def is_done(new: list[int]) -> bool:
            return new[-1] in model.end_tokens or question.is_complete(text_of(*new))

        def allowed(new: list[int]) -> np.ndarray | None:
            if guide:
                return guide.allowed(new)
            if not new and first_tokens is not None:
                return first_tokens
            endings = question.endings and question.endings(text_of(*new))
            return tokenizer.tokens_towards(endings) if endings else None

        room = min(model.transformer.shape.context - len(prompt), longest)
        return Row(prompt, seed, room, is_done, allowed), lead

    def _text(self, prompt: Sequence[int], lead: str, new: list[int]) -> str:
        said = new[:-1] if new and new[-1] in self._model.end_tokens else new
        text = self._model.tokenizer.continuation(prompt, said).removeprefix(lead)
        return text.replace("\r\n", "\n").replace("\r", "\n")
