"""The replies that a run has received from servers, each saved as it arrives."""

import threading
from collections import deque

from elmjax.core import TokenUsage
from elmjax.lm.calls import SavedReply
from elmjax.store.database import Database


class Replies:
    """An `lm.calls.ReplyLog`. It keeps the totals at hand, since a budget is checked often."""

    def __init__(self, database: Database) -> None:
        self._database, self._lock = database, threading.Lock()
        self._unsaved: deque[dict[bytes, SavedReply]] = deque()
        self.paid = database.paid()  # By model. Each change makes a new dict, for other threads.

    def find(self, key: bytes) -> SavedReply | None:
        return self._database.reply(key)

    def save(self, replies: dict[bytes, SavedReply]) -> None:
        """Those that arrive during one transaction share the next."""
        self._unsaved.append(replies)
        with self._lock:
            waiting = [self._unsaved.popleft() for _ in range(len(self._unsaved))]
            if not (replies := {key: reply for some in waiting for key, reply in some.items()}):
                return
            self._database.save_replies(replies)
            for reply in replies.values():
                total = self.paid.get(reply.model, TokenUsage()).plus(reply.usage)
                self.paid = self.paid | {reply.model: total}
