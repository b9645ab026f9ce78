"""The record of calls to a model whose replies are more than one child."""

from collections.abc import Sequence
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


class CallLog(Protocol):
    """The durable record of a run's calls."""

    def record(self, calls: Sequence[Call], /) -> None:
        """Keep all of them, or none."""

    def calls(self, operator: str, keys: Sequence[str], /) -> dict[str, Call]:
        """Those of these that are on record."""
