"""One workspace's tasks and their changes, in SQLite. All the service's SQL is here.

The database is open only during a call. So an idle workspace costs nothing, and its folder can be deleted or
unmounted whenever its description is gone.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from kbnode.tasks.stored_task import StoredTask
from kbwire.records import as_json

_SCHEMA = """
BEGIN;
CREATE TABLE tasks (
    position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, key TEXT NOT NULL, state TEXT NOT NULL,
    agent TEXT NOT NULL, schedule TEXT NOT NULL, started INTEGER NOT NULL, ended INTEGER,
    size INTEGER NOT NULL, is_settled INTEGER NOT NULL, record TEXT NOT NULL
);
CREATE INDEX by_state ON tasks (state, agent, position, started);
CREATE INDEX by_end ON tasks (ended, position, size) WHERE size > 0;
CREATE INDEX by_schedule ON tasks (schedule, state) WHERE schedule != '';
CREATE INDEX unsettled ON tasks (position) WHERE NOT is_settled;
CREATE TABLE changes (stamp INTEGER PRIMARY KEY, id TEXT NOT NULL, agent TEXT NOT NULL, state TEXT NOT NULL);
PRAGMA user_version = 1;
COMMIT;
"""
_SAVE = """
INSERT INTO tasks (id, key, state, agent, schedule, started, ended, size, is_settled, record)
VALUES (:id, :key, :state, :agent, :schedule, :started, :ended, :size, :is_settled, :record)
ON CONFLICT (id) DO UPDATE
SET state = :state, agent = :agent, ended = :ended, size = :size, is_settled = :is_settled, record = :record
"""
_PAGE = 200  # records, each of which may hold a prompt of 100 kB


class TaskStore:
    def __init__(self, file: Path) -> None:
        self._file = file
        with self._open("rwc") as database:
            if not database.execute("PRAGMA user_version").fetchone()[0]:
                database.executescript(_SCHEMA)

    def save(self, tasks: Iterable[StoredTask]) -> None:
        """Save tasks durably, in one transaction."""
        with self._open() as database:
            for task in tasks:
                derived = {
                    "size": task.size,
                    "is_settled": task.is_settled,
                    "record": as_json(task.to_dict()),
                }
                database.execute(_SAVE, vars(task) | derived)
                changes = [(stamp, task.id, agent, state) for stamp, agent, state in task.changes]
                database.executemany("INSERT OR IGNORE INTO changes VALUES (?, ?, ?, ?)", changes)

    def get(self, task_id: str) -> StoredTask | None:
        return self._first("id = ?", task_id)

    def pages(self, ids: Sequence[str]) -> Iterator[list[StoredTask]]:
        for start in range(0, len(ids), _PAGE):
            some = ids[start : start + _PAGE]
            query = f"SELECT record FROM tasks WHERE id IN ({','.join('?' * len(some))}) ORDER BY position"
            yield [_task(record) for (record,) in self._rows(query, *some)]

    def next_for(self, agent: str) -> StoredTask | None:
        """Return the oldest queued task that names this agent or none."""
        head = "SELECT min(position) AS position FROM tasks WHERE state = 'queued' AND agent = ?"
        return self._first(f"position = (SELECT min(position) FROM ({head} UNION ALL {head}))", agent, "")

    def unfinished_of(self, schedule: str) -> StoredTask | None:
        return self._first("schedule != '' AND schedule = ? AND state IN ('queued', 'running')", schedule)

    def oldest_with_results(self) -> StoredTask | None:
        """Never the only one, so that results larger than the whole room can still be fetched."""
        query = (
            "SELECT record FROM tasks WHERE size > 0 AND ended IS NOT NULL ORDER BY ended, position LIMIT 2"
        )
        rows = self._rows(query)
        return _task(rows[0][0]) if len(rows) == 2 else None

    def ids_in(self, state: str) -> list[tuple[str, str]]:
        """List the id and the agent of each task in a state, oldest first."""
        return self._rows("SELECT id, agent FROM tasks WHERE state = ? ORDER BY position", state)

    def unsettled_ids(self) -> list[str]:
        return [row[0] for row in self._rows("SELECT id FROM tasks WHERE NOT is_settled ORDER BY position")]

    def every(self, *, newest_first: bool = False) -> Iterator[StoredTask]:
        sign, order, last = ("<", "DESC", 1 << 62) if newest_first else (">", "", 0)
        query = (
            f"SELECT position, record FROM tasks WHERE position {sign} ? ORDER BY position {order} LIMIT ?"
        )
        while rows := self._rows(query, last, _PAGE):
            last = rows[-1][0]
            yield from (_task(record) for _, record in rows)

    def keys_with_files(self) -> set[str]:
        query = "SELECT key FROM tasks WHERE size > 0"
        return {row[0] for row in self._rows(query)}

    def count_waiting(self) -> int:
        return int(self._rows("SELECT count(*) FROM tasks WHERE state IN ('queued', 'held')")[0][0])

    def count_by_state(self) -> dict[str, int]:
        return dict(self._rows("SELECT state, count(*) FROM tasks GROUP BY state"))

    def first_queued_at(self) -> int | None:
        started: int | None = self._rows("SELECT min(started) FROM tasks WHERE state = 'queued'")[0][0]
        return started

    def size(self, *, unfinished_only: bool = False) -> int:
        also = "AND ended IS NULL" if unfinished_only else ""
        return int(self._rows(f"SELECT total(size) FROM tasks WHERE size > 0 {also}")[0][0])

    def last_stamp(self) -> int:
        return int(self._rows("SELECT max(stamp) FROM changes")[0][0] or 0)

    def changes(self, after: int, latest: int, limit: int) -> list[tuple[int, str, str, str]]:
        query = "SELECT * FROM changes WHERE stamp > ? AND stamp <= ? ORDER BY stamp LIMIT ?"
        return self._rows(query, after, latest, limit)

    def _first(self, condition: str, *values: object) -> StoredTask | None:
        rows = self._rows(f"SELECT record FROM tasks WHERE {condition} LIMIT 1", *values)
        return _task(rows[0][0]) if rows else None

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._open() as database:
            return database.execute(query, values).fetchall()

    @contextmanager
    def _open(self, mode: str = "rw") -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(f"{self._file.as_uri()}?mode={mode}", uri=True)) as database, database:
            # A journal that is deleted needs its folder synced too, or a power cut can undo the commit.
            database.execute("PRAGMA journal_mode = TRUNCATE")
            database.execute("PRAGMA synchronous = FULL")
            database.execute("PRAGMA secure_delete = ON")  # for `vault purge`
            yield database


def _task(record: str) -> StoredTask:
    return StoredTask.from_dict(json.loads(record))
