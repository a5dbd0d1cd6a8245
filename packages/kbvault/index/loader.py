"""Reading files into the index."""

import errno
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import closing

from kbvault.errors import NotANote
from kbvault.index.catalog import below
from kbvault.index.database import PASSAGE_BITS, Database
from kbvault.index.entries import IndexEntry, describe
from kbvault.index.parsing import ParserProcess, Unparsed
from kbvault.index.writer import IndexWriter, Known, Update, known_file
from kbvault.markdown.content_rules import is_binary
from kbvault.markdown.encoding import content_hash
from kbvault.markdown.note import parse_note
from kbvault.paths import names
from kbvault.store import files
from kbvault.store.authors import revision_key
from kbvault.store.files import VaultDir
from kbvault.store.git import blob_id
from kbvault.store.note import Revision

# Searches wait while a batch is saved, and find nothing of it before.
_BATCH_FILES, _BATCH_BYTES, _BATCH_SECONDS = 400, 500_000, 1.0
_SHARE_IN_PARALLEL = 0.6  # of those sizes: two batches are held at once, and their pickles too
_WORTH_A_PROCESS = 2000  # notes
_LARGE_NOTE_BYTES = 100_000
_CLOCK_TICK_SECONDS = 2.0  # the coarsest that a file system has
_FILE_ERRORS = (errno.EACCES, errno.EPERM, errno.EAGAIN, errno.EIO, errno.ENODEV)

_Read = tuple[str, Known | None, IndexEntry | Unparsed | None]


class Loader:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.writer = IndexWriter(database)

    def differences(self, vault: VaultDir, top: str, entering: Callable[[VaultDir, str], None]) -> list[str]:
        """List the files below a folder whose metadata is not what the index holds, newest first."""

        def enter(folder: str) -> bool:
            if names.is_visible(folder):
                entering(vault, folder)
            return names.is_visible(folder)

        condition, values = below("path", top)
        indexed = dict(self._database.rows(f"SELECT path, stamp FROM files WHERE {condition}", values))
        entering(vault, top)
        changed = [
            (status.st_mtime, path)
            for path, status in vault.walk(top, enter)
            if stat.S_ISREG(status.st_mode)
            and indexed.pop(path, None) != files.stamp(status)
            and names.is_visible(path)
        ]
        vault.revalidate()  # a mount that went stale meanwhile must not pass for an emptier vault
        return [*indexed, *(path for _, path in sorted(changed, reverse=True))]

    def holds_folder(self, path: str) -> bool:
        condition, values = below("path", path)
        return bool(self._database.rows(f"SELECT 1 FROM files WHERE {condition} LIMIT 1", values))

    def load(self, vault: VaultDir, paths: list[str], parsed: Revision | None = None) -> Iterator[int]:
        """Index these paths as they are now. Yields how many are left after each batch.

        `parsed` is a note that was just written. It is not parsed again if the file still holds it.
        """
        waiting = list(dict.fromkeys(paths))[::-1]
        if len(waiting) >= _WORTH_A_PROCESS and (os.cpu_count() or 1) > 1:
            with closing(ParserProcess()) as parser:
                yield from self._load_beside(parser, vault, waiting)
        while waiting:
            updates = [
                Update(path, known, read.parse() if isinstance(read, Unparsed) else read)
                for path, known, read in self._read_batch(vault, waiting, parsed)
            ]
            waiting += self.writer.apply(updates)
            yield len(waiting)

    def _load_beside(self, parser: ParserProcess, vault: VaultDir, waiting: list[str]) -> Iterator[int]:
        """Each batch is saved while the next is parsed."""
        earlier: list[_Read] = []
        while waiting or earlier:
            batch = list(self._read_batch(vault, waiting, share=_SHARE_IN_PARALLEL))
            entries = iter(parser.exchange([read for _, _, read in batch if isinstance(read, Unparsed)]))
            updates = [
                Update(path, known, next(entries) if isinstance(read, Unparsed) else read)
                for path, known, read in earlier
            ]
            waiting += self.writer.apply(updates)
            earlier = batch
            yield len(waiting) + len(batch)

    def _read_batch(
        self, vault: VaultDir, waiting: list[str], parsed: Revision | None = None, share: float = 1
    ) -> Iterator[_Read]:
        size, deadline = 0, time.monotonic() + _BATCH_SECONDS
        for _ in range(min(len(waiting), int(_BATCH_FILES * share))):
            path = waiting.pop()
            known = known_file(self._database, path)
            read = _read_entry(vault, path, known.version if known else "", self._digests(known), parsed)
            if read or known:
                yield path, known, read
            size += read.entry.size if isinstance(read, Unparsed) else 0
            if size > _BATCH_BYTES * share or time.monotonic() > deadline:
                return

    def _digests(self, known: Known | None) -> dict[int, bytes]:
        """Only a large note keeps its unchanged passages. Another gets a new id, and so counts as recent."""
        if known is None or known.size < _LARGE_NOTE_BYTES:
            return {}
        sql = "SELECT id - ?1, digest FROM passages WHERE id >= ?1 AND id < ?2"
        return dict(self._database.rows(sql, (known.id << PASSAGE_BITS, known.id + 1 << PASSAGE_BITS)))


def _read_entry(
    vault: VaultDir, path: str, known_version: str, digests: dict[int, bytes], parsed: Revision | None
) -> IndexEntry | Unparsed | None:
    if not names.is_note_path(path):
        status = _regular_status(vault, path)
        return status and IndexEntry(
            path, files.stamp(status), status.st_mtime, status.st_size, is_note=False
        )
    try:
        data, status = vault.read(path)
    except NotANote:
        return _unread(vault, path, "too large to read")
    except OSError as error:
        if files.is_absent(error):
            return None
        if error.errno in _FILE_ERRORS:
            return _unread(vault, path, "unreadable", try_again=True)
        raise
    entry = IndexEntry(path, _lasting_stamp(status), status.st_mtime, len(data), version=content_hash(data))
    if entry.version == known_version:
        return entry
    entry.revision_key = revision_key(path, blob_id(data))
    if is_binary(data):
        entry.problem, data = "not text", b""
    revision = parsed if parsed and (parsed.path, parsed.data) == (path, data) else Revision(path, data)
    return Unparsed(entry, revision, digests)


def _unread(vault: VaultDir, path: str, problem: str, *, try_again: bool = False) -> IndexEntry | None:
    """Still found by its name, and a target for links."""
    status = _regular_status(vault, path)
    if status is None:
        return None
    stamp = "" if try_again else files.stamp(status)
    return describe(
        IndexEntry(path, stamp, status.st_mtime, status.st_size, problem=problem), parse_note(""), {}
    )


def _regular_status(vault: VaultDir, path: str) -> os.stat_result | None:
    try:
        status = vault.status(path)
    except PermissionError:
        return None
    return status if status and stat.S_ISREG(status.st_mode) else None


def _lasting_stamp(status: os.stat_result) -> str:
    """A file changed within this tick of the clock could change again and keep its metadata."""
    is_coarse = status.st_ctime_ns % 1_000_000 == 0
    tick = _CLOCK_TICK_SECONDS if is_coarse else 0.05
    return "" if abs(time.time() - status.st_ctime) < tick else files.stamp(status)
