"""The replies that a run has received from servers, each saved as it arrives."""

import threading

from elmjax.core import TokenUsage
from elmjax.lm.calls import SavedReply
from elmjax.store.database import Database


class Replies:
    """An `lm.calls.ReplyLog`. It keeps the totals at hand, since a budget is checked often."""

    def __init__(self, database: Database) -> None:
        self._database, self._lock = database, threading.Lock()
        self.paid = database.paid()  # By model. Each change makes a new dict, for other threads.

    def find(self, key: bytes) -> SavedReply | None:
        return self._database.reply(key)

    def save(self, replies: dict[bytes, SavedReply]) -> None:
        with self._lock:
            self._database.save_replies(replies)
            for reply in replies.values():
                total = self.paid.get(reply.model, TokenUsage()).plus(reply.usage)
                self.paid = self.paid | {reply.model: total}
