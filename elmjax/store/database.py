"""A run's candidates, in one SQLite file. It is a `core.Journal` and an `lm.calls.CallLog`.

It uses a rollback journal, not WAL: the run stays one file, and works on network file systems.
Readers would hold a writer up, so they read a page of rows at a time.
"""

import json
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from elmjax.core import (
    RUNNABLE,
    TOKENS,
    Candidate,
    Outcome,
    Status,
    Step,
    TokenUsage,
    Unavailable,
    UsageError,
)
from elmjax.lm.calls import Call

SCHEMA = """
BEGIN;
CREATE TABLE candidates (
    id INTEGER PRIMARY KEY, parents TEXT NOT NULL, operator TEXT NOT NULL, status TEXT NOT NULL,
    fitness REAL, descriptors TEXT NOT NULL, detail TEXT NOT NULL,
    admitted INTEGER NOT NULL, duplicate INTEGER NOT NULL
);
CREATE TABLE texts (
    id INTEGER PRIMARY KEY, program TEXT NOT NULL, reply TEXT NOT NULL, diff TEXT NOT NULL
);
CREATE TABLE seen (key BLOB PRIMARY KEY, id INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE steps (evaluations INTEGER PRIMARY KEY, metrics TEXT NOT NULL, seconds TEXT NOT NULL);
CREATE TABLE calls (
    candidates INTEGER NOT NULL, operator TEXT NOT NULL, key TEXT NOT NULL, prompt TEXT NOT NULL,
    reply TEXT NOT NULL, error TEXT NOT NULL, prompt_tokens INTEGER NOT NULL,
    completion_tokens INTEGER NOT NULL, seconds REAL NOT NULL, UNIQUE (operator, key)
);
CREATE INDEX calls_by_time ON calls (candidates);
COMMIT;
"""
OUTCOME = "status, fitness, descriptors, detail"
CANDIDATE = f"""
    SELECT id, parents, operator, program, reply, diff, {OUTCOME}
    FROM candidates JOIN texts USING (id)
"""
PAGE = 500
Mark = tuple[int, int]  # How many candidates there are, and how many calls.


