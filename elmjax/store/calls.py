"""The tables of what a model has answered: LLM_GP's calls, and the replies of servers."""

from collections.abc import Mapping, Sequence

from elmjax.core import TOKENS, TokenUsage
from elmjax.lm.calls import Call, SavedReply
from elmjax.store.tables import Tables


class CallTables(Tables):
    def record(self, calls: Sequence[Call]) -> None:
        now = len(self)
        rows = [(now, *call[:5], *call.usage, call.seconds) for call in calls]
        with self._translate_errors(), self._connection as connection:
            connection.executemany("INSERT INTO calls VALUES (?,?,?,?,?,?,?,?,?)", rows)

    def calls(self, operator: str, keys: Sequence[str]) -> dict[str, Call]:
        sql = "SELECT * FROM calls WHERE operator = ? AND key = ?"
        rows = (row for key in keys for row in self._query(sql, operator, key))
        return {
            key: Call(operator, key, prompt, reply, error, TokenUsage(read, written), seconds)
            for _, _, key, prompt, reply, error, read, written, seconds in rows
        }

    def save_replies(self, replies: Mapping[bytes, SavedReply]) -> None:
        rows = [(key, *reply[:3], *reply.usage) for key, reply in replies.items()]
        self._require_table("replies")
        with self._translate_errors(), self._connection as connection:
            connection.executemany("INSERT OR IGNORE INTO replies VALUES (?,?,?,?,?,?)", rows)

    def reply(self, key: bytes) -> SavedReply | None:
        for _, model, text, ended, *usage in self._query(
            "SELECT * FROM replies WHERE key = ?", key
        ):
            return SavedReply(model, text, bool(ended), TokenUsage(*usage))
        return None

    def paid(self) -> dict[str, TokenUsage]:
        """By model, the tokens of all that servers have answered, whether or not it was used."""
        sql = "SELECT model, sum(prompt_tokens), sum(completion_tokens) FROM replies GROUP BY model"
        return {model: TokenUsage(*usage) for model, *usage in self._query(sql)}

    def uncounted_tokens(self) -> TokenUsage:
        sql = "SELECT total(prompt_tokens), total(completion_tokens) FROM calls"
        return TokenUsage(*map(int, self._query(f"{sql} WHERE candidates = ?", len(self))[0]))

    def call_counts(self) -> dict[str, dict[str, float]]:
        """By operator."""
        rows = self._query(
            "SELECT operator, count(*), sum(error != ''), sum(prompt_tokens), "
            "sum(completion_tokens), round(sum(seconds), 3) FROM calls "
            "GROUP BY operator ORDER BY min(rowid)"
        )
        names = ("calls", "errors", *TOKENS, "seconds")
        return {operator: dict(zip(names, sums, strict=True)) for operator, *sums in rows}
