"""One agent session: what it has read, and its records for the usage spool."""

import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from kbvault.errors import VaultError
from kbvault.paths import layout
from kbvault.search.indexed_vault import IndexedVault
from kbvault.store import spool
from kbvault.store.skeleton import read_settings
from kbvault.tools.seen import SeenNotes

TASK_READS = "task/read"  # in the cache: a line for each note read. Its folder exists only during a task.
_MAX_WAITING_RECORDS = 1000
_CAN_WAIT = frozenset({"read", "search"})  # for the next heartbeat, so that a search costs NFS no write
_GATHER_SECONDS = 0.2


class Session:
    """Records nothing, as suits a health probe or a shell command."""

    def __init__(self, *, is_probe: bool = False) -> None:
        self.is_probe = is_probe
        self.client = ""
        self.seen = SeenNotes()

    def record(self, event: str, **details: Any) -> None:
        """Record an event. `details` are fields of `spool.SpoolRecord`."""

    def end(self) -> None:
        """Record the end of the session without blocking."""

    def finish_writing(self) -> None:
        """Write what waits before the process ends.

        A session that was not ended goes on with the next service.
        """


class RecordedSession(Session):
    """Writes from a thread of its own: a slow or absent vault delays no answer and fails no call.

    Only a note's write is reported before its answer, so that its author outlives a power cut of the node.
    """

    def __init__(self, indexed_vault: IndexedVault, session_id: str) -> None:
        super().__init__()
        self._indexed_vault, self._id = indexed_vault, session_id
        self._agent = spool.as_label(indexed_vault.config.agent)
        self._records: list[spool.SpoolRecord] = []
        self._guard, self._in_order = threading.Lock(), threading.Lock()
        self._urgent, self._ending = threading.Event(), threading.Event()
        self.record("start")
        self._thread = threading.Thread(target=self._keep_writing, name="usage", daemon=True)
        self._thread.start()

    def record(self, event: str, **details: Any) -> None:
        if "query" in details:
            details["query"] = spool.as_query(details["query"])
        if event == "read":
            with suppress(OSError), Path(self._indexed_vault.config.cache, TASK_READS).open("ab") as reads:
                reads.write(f"{details['path']}\n".encode(errors="replace"))
        with self._guard:
            if len(self._records) < _MAX_WAITING_RECORDS:
                self._records.append(spool.SpoolRecord(event, round(time.time(), 3), self._agent, **details))
            if event not in _CAN_WAIT or len(self._records) > _MAX_WAITING_RECORDS // 2:
                self._urgent.set()
        if "old_version" in details:
            self._flush()

    def end(self) -> None:
        self.record("end")
        self._ending.set()

    def finish_writing(self) -> None:
        self._ending.set()
        self._urgent.set()
        self._thread.join(timeout=3)

    def _keep_writing(self) -> None:
        is_last = False
        while not is_last:
            is_silent = not self._urgent.wait(spool.HEARTBEAT_SECONDS)
            is_last = self._ending.wait(_GATHER_SECONDS)
            if is_silent or self._urgent.is_set():
                self._flush()

    def _flush(self) -> None:
        with self._in_order:
            with self._guard:
                self._urgent.clear()
                records, self._records = self._records, []
            if not self._write(records):
                with self._guard:
                    self._records = (records + self._records)[: _MAX_WAITING_RECORDS // 2]

    def _write(self, records: list[spool.SpoolRecord]) -> bool:
        with suppress(OSError, VaultError), self._indexed_vault.open() as vault:
            if not records:
                if vault.status(layout.JOURNAL_FOLDER) is None:
                    return True  # no keeper listens for heartbeats
                records = [spool.SpoolRecord("heartbeat", round(time.time(), 3), self._agent)]
            has_queries = any(record.query or record.signature for record in records)
            if has_queries and not read_settings(vault).record_queries:
                records = [record._replace(query="", signature="") for record in records]
            client = spool.as_label(self.client)
            # A plain folder of notes has no spool, and is not given one.
            with suppress(FileNotFoundError):
                spool.append(vault, self._id, [record._replace(client=client) for record in records])
            return True
        return False
