"""The operators' interface to a language model, whether it is local or on a server."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from elmjax.core import TokenUsage
from elmjax.mutate.settings import SamplingSettings

Conversation = Sequence[Mapping[str, str]]  # Chat messages, each with a role and content.
TRUNCATED = "the reply was cut short"


def never(reply: str) -> bool:
    return False


class Prompt(NamedTuple):
    """The input for one completion, with the rules for stopping it and for parsing it.

    Attributes:
        content: A text to continue, or a conversation.
        is_complete: Says whether the reply so far is enough, so that sampling can stop.
        parse: Turns the reply into the child program. It may raise `EditError`.
        prefill: The start of the reply, which `content` already ends with. It is stored in front
            of what the model writes.
        suffix: The text that followed `content` in the parent. It is tokenized with the prompt,
            so that the prompt ends where a token does (token healing).
        banned_prefix: The reply may not begin as this text does.
        shows_whole_parent: Whether `content` holds all of the parent program.
        accepts_truncated: Whether `parse` can use a reply that reached the token limit.
        allowed_next: Given the reply so far, returns the texts of which one must come next, or
            none if anything may.
        grammar: A Lark grammar that constrains a local model's reply.
        stop: Stop sequences for a server, which cannot call `is_complete`.
        model: The member of an ensemble that is to answer. If None, one is drawn.
    """

    content: str | Conversation
    is_complete: Callable[[str], bool] = never
    parse: Callable[[str], str] = str
    prefill: str = ""
    suffix: str = ""
    banned_prefix: str = ""
    shows_whole_parent: bool = True
    accepts_truncated: bool = False
    allowed_next: Callable[[str], Collection[str]] | None = None
    grammar: str = ""
    stop: tuple[str, ...] = ()
    model: str | None = None

    @property
    def text(self) -> str:
        """The content as a candidate records it."""
        if isinstance(content := self.content, str):
            return content
        if len(content) == 1:
            return content[0]["content"]
        return "\n\n".join(f"{message['role']}: {message['content']}" for message in content)


class Completion(NamedTuple):
    text: str = ""
    finished: bool = False  # False if the reply stopped at the token limit.
    usage: TokenUsage = TokenUsage()
    too_long: str = ""  # The error message, if the prompt does not fit the model's context.
    refused: str = ""  # The error message, if a server refused the prompt.
    model: str = ""  # The name of the one that was asked.

    @property
    def error(self) -> str:
        """Why there is no reply at all, or an empty string if there is one."""
        return self.too_long or self.refused

    @property
    def truncation(self) -> str:
        """A message if the reply is unfinished, or else an empty string."""
        return "" if self.finished else f"{TRUNCATED} after {self.usage.completion} tokens"


class LanguageModel(Protocol):
    chats: bool  # It takes a conversation.
    writes_diffs: bool  # It has learned the format of the `diff` operator.
    notes: dict[str, Any]  # The metadata that training left in its configuration.
    repairs: int  # How often it may be asked to mend an edit that failed.

    def complete(
        self, prompts: Sequence[Prompt], seeds: Sequence[int], settings: SamplingSettings, /
    ) -> list[Completion]:
        """Sample one completion for each prompt, in order, each from its own seed."""

    def name_for(self, seed: int, /) -> str:
        """Of the model that answers a prompt with this seed, unless the prompt names another."""


def user_message(content: str) -> Conversation:
    return [{"role": "user", "content": content}]
