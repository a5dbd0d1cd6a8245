"""Reads the usage spool: who is active, what they say they changed, and a log of what they used."""

import os
import stat
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass

from kbnode.keeper.sandbox.history.commits import MIXED, Author, Evidence
from kbnode.keeper.sandbox.history.missed_writes import ReportedWrite, ReportedWrites
from kbnode.keeper.sandbox.timings import Timings
from kbnode.keeper.workspace import Workspace
from kbvault.errors import NotANote
from kbvault.markdown.credentials import without_secrets
from kbvault.markdown.encoding import content_hash
from kbvault.paths import layout
from kbvault.store import spool, state_files
from kbvault.store.bounded import remember
from kbvault.store.files import VaultDir, split
from kbwire.keeper.messages import DisputedNote, Usage, UsageRecord

LOG_BYTES = 8 * 1024 * 1024  # for each of the log's two files
MOST_SESSIONS_PER_AGENT = 100
_LARGEST_SPOOL_FILE = 1024 * 1024
_CLAIM_SECONDS = 15.0
_MOST_CLAIMS = 5000
_FORGET_SECONDS = 600.0


@dataclass
class OpenSession:
    agent: str
    inode: int
    started: int
    seen: int
    client: str = ""
    offset: int = 0
    ended: bool = False
    wrote: bool = False


