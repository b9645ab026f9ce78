"""Answers questions with the models of servers, several requests at a time."""

import json
from collections import defaultdict
from collections.abc import Sequence
from multiprocessing.pool import ThreadPool
from random import Random
from typing import Any

from elmjax.lm.server import CompletionRequest, ContextLengthExceeded, PromptRefused, Server
from elmjax.mutate.language_model import Completion, Prompt
from elmjax.mutate.settings import SamplingSettings

Group = list[int]  # Questions with one prompt, by their place.


class RemoteModel:
    """Each question goes to one model, drawn by weight. Siblings that ask alike share a request."""

    writes_diffs = True  # A server cannot be guided token by token, so it writes them freely.

    def __init__(
        self, ensemble: Sequence[tuple[float, Server]], concurrency: int, siblings: int
    ) -> None:
        self._siblings, self.notes = siblings, dict[str, Any]()
        self._weights, self._servers = zip(*ensemble, strict=True)
        self.chats: bool = self._servers[0].chats
        self._pool = ThreadPool(concurrency)  # Its threads are daemons: Ctrl-C waits for no reply.

    def complete(
        self, questions: Sequence[Prompt], seeds: Sequence[int], settings: SamplingSettings
    ) -> list[Completion]:
        groups: dict[tuple[Server, str], Group] = defaultdict(list)
        for index, (question, seed) in enumerate(zip(questions, seeds, strict=True)):
            (server,) = Random(f"ensemble {seed}").choices(self._servers, self._weights)
            groups[server, json.dumps(question.content)].append(index)

        def ask(job: tuple[Server, Group]) -> tuple[Server, Group, list[Completion]]:
            server, group = job
            question = questions[group[0]]
            shape = settings.max_new_tokens, settings.temperature, settings.top_p, question.stops
            try:
                replies = server.complete(
                    CompletionRequest(question.content, len(group), seeds[group[0]], *shape)
                )
            except ContextLengthExceeded as error:
                return server, group, [Completion(too_long=str(error))] * len(group)
            except PromptRefused as error:
                return server, group, [Completion(refused=str(error))] * len(group)
            # A text may run on past its end; in a chat, a first block of code may be a draft.
            answers = [
                Completion(text, whole or (not server.chats and question.is_complete(text)), spent)
                for text, whole, spent in replies
            ]
            return server, group, answers

        answers: dict[int, Completion] = {}
        waiting = [(server, group) for (server, _), group in groups.items()]
        while waiting:  # A server may give fewer replies than it was asked for.
            jobs = [
                (server, part) for server, group in waiting for part in self._parts(server, group)
            ]
            waiting = []
            for server, group, given in self._pool.imap_unordered(ask, jobs):
                answers |= zip(group, given, strict=False)
                if rest := group[len(given) :]:
                    waiting.append((server, rest))
        for server in self._servers:
            server.check_refusals()
        return [answers[index] for index in range(len(questions))]

    def close(self) -> None:
        for server in self._servers:
            server.close()
        self._pool.terminate()

    def _parts(self, server: Server, group: Group) -> list[Group]:
        size = min(server.max_choices, self._siblings)
        return [group[start : start + size] for start in range(0, len(group), size)]
