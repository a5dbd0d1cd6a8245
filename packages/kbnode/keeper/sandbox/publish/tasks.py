"""The task history. The log in the state folder is the truth; the notes are drawn from it."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import filterfalse
from typing import Any, NamedTuple

from kbnode.keeper.sandbox.publish import pages
from kbnode.keeper.sandbox.publish.publisher import Publisher
from kbnode.keeper.workspace import Workspace
from kbvault.errors import OperationFailed
from kbvault.markdown.content_rules import secrets
from kbvault.markdown.credentials import without_secrets
from kbvault.markdown.escaping import inline, note_link
from kbvault.paths import layout
from kbvault.store import state_files
from kbvault.text.i18n import page_heading, phrase
from kbwire.errors import Refused
from kbwire.keeper.messages import RecordTask, TaskEntry
from kbwire.tasks import ID, MAX_SUMMARY_CHARACTERS

PAGE = f"{layout.TASK_HISTORY}.md"
ROLLED_FOLDER = layout.TASK_HISTORY
ENTRIES_PER_FILE = 100
LIMITS = {"title": 200, "outcome": 40, "summary": MAX_SUMMARY_CHARACTERS}


class TaskRecord(NamedTuple):
    id: str
    event: str  # start or finish
    time: int
    agent: str
    title: str
    outcome: str = ""
    summary: str = ""
    # Of a task that the platform gave to an agent's program:
    timeout: int = 0
    digest: str = ""  # of its prompt
    tokens: int = 0
    read: tuple[str, ...] = ()
    written: tuple[str, ...] = ()
    without_vault: bool = False
    queued: bool = False  # by the task service, which will tell of its end

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "TaskRecord":
        record = cls(**saved)
        return record._replace(read=tuple(record.read), written=tuple(record.written))

    def without_links(self, is_unwanted: Callable[[str], bool]) -> "TaskRecord":
        read, written = (tuple(filterfalse(is_unwanted, paths)) for paths in (self.read, self.written))
        return self._replace(read=read, written=written)


class TaskLog:
    def __init__(self, workspace: Workspace, publisher: Publisher) -> None:
        self._workspace = workspace
        self._publisher = publisher
        self._file = workspace.state / "tasks.jsonl"
        self._lock = threading.RLock()
        self._rolled = 0
        self._load([TaskRecord.from_dict(record) for record in state_files.read_lines(self._file)])
        # Release 0.1.0 followed its tasks itself, and nobody will tell of their end now.
        self.interrupt(start for start in self.unfinished() if not start.queued)

    def entries(self) -> list[TaskRecord]:
        with self._lock:
            return list(self._entries.values())

    def unfinished(self) -> list[TaskRecord]:
        """List the starts of the tasks that the platform gave, and that have not ended."""
        with self._lock:
            return list(self._unfinished.values())

    def pair(self, task_id: str) -> tuple[TaskRecord | None, TaskRecord | None]:
        with self._lock:
            return self._entries.get((task_id, "start")), self._entries.get((task_id, "finish"))

    def pairs(self) -> list[tuple[TaskRecord, TaskRecord | None]]:
        """List each task's first entry with its finish, oldest first."""
        with self._lock:
            both = map(self.pair, dict.fromkeys(task_id for task_id, _ in self._entries))
            return [(first, end) for start, end in both if (first := start or end)]

    def record(self, request: RecordTask) -> TaskEntry:
        """Add an operator's entry, unless it is there already, and publish the notes."""
        if request.id in self._unfinished:
            raise Refused(f"Task {request.id} is running in the queue.", "End it with `kbfleet task cancel`.")
        entry, is_new = self.enter(TaskRecord(**vars(request), time=int(time.time())))
        try:
            self.publish()
        except OSError as error:
            raise OperationFailed(
                f"The task is recorded, but its note cannot be written yet: {error.strerror}.",
                "The keeper writes it as soon as it can.",
            ) from None
        texts = (entry.agent, entry.title, entry.outcome, entry.summary)
        return TaskEntry(entry.id, request.event, entry.time, *texts, added=is_new)

    def interrupt(self, starts: Iterable[TaskRecord]) -> None:
        for start in starts:
            self.enter(TaskRecord(start.id, "finish", int(time.time()), "", "", "interrupted"))

    def enter(self, entry: TaskRecord) -> tuple[TaskRecord, bool]:
        """Return the entry as recorded, and whether it is new. A finish may leave out what its start has."""
        with self._lock:
            start = self._entries.get((entry.id, "start"))
            if start:
                entry = entry._replace(agent=entry.agent or start.agent, title=entry.title or start.title)
                if entry.agent != start.agent:
                    raise Refused(f"Task {entry.id} belongs to {start.agent}.", "Give this task another id.")
            if known := self._entries.get((entry.id, entry.event)):
                if known._replace(time=0, timeout=0) != entry._replace(time=0, timeout=0):
                    raise Refused(
                        f"Task {entry.id} already has a {entry.event}, with other text.",
                        "Entries never change: give a new task a new id.",
                    )
                return known, False
            self._check(entry, has_start=start is not None)
            state_files.append_lines(self._file, [entry._asdict()], durable=True)
            self._take(entry)
            return entry, True

    def _take(self, entry: TaskRecord) -> None:
        self._entries[entry.id, entry.event] = entry
        self._stale = True
        if (entry.id, "finish") in self._entries:
            self._unfinished.pop(entry.id, None)
        elif entry.timeout:
            self._unfinished[entry.id] = entry

    def rewrite(self, change: Callable[[list[TaskRecord]], list[TaskRecord]]) -> None:
        with self._lock:
            entries = change(self.entries())
            state_files.replace(
                self._file, state_files.as_lines(entry._asdict() for entry in entries), durable=True
            )
            self._load(entries)

    def publish(self) -> None:
        """Draw the notes. The live one keeps the latest 100 to 199 entries, newest first."""
        with self._lock:
            if not self._stale:
                return
            entries = self.entries()
            language = self._workspace.settings.language
            title = phrase("Task history", language)
            rolled = max(0, len(entries) // ENTRIES_PER_FILE - 1)
            firsts = entries[: rolled * ENTRIES_PER_FILE : ENTRIES_PER_FILE]
            paths = [
                f"{ROLLED_FOLDER}/{_day(first)}-{number:04}.md" for number, first in enumerate(firsts, 1)
            ]
            self._publisher.keep_only(ROLLED_FOLDER, set(paths))
            for number in range(self._rolled, rolled):
                part = entries[number * ENTRIES_PER_FILE :][:ENTRIES_PER_FILE]
                text = page_heading(f"{title} {_day(part[0])}", language) + _render(part, language)
                self._publisher.publish(paths[number], text)
                self._rolled = number + 1
            earlier = f"{phrase('Earlier entries', language)}: `{ROLLED_FOLDER}/`\n\n" if rolled else ""
            live = _render(entries[rolled * ENTRIES_PER_FILE :], language)
            self._publisher.publish(PAGE, page_heading(title, language) + earlier + live)
            self._stale = False

    def _load(self, entries: list[TaskRecord]) -> None:
        self._entries: dict[tuple[str, str], TaskRecord] = {}
        self._unfinished: dict[str, TaskRecord] = {}
        self._rolled = 0
        self._stale = True
        for entry in entries:
            # A stored entry may hold a secret of a shape that was not known then.
            title, outcome, summary = map(without_secrets, (entry.title, entry.outcome, entry.summary))
            self._take(entry._replace(title=title, outcome=outcome, summary=summary))

    def _check(self, entry: TaskRecord, *, has_start: bool) -> None:
        if findings := secrets(entry.id):
            raise Refused(f"The task's id holds {findings[0]}")
        if not ID.fullmatch(entry.id):
            raise Refused(f"{entry.id!r} cannot be a task id.", "Use up to 100 letters, digits and _.:@/-")
        if entry.event == "finish" and not has_start and not (entry.agent and entry.title):
            raise Refused(
                f"No task {entry.id} was started.", "Check the id, or also give the agent and title."
            )
        agents = [agent.name for agent in self._workspace.agents]
        if not (has_start or entry.queued) and entry.agent not in agents:
            raise Refused(
                f"{self._workspace.name} has no agent {entry.agent!r}.",
                f"Its agents are: {', '.join(agents)}.",
            )
        if not entry.title.strip():
            raise Refused("A task needs a title.")
        for field, limit in LIMITS.items():
            text = getattr(entry, field)
            if len(text) > limit:
                raise Refused(f"The {field} has {len(text):,} characters.", f"Keep it to {limit:,}.")
            if findings := secrets(text):
                raise Refused(f"The {field} holds {findings[0]}")


def _day(entry: TaskRecord) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(entry.time))


def _render(entries: Sequence[TaskRecord], language: str) -> str:
    blocks = []
    for entry in reversed(entries):
        outcome = inline(entry.outcome) if entry.event == "finish" else phrase("started", language)
        facts = {
            "Task": f"`{entry.id}`",
            "Outcome": outcome,
            "Tokens": str(entry.tokens or ""),
            "Vault": phrase("not reached", language) if entry.without_vault else "",
            "Notes read": ", ".join(map(note_link, entry.read)),
            "Notes written": ", ".join(map(note_link, entry.written)),
        }
        blocks.append(
            f"## {pages.moment(entry.time)} · {inline(entry.agent)} · {inline(entry.title)}\n\n"
            + "".join(f"- {phrase(name, language)}: {value}\n" for name, value in facts.items() if value)
            + (f"\n{pages.quoted(entry.summary)}" if entry.summary.strip() else "")
        )
    return "\n".join(blocks)
