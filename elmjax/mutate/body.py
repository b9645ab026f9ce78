"""The `body` operator: random edits in the task's own notation, with no model."""

from collections.abc import Iterable, Sequence
from random import Random

from elmjax.core import SEED, EditError, Proposal, Request, UsageError
from elmjax.mutate import markers
from elmjax.mutate.edits import bad_edit, propose
from elmjax.notation import Editable, HasNotation

BODY = "body"
CACHED = 4096  # Programs. To forget one changes no result.


class Editables:
    """Reads programs into a task's notation, and keeps the latest."""

    def __init__(self, task: HasNotation) -> None:
        self._task, self._known = task, dict[str, Editable | None]()

    def read(self, programs: Iterable[str]) -> None:
        """Call it with a whole batch, before `self[program]`."""
        wanted = dict.fromkeys(programs)
        if len(self._known) > CACHED:
            self._known = {text: self._known[text] for text in wanted if text in self._known}
        if new := [program for program in wanted if program not in self._known]:
            self._known |= zip(new, self._task.editable(new), strict=True)

    def read_parents(self, requests: Sequence[Request]) -> None:
        """Only a seed's markers are the user's mistake. A model may have written any others."""
        for request in requests:
            if not request.parents:
                raise UsageError("an edit of a walker's body needs a parent")
            if (first := request.parents[0]).operator == SEED and markers.blocks(first.program):
                raise UsageError(
                    "an edit of a walker's body rewrites the whole program, so it cannot keep "
                    "EVOLVE-BLOCK markers; take them out, or use `train steer --edits diff`"
                )
        self.read(parent.program for request in requests for parent in request.parents)

    def __getitem__(self, program: str) -> Editable:
        if (editable := self._known[program]) is None:
            raise EditError("the parent makes nothing that could be edited")
        return editable

    def propose(self, operator: str, request: Request, edit: str) -> Proposal:
        """The last of the request's parents is the donor."""
        parent, donor = request.parents[0].program, request.parents[-1].program
        try:
            child, has_graft = self[parent].apply(edit, self._known[donor] or self[parent])
        except EditError as error:
            return bad_edit(operator, str(error), edit)
        used = (0, -1) if has_graft and len(request.parents) > 1 else (0,)
        return propose(operator, parent, child, edit)._replace(parents=used)


class BodyMutator:
    def __init__(self, task: HasNotation) -> None:
        self._editables = Editables(task)

    def __call__(self, requests: Sequence[Request]) -> list[Proposal]:
        self._editables.read_parents(requests)
        return list(map(self._edit, requests))

    def _edit(self, request: Request) -> Proposal:
        try:
            edit = self._editables[request.parents[0].program].random_edit(Random(request.seed))
        except EditError as error:
            return bad_edit(BODY, str(error))
        return self._editables.propose(BODY, request, edit)
