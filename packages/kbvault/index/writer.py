"""Putting entries into the index, and taking them out."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from kbvault.index import error_table
from kbvault.index.database import PASSAGE_BITS, Database
from kbvault.index.entries import IndexEntry, place_of
from kbvault.index.words import bare, family_of, term_of
from kbvault.markdown.resolve import link_key

_TEXT_COLUMNS = "name_terms, heading_terms, body_terms, marks"
_REMEMBERED_WORDS = 50_000
_COUNTED_TERMS = 20_000  # before their counts are saved


class Known(NamedTuple):
    id: int
    stamp: str
    version: str
    size: int


class Update(NamedTuple):
    path: str
    known: Known | None  # what the index held before the file was read
    entry: IndexEntry | None  # None: the file is gone


def known_file(database: Database, path: str) -> Known | None:
    rows = database.rows("SELECT id, stamp, version, size FROM files WHERE path = ?", (path,))
    return Known(*rows[0]) if rows else None


class IndexWriter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._english_words: set[str] = set()
        self._other_words: set[str] = set()

    def apply(self, updates: list[Update]) -> list[str]:
        """Save updates.

        Returns the paths to read again, which someone else indexed meanwhile from newer bytes, perhaps.
        """
        if not updates:
            return []
        overtaken, current = [], []
        with self._database.transaction(writing=True) as connection:
            for update in updates:
                now = known_file(self._database, update.path)
                entry = update.entry
                if now and entry and entry.version and now.version == entry.version:
                    connection.execute(
                        "UPDATE files SET stamp = ?, modified = ? WHERE id = ?",
                        (entry.stamp, entry.modified, now.id),
                    )
                elif now == update.known:
                    current.append(update)
                else:
                    overtaken.append(update.path)
            batch = _Batch(connection)
            # In rising order of ids, or the full-text index is flushed at each step.
            for update in sorted(current, key=lambda update: update.known.id if update.known else 0):
                if update.known:
                    batch.remove(update.known.id, update.entry.unchanged if update.entry else {})
            for _, known, entry in current:
                if entry:
                    batch.add(entry, known.id if known and entry.unchanged else None)
            entries = [update.entry for update in current if update.entry]
            batch.save_counts()
            english = set().union(*(entry.english_words for entry in entries)) - self._english_words
            other = set().union(*(entry.other_words for entry in entries)) - self._other_words
            batch.add_words(english, other)
        for remembered, words in ((self._english_words, english), (self._other_words, other)):
            if len(remembered) < _REMEMBERED_WORDS:
                remembered.update(words)
        return overtaken

    def compact(self) -> bool:
        """Take one short step towards a full-text index in one piece.

        Returns False once there is nothing to do.
        """
        with self._database.transaction(writing=True) as connection:
            before = connection.total_changes
            connection.execute("INSERT INTO fulltext (fulltext, rank) VALUES ('merge', -200)")
            return connection.total_changes - before > 1


class _Batch:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._execute, self._execute_many = connection.execute, connection.executemany
        # By a passage's terms, so that one that is taken out and put back as it was costs no counting.
        self._added: Counter[str] = Counter()
        self._removed: Counter[str] = Counter()
        self._passages = self._characters = self._changes = 0

    def remove(self, file: int, unchanged: dict[int, int]) -> None:
        first = file << PASSAGE_BITS
        rows = self._execute(
            f"SELECT id, {_TEXT_COLUMNS} FROM passages WHERE id >= ?1 AND id < ?2 "
            "AND id - ?1 NOT IN (SELECT value FROM json_each(?3))",
            (first, file + 1 << PASSAGE_BITS, json.dumps(list(unchanged))),
        ).fetchall()
        self._execute_many(
            f"INSERT INTO fulltext (fulltext, rowid, {_TEXT_COLUMNS}) VALUES ('delete', ?, ?, ?, ?, ?)", rows
        )
        for _, name, heading, body, _ in rows:
            self._removed[f"{name} {heading} {body}"] += 1
            self._passages -= 1
            self._characters -= len(body)
        self._execute_many("DELETE FROM passages WHERE id = ?", [row[:1] for row in rows])
        self._execute_many(
            "UPDATE passages SET start = ?2 WHERE id = ?1 AND start != ?2",
            [(first + number, start) for number, start in unchanged.items()],
        )
        for table in ("tags", "links", "ratings", "predecessors"):
            self._execute(f"DELETE FROM {table} WHERE file = ?", (file,))
        error_table.remove(self._connection, file)
        self._execute("DELETE FROM files WHERE id = ?", (file,))
        self._changes += 1

    def add(self, entry: IndexEntry, kept_id: int | None) -> None:
        names = (entry.path, place_of(entry.path), link_key(entry.path))
        file_facts = (entry.stamp, entry.modified, entry.size, entry.is_note, entry.version)
        note_facts = (
            entry.title,
            entry.problem,
            entry.archived,
            entry.pinned,
            entry.name_terms,
            entry.properties,
            entry.is_partial,
            entry.is_heavily_tagged,
            entry.revision_key,
        )
        values = (kept_id, *names, *file_facts, *note_facts)
        file = (
            self._execute(f"INSERT INTO files VALUES ({', '.join('?' * len(values))})", values).lastrowid or 0
        )
        self._execute_many("INSERT INTO tags VALUES (?, ?, ?)", [(file, *tag) for tag in entry.tags.items()])
        self._execute_many(
            "INSERT INTO links VALUES (?, ?, ?, ?)",
            [(file, number, target, link_key(target)) for number, target in enumerate(entry.links)],
        )
        for number, rating in enumerate(entry.ratings):
            self._execute(
                "INSERT INTO ratings VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (file, number, link_key(rating.target), *rating),
            )
        for target in entry.predecessors:
            self._execute("INSERT INTO predecessors VALUES (?, ?, ?)", (file, target, link_key(target)))
        error_table.add(self._connection, file, entry.errors)
        for number, passage in entry.passages.items():
            passage_id = (file << PASSAGE_BITS) + number
            terms = (passage.name_terms, passage.heading_terms, passage.body_terms)
            self._execute(
                "INSERT INTO passages VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", (passage_id, *passage)
            )
            self._execute(
                f"INSERT INTO fulltext (rowid, {_TEXT_COLUMNS}) VALUES (?, ?, ?, ?, ?)",
                (passage_id, *terms, passage.marks),
            )
            self._added[" ".join(terms)] += 1
            self._passages += 1
            self._characters += len(passage.body_terms)

    def save_counts(self) -> None:
        for sign, passages in ((1, self._added - self._removed), (-1, self._removed - self._added)):
            for counts in _term_counts(passages):
                self._execute(
                    "INSERT INTO terms SELECT key, ? * value FROM json_each(?) WHERE true "
                    "ON CONFLICT DO UPDATE SET passages = passages + excluded.passages",
                    (sign, counts),
                )
                if sign < 0:
                    self._execute(
                        "DELETE FROM terms WHERE passages <= 0 AND term IN (SELECT key FROM json_each(?))",
                        (counts,),
                    )
        self._execute_many(
            "INSERT INTO state VALUES (?, ?) ON CONFLICT DO UPDATE SET value = value + excluded.value",
            [("passages", self._passages), ("characters", self._characters), ("changes", self._changes)],
        )

    def add_words(self, english: set[str], other: set[str]) -> None:
        self._execute_many(
            "INSERT OR IGNORE INTO words VALUES (?, ?)",
            ((bare(word), term_of(word)) for word in sorted(english | other)),
        )
        self._execute_many(
            "INSERT OR IGNORE INTO families VALUES (?, ?)",
            ((family_of(word), term_of(word)) for word in sorted(other) if len(word) > 3 and word.isalpha()),
        )


def _term_counts(passages: Counter[str]) -> Iterator[str]:
    """Yield, as JSON objects of a bounded size, in how many of the passages each term is."""
    counts: Counter[str] = Counter()
    waiting = list(passages.elements())
    while waiting:
        counts.update(set(waiting.pop().split()))
        if len(counts) > _COUNTED_TERMS or not waiting:
            yield json.dumps(counts, ensure_ascii=False)
            counts.clear()