class UsageLog:
    def __init__(
        self, workspace: Workspace, vault: VaultDir, timings: Timings, changed: threading.Event
    ) -> None:
        self._changed = changed
        self._workspace = workspace
        self._vault = vault
        self._timings = timings
        self._files = (workspace.state / "usage.1.jsonl", workspace.state / "usage.jsonl")
        self._state_file = workspace.state / "sessions.json"
        self._lock = threading.RLock()
        self._claims: dict[tuple[str, str], tuple[str, float]] = {}
        self._writers: dict[str, dict[str, float]] = {}
        self._listeners: list[Callable[[UsageRecord], None]] = []
        self.error_changes = 0  # rises whenever the records of errors change
        self.has_files_to_remove = False
        saved = state_files.load(self._state_file)
        self._sessions = {name: OpenSession(**values) for name, values in saved.get("sessions", {}).items()}
        self.last_seen: dict[str, int] = saved.get("last_seen", {})

    def active(self) -> dict[str, OpenSession]:
        """List the agent sessions that are open now, by id."""
        silent_since = time.time() - self._timings.silence
        with self._lock:
            return {key: s for key, s in self._sessions.items() if not s.ended and s.seen > silent_since}

    def records(self, since: float = 0) -> Iterator[UsageRecord]:
        """Yield the records, oldest first, without heartbeats."""
        for file in self._files:
            for record in state_files.read_lines(file):
                if record["time"] >= since:
                    # A stored search may hold a secret of a shape that was not known then.
                    use = UsageRecord(**record)
                    yield use._replace(query=without_secrets(use.query)) if use.query else use

    def since(self, moment: int, disputed: list[DisputedNote]) -> Usage:
        """Return the records from a time up to this instant."""
        self.collect()
        agents = [agent.name for agent in self._workspace.agents]
        return Usage(list(self.records(moment)), agents, self._workspace.settings.record_queries, disputed)

    def subscribe(self, listener: Callable[[UsageRecord], None]) -> None:
        """Give a listener the records so far, then each as it comes."""
        with self._lock:
            for use in self.records():
                listener(use)
            self._listeners.append(listener)

    def rewrite(self, change: Callable[[list[UsageRecord]], list[UsageRecord]]) -> None:
        with self._lock:
            uses = change(list(self.records()))
            state_files.replace(self._files[1], state_files.as_lines(map(_as_record, uses)))
            self._files[0].unlink(missing_ok=True)
            self.error_changes += 1

    def claimant(self, path: str, content: bytes | None, when: float) -> Author | None:
        """Find the agent that says it made this change. A claim serves once."""
        versions = ("deleted",) if content is None else (content_hash(content), "moved")
        with self._lock:
            if self._changed.is_set():
                self.collect()
            for version in versions:
                agent, claimed_at = self._claims.pop((path, version), ("", 0.0))
                if agent and abs(claimed_at - when) < _CLAIM_SECONDS:
                    return (
                        MIXED if content and self._has_rival(path, agent) else Author(agent, Evidence.CLAIMED)
                    )
        return None

    def _has_rival(self, path: str, agent: str) -> bool:
        """Whether another agent says that it wrote the note just then, so the change may be both's."""
        writers = self._writers.get(path, {})
        return any(
            other != agent and abs(at - writers.get(agent, 0)) < self._timings.overdue
            for other, at in writers.items()
        )

    def collect(self) -> None:
        with self._lock:
            self._changed.clear()
            self.has_files_to_remove = False
            before = self._state()
            present = set()
            for path, session_id, status in self._spool_files():
                present.add(session_id)
                with suppress(OSError, NotANote):
                    self._consume(path, session_id, status)
            for session_id in self._sessions.keys() - present - self.active().keys():
                del self._sessions[session_id]
            if (state := self._state()) != before:
                state_files.save(self._state_file, state)

    def reported_writes(self) -> ReportedWrites:
        """Read the newest writes that the spool tells of."""
        found: ReportedWrites = {}
        newest_first = sorted(self._spool_files(), key=lambda file: -file[2].st_ctime)
        taken: Counter[str] = Counter()
        for path, _, status in newest_first:
            agent = self._workspace.agent_with(status.st_uid)
            if not agent or taken[agent] >= _MOST_CLAIMS:
                continue
            with suppress(OSError, NotANote), open(self._vault.open(path), "rb") as file:
                lines = file.read(_LARGEST_SPOOL_FILE).splitlines()[taken[agent] - _MOST_CLAIMS :]
                taken[agent] += len(lines) + 1
                for said in filter(None, map(spool.parse_line, lines)):
                    if said.event == "write":
                        writes = found.setdefault(said.path, {}).setdefault(said.note_version, set())
                        writes.add(ReportedWrite(agent, said.old_version))
        return found

    def _spool_files(self) -> Iterator[tuple[str, str, os.stat_result]]:
        for path, status in self._vault.entries(layout.SPOOL_FOLDER):
            session_id = spool.session_of(split(path)[1])
            # The guard removes what is no spool file at all.
            if session_id and stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
                yield path, session_id, status

    def _state(self) -> dict[str, object]:
        sessions = {session_id: asdict(session) for session_id, session in self._sessions.items()}
        return {"sessions": sessions, "last_seen": dict(self.last_seen)}

    def _consume(self, path: str, session_id: str, status: os.stat_result) -> None:
        now = time.time()
        session = self._session(session_id, status)
        if session is None:
            self._vault.remove(path)
            return
        if status.st_ino != session.inode or status.st_size < session.offset:
            session.inode, session.offset = status.st_ino, 0
        junk = status.st_size > session.offset and not self._read(path, session_id, session)
        age = now - status.st_ctime
        # Until its writes are committed, the file is the only record of their author on a disk.
        is_needed = session.wrote and age < 3 * self._timings.commit
        finished = (session.ended and not is_needed) or age > _FORGET_SECONDS
        if junk or finished or status.st_size > _LARGEST_SPOOL_FILE:
            self._vault.remove(path)
            session.offset = 0
        elif session.ended:
            self.has_files_to_remove = True

    def _session(self, session_id: str, status: os.stat_result) -> OpenSession | None:
        agent = self._workspace.agent_with(status.st_uid)
        if session := self._sessions.get(session_id):
            return session if session.agent == agent else None
        if agent is None or sum(s.agent == agent for s in self._sessions.values()) >= MOST_SESSIONS_PER_AGENT:
            return None
        self._sessions[session_id] = OpenSession(agent, status.st_ino, started=0, seen=0)
        return self._sessions[session_id]

    def _read(self, path: str, session_id: str, session: OpenSession) -> bool:
        """Take in the file's new lines. False if it must go, since it holds junk or a secret."""
        with open(self._vault.open(path), "rb") as file:
            data = os.pread(file.fileno(), _LARGEST_SPOOL_FILE, session.offset)
            arrived = os.fstat(file.fileno()).st_ctime
        *lines, unfinished = data.split(b"\n")
        session.offset += len(data) - len(unfinished)
        uses: list[UsageRecord] = []
        may_stay = len(unfinished) <= spool.MAX_LINE_BYTES
        for line in lines:
            if (said := spool.parse_line(line)) is None:
                may_stay = False
                break
            record = said.blanked()
            may_stay &= record == said
            self._apply(record, session, arrived)
            if record.event != "heartbeat":
                uses.append(self._as_use(record, session_id, session, arrived))
        self._log(uses)
        return may_stay

    def _apply(self, record: spool.SpoolRecord, session: OpenSession, arrived: float) -> None:
        if not session.started:
            session.started = int(arrived)
        session.seen = self.last_seen[session.agent] = int(arrived)
        session.client = record.client or session.client
        session.ended = record.event == "end"
        claims = {
            "write": [(record.path, record.note_version)],
            "delete": [(record.path, "deleted")],
            "move": [(record.path, record.note_version or "moved"), (record.old_path, "deleted")],
        }
        if record.event == "write":
            session.wrote = True
            writers = self._writers.get(record.path, {}) | {session.agent: arrived}
            remember(self._writers, record.path, writers, _MOST_CLAIMS)
        for claim in claims.get(record.event, ()):
            remember(self._claims, claim, (session.agent, arrived), _MOST_CLAIMS)

    def _as_use(
        self, record: spool.SpoolRecord, session_id: str, session: OpenSession, arrived: float
    ) -> UsageRecord:
        if not self._workspace.settings.record_queries:
            record = record._replace(query="", signature="")
        said = {name: value for name, value in record._asdict().items() if name in UsageRecord._fields}
        return UsageRecord(session=session_id, **said)._replace(time=int(arrived), agent=session.agent)

    def _log(self, uses: list[UsageRecord]) -> None:
        for listener in self._listeners:
            for use in uses:
                listener(use)
        if uses:
            older, current = self._files
            state_files.append_lines(current, map(_as_record, uses))
            if current.stat().st_size > LOG_BYTES:
                current.replace(older)
            self.error_changes += any(use.signature for use in uses)


def _as_record(use: UsageRecord) -> dict[str, object]:
    return {
        key: value for key, value in use._asdict().items() if value != UsageRecord._field_defaults.get(key)
    }
