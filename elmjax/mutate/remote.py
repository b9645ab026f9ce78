"""Completes prompts on model servers, with several requests in flight."""

import json
from collections import defaultdict
from collections.abc import Sequence
from multiprocessing.pool import ThreadPool
from random import Random
from typing import Any

from elmjax.lm.server import CompletionRequest, ContextLengthExceeded, PromptRefused, Server
from elmjax.mutate.language_model import Completion, Prompt
from elmjax.mutate.settings import SamplingSettings

Group = list[int]  # The indices of prompts that have the same content.


class RemoteModel:
    """An ensemble of servers as a `LanguageModel`.

    Each prompt goes to one server, drawn by weight. Equal prompts share a request, which asks for
    at most `siblings` completions. Up to `concurrency` requests are in flight.
    """

    writes_diffs = True  # A server cannot be guided token by token, so it writes them freely.

    def __init__(
        self, ensemble: Sequence[tuple[float, Server]], concurrency: int, siblings: int
    ) -> None:
        self._siblings, self.notes = siblings, dict[str, Any]()
        self._weights, self._servers = zip(*ensemble, strict=True)
        self.chats: bool = self._servers[0].chats
        self._pool = ThreadPool(concurrency)  # Daemon threads, so Ctrl-C does not wait for replies.

    def complete(
        self, prompts: Sequence[Prompt], seeds: Sequence[int], settings: SamplingSettings
    ) -> list[Completion]:
        groups: dict[tuple[Server, str], Group] = defaultdict(list)
        for index, (prompt, seed) in enumerate(zip(prompts, seeds, strict=True)):
            (server,) = Random(f"ensemble {seed}").choices(self._servers, self._weights)
            groups[server, json.dumps(prompt.content)].append(index)

        def send(server: Server, group: Group) -> list[Completion]:
            prompt = prompts[group[0]]
            options = settings.max_new_tokens, settings.temperature, settings.top_p, prompt.stop
            request = CompletionRequest(prompt.content, len(group), seeds[group[0]], *options)
            try:
                replies = server.complete(request)
            except ContextLengthExceeded as error:
                return [Completion(too_long=str(error))] * len(group)
            except PromptRefused as error:
                return [Completion(refused=str(error))] * len(group)
            # A base model may run on past a complete reply. In a chat, only the server's word
            # counts, because the first block of code may be a draft.
            return [
                Completion(text, finished or (not server.chats and prompt.is_complete(text)), usage)
                for text, finished, usage in replies
            ]

        completions: dict[int, Completion] = {}
        pending = [(server, group) for (server, _), group in groups.items()]
        while pending:  # A server may give fewer replies than it was asked for.
            jobs = []
            for server, group in pending:
                size = min(server.max_choices, self._siblings)
                jobs += [(server, group[at : at + size]) for at in range(0, len(group), size)]
            pending = []
            results = self._pool.imap_unordered(lambda job: (job, send(*job)), jobs)
            for (server, group), received in results:
                completions |= zip(group, received, strict=False)
                if rest := group[len(received) :]:
                    pending.append((server, rest))
        for server in self._servers:
            server.check_refusals()
        return [completions[index] for index in range(len(prompts))]

    def close(self) -> None:
        for server in self._servers:
            server.close()
        self._pool.terminate()
