"""Completes prompts on model servers, with several requests in flight."""

import hashlib
import json
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from multiprocessing.pool import ThreadPool
from random import Random
from typing import Any

from elmjax.core import UsageError
from elmjax.lm.calls import ReplyLog, SavedReply
from elmjax.lm.server import CompletionRequest, ContextLengthExceeded, PromptRefused, Server
from elmjax.mutate.language_model import Completion, Prompt
from elmjax.mutate.settings import RemoteSettings, SamplingSettings

Group = list[int]  # The indices of prompts that have the same content.


class RemoteModel:
    """An ensemble of servers as a `LanguageModel`, which several threads may ask at once.

    Each prompt goes to the model that it names, or to one that is drawn by weight. Equal prompts
    share a request, which asks for at most `siblings` completions. A reply goes into the log as
    soon as it arrives, and one that is there is not asked for again.
    """

    writes_diffs = True  # A server cannot be guided token by token, so it writes them freely.

    def __init__(
        self,
        ensemble: Mapping[str, tuple[float, Server]],
        settings: RemoteSettings,
        siblings: int,
        log: ReplyLog | None,
    ) -> None:
        self._siblings, self._log, self.notes = siblings, log, dict[str, Any]()
        self._weights = [weight for weight, _ in ensemble.values()]
        self._servers = {name: server for name, (_, server) in ensemble.items()}
        self.chats, self.repairs = next(iter(self._servers.values())).chats, settings.repairs
        # Daemon threads, so Ctrl-C does not wait for replies.
        self._pool = ThreadPool(settings.concurrency)
        self._asking, self._has_answered, self._changed = 0, False, threading.Condition()

    def complete(
        self, prompts: Sequence[Prompt], seeds: Sequence[int], settings: SamplingSettings
    ) -> list[Completion]:
        completions, keys = dict[int, Completion](), []
        groups: dict[tuple[str, str], Group] = defaultdict(list)
        for index, (prompt, seed) in enumerate(zip(prompts, seeds, strict=True)):
            model, content = self._model_for(prompt, seed), json.dumps(prompt.content)
            keys.append(
                hashlib.blake2b(f"{model} {seed} {content}".encode(), digest_size=16).digest()
            )
            if saved := self._log and self._log.find(keys[-1]):
                completions[index] = self._completion(prompt, saved)
            else:
                groups[model, content].append(index)

        def send(model: str, group: Group) -> list[Completion]:
            prompt = prompts[group[0]]
            options = settings.max_new_tokens, settings.temperature, settings.top_p, prompt.stop
            request = CompletionRequest(prompt.content, len(group), seeds[group[0]], *options)
            try:
                replies = [SavedReply(model, *r) for r in self._servers[model].complete(request)]
            except ContextLengthExceeded as error:
                return [Completion(too_long=str(error), model=model)] * len(group)
            except PromptRefused as error:
                return [Completion(refused=str(error), model=model)] * len(group)
            if self._log:
                self._log.save({keys[i]: reply for i, reply in zip(group, replies, strict=False)})
            self._has_answered = True
            return [self._completion(prompt, reply) for reply in replies]

        pending = [(model, group) for (model, _), group in groups.items()]
        self._count(+1)
        try:
            while pending:  # A server may give fewer replies than it was asked for.
                jobs = []
                for model, group in pending:
                    size = min(self._servers[model].max_choices, self._siblings)
                    jobs += [(model, group[at : at + size]) for at in range(0, len(group), size)]
                pending = []
                results = self._pool.imap_unordered(lambda job: (job, send(*job)), jobs)
                for (model, group), received in results:
                    completions |= zip(group, received, strict=False)
                    if rest := group[len(received) :]:
                        pending.append((model, rest))
        finally:
            self._count(-1)
        if any(completion.refused for completion in completions.values()):
            self._check_refusals()
        return [completions[index] for index in range(len(prompts))]

    def close(self) -> None:
        for server in self._servers.values():
            server.close()
        self._pool.close()

    def name_for(self, seed: int) -> str:
        return Random(f"ensemble {seed}").choices(list(self._servers), self._weights)[0]

    def _model_for(self, prompt: Prompt, seed: int) -> str:
        if prompt.model is None:
            return self.name_for(seed)
        if prompt.model not in self._servers:
            models = ", ".join(self._servers)
            raise UsageError(f"a request names the model {prompt.model!r:.60}; there are: {models}")
        return prompt.model

    def _completion(self, prompt: Prompt, reply: SavedReply) -> Completion:
        """A base model may run on past a complete reply.

        In a chat, only the server's word counts, because the first block of code may be a draft.
        """
        finished = reply.finished or (not self.chats and prompt.is_complete(reply.text))
        return Completion(reply.text, finished, reply.usage, model=reply.model)

    def _count(self, change: int) -> None:
        with self._changed:
            self._asking += change
            self._changed.notify_all()

    def _check_refusals(self) -> None:
        """Whether a first refusal is about its prompt shows only when the others are answered."""
        with self._changed:
            self._changed.wait_for(lambda: self._has_answered or not self._asking)
        for server in self._servers.values():
            server.check_refusals()
