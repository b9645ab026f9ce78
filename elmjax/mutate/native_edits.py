"""The `ast` operator of a task whose programs are not Python: the task makes the edits itself."""

from collections.abc import Sequence
from random import Random
from typing import Protocol

from elmjax.core import Mutator, Proposal, Request
from elmjax.mutate.edits import propose


class EditableTask(Protocol):
    def edit(self, program: str, donor: str, rng: Random, /) -> tuple[str, str]:
        """Make a random edit, which may borrow from the donor. Returns its kind and the child."""


def native_edits(task: EditableTask) -> Mutator:
    """A mutator that edits the first parent, with the last parent as the donor."""

    def child(request: Request) -> Proposal:
        parent, donor = request.parents[0].program, request.parents[-1].program
        kind, program = task.edit(parent, donor, Random(request.seed))
        crossed = kind == "crossover" and len(request.parents) > 1
        return propose("ast", parent, program)._replace(parents=(0, -1)[: 1 + crossed])

    def mutate(requests: Sequence[Request]) -> list[Proposal]:
        return list(map(child, requests))

    return mutate
