"""The SQLite file behind the index. Threads take turns on one connection; processes share the file."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

# Part of the file's name. Raise it whenever the same note would be indexed differently.
FORMAT_VERSION = 8
PASSAGE_BITS = 12  # a passage's id is its file's id, shifted by this, plus its number
_BUSY_SECONDS = 20
# Each checkpoint waits twice for the disk, so a first index should meet few of them.
_SETTINGS = (
    "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 24000000"
)

_SCHEMA = """
CREATE TABLE IF NOT EXISTS state (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS files (
    id INTEGER PRIMARY KEY AUTOINCREMENT, path TEXT NOT NULL UNIQUE, place TEXT, link_key TEXT, stamp TEXT,
    modified REAL, size INTEGER, is_note INTEGER, version TEXT, title TEXT, problem TEXT, archived INTEGER,
    pinned TEXT, name_terms TEXT, properties TEXT, is_partial INTEGER, is_heavily_tagged INTEGER,
    revision_key TEXT);
CREATE INDEX IF NOT EXISTS files_by_place ON files (place, is_note, archived);
CREATE INDEX IF NOT EXISTS files_by_link_key ON files (link_key);
CREATE INDEX IF NOT EXISTS files_by_age ON files (modified, is_note, archived);
CREATE INDEX IF NOT EXISTS files_pinned ON files (pinned) WHERE pinned != '';
CREATE INDEX IF NOT EXISTS files_partial ON files (path) WHERE is_partial;
CREATE INDEX IF NOT EXISTS files_heavily_tagged ON files (path) WHERE is_heavily_tagged;
CREATE INDEX IF NOT EXISTS attachments ON files (path) WHERE NOT is_note;
CREATE TABLE IF NOT EXISTS tags (
    file INTEGER, tag TEXT, count INTEGER, PRIMARY KEY (file, tag)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS tags_by_name ON tags (tag);
CREATE TABLE IF NOT EXISTS links (
    file INTEGER, number INTEGER, target TEXT, link_key TEXT, PRIMARY KEY (file, number)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS links_by_key ON links (link_key);
CREATE TABLE IF NOT EXISTS ratings (
    file INTEGER, number INTEGER, link_key TEXT, time TEXT, agent TEXT, outcome TEXT, target TEXT,
    comment TEXT, PRIMARY KEY (file, number)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS ratings_by_key ON ratings (link_key);
CREATE TABLE IF NOT EXISTS predecessors (
    file INTEGER, target TEXT, link_key TEXT, PRIMARY KEY (file, target)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS predecessors_by_key ON predecessors (link_key);
CREATE TABLE IF NOT EXISTS passages (
    id INTEGER PRIMARY KEY, heading TEXT, level TEXT, archived INTEGER, start INTEGER, text TEXT,
    name_terms TEXT, heading_terms TEXT, body_terms TEXT, marks TEXT, digest BLOB);
CREATE VIRTUAL TABLE IF NOT EXISTS fulltext USING fts5 (
    name_terms, heading_terms, body_terms, marks, content = passages, content_rowid = id, tokenize = ascii);
CREATE TABLE IF NOT EXISTS errors (
    id INTEGER PRIMARY KEY, file INTEGER, start INTEGER, end INTEGER, archived INTEGER, output TEXT);
CREATE TABLE IF NOT EXISTS error_keys (error INTEGER, key TEXT, PRIMARY KEY (error, key)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS errors_by_key ON error_keys (key);
CREATE VIRTUAL TABLE IF NOT EXISTS error_words USING fts5 (words, tokenize = ascii);
CREATE TABLE IF NOT EXISTS terms (term TEXT PRIMARY KEY, passages INTEGER) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS words (word TEXT PRIMARY KEY, term TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS families (family TEXT, term TEXT, PRIMARY KEY (family, term)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS families_by_term ON families (term);
"""


def is_corruption(error: sqlite3.Error) -> bool:
    """Check whether an error calls for rebuilding the index.

    Any does, but a lack of space or memory, or a timeout.
    """
    passing = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL, sqlite3.SQLITE_NOMEM)
    return getattr(error, "sqlite_errorcode", 0) & 0xFF not in passing


class Database:
    def __init__(self, path: str, schema: str = _SCHEMA) -> None:
        self.path, self._schema = path, schema
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None

    def rows(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        with self._lock:
            return self._connected().execute(sql, values).fetchall()

    def value(self, sql: str, values: Sequence[object] = ()) -> Any:
        rows = self.rows(sql, values)
        return rows[0][0] if rows else None

    def state(self, key: str) -> Any:
        return self.value("SELECT value FROM state WHERE key = ?", (key,))

    def set_state(self, key: str, value: object) -> None:
        self.rows("INSERT OR REPLACE INTO state VALUES (?, ?)", (key, value))

    @contextmanager
    def transaction(self, *, writing: bool = False) -> Iterator[sqlite3.Connection]:
        """Hold one consistent view. Touch no file of the vault inside: if NFS hung, so would everyone."""
        with self._lock:
            connection = self._connected()
            if connection.in_transaction:
                yield connection
                return
            connection.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            with connection:
                yield connection

    def discard(self) -> None:
        with self._lock:
            self.close()
            for ending in ("-wal", "-shm", ""):
                with suppress(OSError):
                    os.unlink(self.path + ending)

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def _connected(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = _connect(self._usable_path(), self._schema)
        return self._connection

    def _usable_path(self) -> str:
        """With nowhere to keep a cache, SQLite's own temporary file serves until this process ends."""
        try:
            os.makedirs(os.path.dirname(self.path), mode=0o700, exist_ok=True)
            # Never opened once it exists: closing it would drop SQLite's own locks.
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))
        except OSError:
            return ""
        return self.path if os.access(self.path, os.R_OK | os.W_OK) else ""


def _connect(path: str, schema: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        _use_write_ahead_log(connection)
        connection.executescript(_SETTINGS)
        if connection.execute("PRAGMA user_version").fetchone()[0] != FORMAT_VERSION:
            connection.executescript(
                f"BEGIN IMMEDIATE; {schema} PRAGMA user_version = {FORMAT_VERSION}; COMMIT"
            )
    except BaseException:
        connection.close()
        raise
    return connection


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """The switch does not wait for other processes by itself."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
