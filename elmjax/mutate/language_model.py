"""What an operator asks of a model and gets back, whether the model is local or on a server."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from elmjax.core import TokenUsage
from elmjax.mutate.settings import SamplingSettings

Conversation = Sequence[Mapping[str, str]]


class Prompt(NamedTuple):
    content: str | Conversation
    is_complete: Callable[[str], bool]  # Asked of the reply so far.
    read: Callable[[str], str]  # From the reply to the child. May raise EditError.
    prefill: str = ""  # Recorded before the reply: the part of the answer that was supplied.
    follows: str = ""  # What stood after the prompt; it decides the tokens at the prompt's end.
    unlike: str = ""  # The reply may not begin as this does.
    shows_all: bool = True  # The prompt holds the whole parent.
    reads_part: bool = False  # `read` can make something of a reply that was cut short.
    # Given the reply so far: the texts, one of which must come next; none if anything may.
    endings: Callable[[str], Collection[str]] | None = None
    grammar: str = ""  # In Lark; a local model's reply is held to it.
    stops: tuple[str, ...] = ()  # For a server, which cannot be given `is_complete`.


class Completion(NamedTuple):
    text: str = ""
    finished: bool = False  # It was not cut short.
    usage: TokenUsage = TokenUsage()
    too_long: str = ""  # Why the prompt could not be answered.
    refused: str = ""  # Why a server would not answer it.


class LanguageModel(Protocol):
    @property
    def chats(self) -> bool:
        """Whether it takes a conversation."""

    @property
    def writes_diffs(self) -> bool:
        """Whether it has learned the format of the `diff` operator."""

    @property
    def notes(self) -> Mapping[str, Any]:
        """What its training left in its configuration."""

    def complete(
        self, questions: Sequence[Prompt], seeds: Sequence[int], settings: SamplingSettings, /
    ) -> list[Completion]:
        """One for each question, in order."""
