"""A task, an operator and a model, each with its work shared out among the hosts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from elmjax.core import Artifact, Mutator, Outcome, Task
from elmjax.methods.hosts.exchange import share
from elmjax.mutate.answers import Answer, Question, Writer
from elmjax.mutate.settings import SamplingSettings


@dataclass(frozen=True)
class SharedTask:
    task: Task

    def build(self, programs: Sequence[str]) -> list[Artifact | Outcome]:
        return share(self.task.build, programs)

    def score(self, artifacts: Sequence[Artifact]) -> list[Outcome]:
        return share(self.task.score, artifacts)


class SharedWriter:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self.chats, self.writes_diffs, self.notes = writer.chats, writer.writes_diffs, writer.notes

    def answer(
        self, questions: Sequence[Question], seeds: Sequence[int], settings: SamplingSettings
    ) -> list[Answer]:
        def answer(own: Sequence[int]) -> list[Answer]:
            return self._writer.answer(
                [questions[i] for i in own], [seeds[i] for i in own], settings
            )

        return share(answer, range(len(questions)))


def shared_mutator(mutate: Mutator) -> Mutator:
    return partial(share, mutate)
