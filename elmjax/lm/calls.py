"""The records of what a model has answered, by which a resumed run need not ask again."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from elmjax.core import TokenUsage


class Call(NamedTuple):
    """One request to a model, and its reply."""

    operator: str
    key: str  # With the operator, it names the call within its run.
    prompt: str
    reply: str
    error: str  # Why the reply was of no use; empty if it was.
    usage: TokenUsage
    seconds: float  # Its equal share of the time of the calls made with it.
    model: str = ""  # It is not stored, since it follows from the key.


class CallLog(Protocol):
    """The durable record of a run's calls."""

    def record(self, calls: Sequence[Call], /) -> None:
        """Keep all of them, or none."""

    def calls(self, operator: str, keys: Sequence[str], /) -> dict[str, Call]:
        """Those of these that are on record."""


class SavedReply(NamedTuple):
    model: str
    text: str
    finished: bool
    usage: TokenUsage


class ReplyLog(Protocol):
    """The durable record of the replies from servers. Any thread may use it."""

    def find(self, key: bytes, /) -> SavedReply | None: ...

    def save(self, replies: dict[bytes, SavedReply], /) -> None: ...


def model_and_url(entry: str) -> tuple[str, str]:
    """From NAME@URL, or from NAME alone."""
    model, at, rest = entry.partition("@http")
    return model, at and f"http{rest}"


def price_of(model: str, prices: Mapping[str, Sequence[float]]) -> Sequence[float] | None:
    """For a million tokens read, and written. One that is NAME@URL may be listed as NAME."""
    return prices.get(model) or prices.get(model_and_url(model)[0])


def money_for(paid: Mapping[str, TokenUsage], prices: Mapping[str, Sequence[float]]) -> float:
    """For these tokens, by model."""
    return sum(
        tokens * price / 1e6
        for model, usage in paid.items()
        for tokens, price in zip(usage, price_of(model, prices) or (0, 0), strict=True)
    )
