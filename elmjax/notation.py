"""The roles by which a task gives its programs a short notation, and a language of edits.

A small model cannot work out from a program's text what the program makes. A task that knows can
show it that instead, and take its edits in a few words. Any other task's programs are shown as
they are, and edited by diffs.
"""

from collections.abc import Sequence
from random import Random
from typing import Protocol, runtime_checkable


class Editable(Protocol):
    """One program, in a task's notation."""

    @property
    def text(self) -> str:
        """What a model is shown."""

    def apply(self, edit: str, donor: "Editable", /) -> tuple[str, bool]:
        """The child's program, and whether it took a part of the donor. May raise `EditError`.

        Edits that are written one after another are one edit, which makes each in turn.
        """

    def random_edit(self, rng: Random, /) -> str: ...


@runtime_checkable
class HasNotation(Protocol):
    """A task with a notation. In its texts and its edits, every word comes after a space."""

    def editable(self, programs: Sequence[str], /) -> Sequence[Editable | None]:
        """None for a program that makes nothing."""