class Database:
    def __init__(self, path: Path) -> None:
        """Opens the file, and makes its tables if it has none."""
        self._path = path
        with self._translate_errors():
            self._connection = sqlite3.connect(path, timeout=60)
            if not self._query("SELECT 1 FROM sqlite_master LIMIT 1"):
                self._connection.executescript(SCHEMA)
        # SQLite would read the missing end of its last page as zeros.
        if path.exists() and path.stat().st_size % self._query("PRAGMA page_size")[0][0]:
            self.close()
            raise UsageError(f"cannot use {path}: it is damaged, for its end has been cut off")

    def close(self) -> None:
        self._connection.close()

    def __len__(self) -> int:
        return self._query("SELECT coalesce(max(id) + 1, 0) FROM candidates")[0][0]

    @property
    def seeds(self) -> int:
        """The number of starting programs. The first step holds them, and nothing else."""
        return self._query("SELECT coalesce(min(evaluations) + 1, 0) FROM steps")[0][0]

    @property
    def evaluations(self) -> int:
        return len(self) - self.seeds

    def commit(self, step: Step) -> None:
        rows, texts, seen = [], [], []
        for child, admitted, duplicate, keys in step.entries:
            outcome, descriptors = child.outcome, json.dumps(child.outcome.descriptors)
            origin = child.id, str(list(child.parents)), child.operator
            result = outcome.status, outcome.fitness, descriptors, outcome.detail
            rows.append((*origin, *result, admitted, duplicate))
            texts.append((child.id, child.program, child.reply, child.diff))
            seen += [(key, child.id) for key in keys]
        progress = step.entries[-1].candidate.id, json.dumps(step.metrics), json.dumps(step.seconds)
        with self._translate_errors(), self._connection as connection:
            connection.executemany("INSERT INTO candidates VALUES (?,?,?,?,?,?,?,?,?)", rows)
            connection.executemany("INSERT INTO texts VALUES (?,?,?,?)", texts)
            connection.executemany("INSERT OR IGNORE INTO seen VALUES (?,?)", seen)
            connection.execute("INSERT INTO steps VALUES (?,?,?)", progress)

    def recall(self, keys: Collection[bytes]) -> dict[bytes, Outcome]:
        keys, outcomes = list(keys), {}
        for start in range(0, len(keys), PAGE):
            page = keys[start : start + PAGE]
            sql = f"SELECT key, {OUTCOME} FROM seen JOIN candidates USING (id) WHERE key IN "
            for key, *outcome in self._query(f"{sql} ({','.join('?' * len(page))})", *page):
                outcomes[key] = _outcome(*outcome)
        return outcomes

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

    def candidates(self, start: int, stop: int, *, where: str = "TRUE") -> Iterator[Candidate]:
        sql = f"{CANDIDATE} WHERE id >= ? AND id < ? AND {where} ORDER BY id LIMIT {PAGE}"
        while rows := self._query(sql, start, stop):
            yield from map(_candidate, rows)
            start = rows[-1][0] + 1

    def rows(self, programs: bool) -> Iterator[dict[str, Any]]:
        """Flat ones. A descriptor that has a column's name gets the prefix `descriptor.`."""
        names = ["id", "parents", "operator", "status", "fitness", "admitted", "duplicate"]
        names += ["descriptors", "detail", *["program"] * programs]
        sql = f"SELECT {', '.join(names)} FROM candidates JOIN texts USING (id)"
        for start in range(0, len(self), PAGE):
            for values in self._query(f"{sql} WHERE id >= ? AND id < ?", start, start + PAGE):
                row = dict(zip(names, values, strict=True))
                row |= {name: bool(row[name]) for name in ("admitted", "duplicate")}
                row["parents"] = tuple(json.loads(row["parents"]))
                for name, value in json.loads(row.pop("descriptors")).items():
                    row[f"descriptor.{name}" if name in (*names, "program") else name] = value
                yield row

    def admitted(self, start: int, stop: int) -> Iterator[Candidate]:
        return self.candidates(start, stop, where="admitted")

    def runnable(self, start: int, stop: int) -> Iterator[Candidate]:
        return self.candidates(start, stop, where=f"status IN {tuple(map(str, RUNNABLE))}")

    def failed(self, start: int, stop: int) -> Iterator[Candidate]:
        return self.candidates(start, stop, where="fitness IS NULL")

    def best(self, stop: int = 2**62) -> Candidate:
        """The fittest below this id; of those an admitted one, the shortest, and then the first."""
        fittest = "id < ?1 AND fitness = (SELECT max(fitness) FROM candidates WHERE id < ?1)"
        sql = f"{CANDIDATE} WHERE {fittest} ORDER BY admitted DESC, length(program), id LIMIT 1"
        return _candidate(self._query(sql, stop)[0])

    def first_best(self) -> int:
        return self._query("SELECT id FROM candidates ORDER BY fitness DESC, id LIMIT 1")[0][0]

    def child_counts(self) -> list[tuple[str, str, int, int, int]]:
        """(operator, status, children, admitted, duplicates). A starting program is no child."""
        return self._query(
            "SELECT operator, status, count(*), sum(admitted), sum(duplicate) FROM candidates "
            "WHERE id >= ? GROUP BY operator, status",
            self.seeds,
        )

    def history(self) -> list[dict[str, float]]:
        """The column `evaluations` holds a step's last id, which also counts further seeds."""
        rows = self._query("SELECT evaluations, metrics FROM steps ORDER BY evaluations")
        return [{"evaluations": last - rows[0][0], **json.loads(metrics)} for last, metrics in rows]

    def seconds(self) -> dict[str, float]:
        """Of the whole run, by phase."""
        totals: dict[str, float] = {}
        for (phases,) in self._query("SELECT seconds FROM steps ORDER BY evaluations"):
            for phase, seconds in json.loads(phases).items():
                totals[phase] = totals.get(phase, 0.0) + seconds
        return totals

    def mark(self) -> Mark:
        return len(self), self._query("SELECT coalesce(max(rowid), 0) FROM calls")[0][0]

    def write_part(self, path: Path, since: Mark) -> None:
        """A new database, of the rows that came after the mark."""
        Database(path).close()
        self._copy(path, "main", "part", since)

    def merge_part(self, path: Path) -> None:
        """Add those rows of a part that are not here yet."""
        self._copy(path, "part", "main", (0, 0))

    def _copy(self, path: Path, source: str, target: str, since: Mark) -> None:
        newer = dict.fromkeys(("candidates", "texts", "seen"), f"id >= {since[0]}")
        newer |= {"steps": f"evaluations >= {since[0]}", "calls": f"rowid > {since[1]}"}
        self._query("ATTACH ? AS part", str(path))
        with self._translate_errors(), self._connection as connection:
            for table, rows in newer.items():
                connection.execute(
                    f"INSERT OR IGNORE INTO {target}.{table} "
                    f"SELECT * FROM {source}.{table} WHERE {rows}"
                )
        self._query("DETACH part")

    def _query(self, sql: str, *parameters: Any) -> list[Any]:
        with self._translate_errors():
            return self._connection.execute(sql, parameters).fetchall()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """A full disk or a damaged file is for the user to mend, and needs no traceback."""
        try:
            yield
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise
        except sqlite3.DatabaseError as error:
            kind = Unavailable if error.sqlite_errorcode == sqlite3.SQLITE_FULL else UsageError
            raise kind(f"cannot use {self._path}: {error}") from None


def _outcome(status: str, fitness: float | None, descriptors: str, detail: str) -> Outcome:
    return Outcome(Status(status), fitness, json.loads(descriptors), detail)


def _candidate(row: tuple[Any, ...]) -> Candidate:
    id, parents, operator, program, reply, diff, *outcome = row
    parent_ids = tuple(json.loads(parents))
    return Candidate(id, parent_ids, operator, program, _outcome(*outcome), reply, diff)
