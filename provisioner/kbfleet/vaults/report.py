"""What the agents really search for, read and write. Worked out on the operator's computer."""

import time
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kbfleet.vaults.report_fixes import Fixes, RepeatedError
from kbfleet.vaults.results import Version
from kbvault.markdown.encoding import decode
from kbvault.markdown.note import all_links, parse_note
from kbvault.markdown.ratings import is_ratings_note
from kbvault.markdown.resolve import Resolver, link_key
from kbvault.paths import layout, names
from kbvault.text.i18n import day_of
from kbvault.text.normalize import plain
from kbwire.keeper.messages import DisputedNote, Usage, UsageRecord
from kbwire.tasks.messages import AgentTask

_COUNTED = {"start": "sessions", "search": "searches", "read": "reads"}


@dataclass(frozen=True)
class FailedSearch:
    query: str
    times: int
    agents: tuple[str, ...]
    error: str = ""  # its signature, by which searches that hold an error are grouped
    look_alikes: int = 0  # how many times a note had only a similar error


@dataclass(frozen=True)
class NoteReads:
    path: str
    reads: int
    readers: tuple[str, ...]


@dataclass(frozen=True)
class Activity:
    agent: str
    day: str  # in UTC
    sessions: int = 0
    searches: int = 0
    reads: int = 0
    writes: int = 0


@dataclass(frozen=True)
class Handover:
    """A note that one agent wrote and another then read."""

    path: str
    writer: str
    reader: str
    reads: int


@dataclass(frozen=True)
class BrokenLink:
    path: str
    target: str


@dataclass(frozen=True)
class TaskUse:
    """How many of the tasks that began and ended in the period used the vault."""

    tasks: int = 0
    searched: int = 0
    wrote: int = 0  # a note; a rating does not count
    searched_or_wrote: int = 0
    share: float = 0.0  # of the tasks, from 0 to 1, that searched or wrote


@dataclass(frozen=True)
class UsageReport:
    workspace: str
    since: int
    until: int
    agents: tuple[str, ...]
    queries_recorded: bool
    searches: int
    searches_without_hits: int
    failed_searches: tuple[FailedSearch, ...]
    notes_by_reads: tuple[NoteReads, ...]  # every note, most read first
    activity: tuple[Activity, ...]
    handovers: tuple[Handover, ...]
    issues_without_fix: tuple[str, ...]
    broken_links: tuple[BrokenLink, ...]
    disputed_notes: tuple[DisputedNote, ...] = ()
    errors_met_again: tuple[RepeatedError, ...] = ()
    task_use: TaskUse = TaskUse()


def build_report(
    workspace: str,
    since: int,
    usage: Usage,
    log: Sequence[Version],
    notes: Iterable[tuple[str, bytes]],
    tasks: Sequence[AgentTask],
) -> UsageReport:
    """`log` and `tasks` are newest first."""
    targets: dict[str, list[str]] = {}
    fixes = Fixes()
    named = defaultdict(list)
    for path, data in notes:
        named[link_key(path)].append(path)
        if not is_ratings_note(path):
            text = decode(data).text
            targets[path] = [link.target for link in all_links(text)]
            fixes.see(path, parse_note(text, path))
    resolver = Resolver(lambda key: named.get(key, ()))
    fixed = fixes.by_issue(resolver)
    uses = usage.uses
    searches = [use for use in uses if use.event == "search"]
    failed = [use for use in searches if not use.hits or use.match == "similar"]
    reads = [use for use in uses if use.event == "read" and use.path in targets]
    # People and the platform have a colon in their names.
    by_agents = [version for version in log if version.author and ":" not in version.author]
    in_period = [version for version in by_agents if version.time >= since]
    activity = _activity(uses, in_period)
    return UsageReport(
        workspace=workspace,
        since=since,
        until=int(time.time()),
        agents=tuple(sorted({*usage.agents, *(day.agent for day in activity)})),
        queries_recorded=usage.queries,
        searches=len(searches),
        searches_without_hits=len(failed),
        failed_searches=_failed_searches(failed),
        notes_by_reads=_notes_by_reads([path for path in targets if not names.is_platform_path(path)], reads),
        activity=activity,
        handovers=_handovers(by_agents, reads),
        issues_without_fix=tuple(sorted(path for path in targets if _is_issue(path) and path not in fixed)),
        broken_links=_broken_links(targets, resolver),
        disputed_notes=tuple(usage.disputed),
        errors_met_again=fixes.met_again(uses, fixed, log),
        task_use=_task_use([task for task in tasks if task.started >= since and task.ended], uses, in_period),
    )


def _broken_links(targets: dict[str, list[str]], resolver: Resolver) -> tuple[BrokenLink, ...]:
    return tuple(
        BrokenLink(path, target)
        for path in sorted(path for path in targets if not names.is_platform_path(path))
        for target in dict.fromkeys(filter(None, targets[path]))
        # Attachments stay on people's computers.
        if not resolver.resolve(target, path) and not names.has_other_file_type(target)
    )


def _is_issue(path: str) -> bool:
    return layout.kind_of(path) == "issues" and not layout.in_archive_folder(path)


def _failed_searches(failed: list[UsageRecord]) -> tuple[FailedSearch, ...]:
    alike = defaultdict(list)
    for use in failed:
        if use.signature or use.query:
            alike[use.signature or " ".join(plain(use.query).split())].append(use)
    found = (
        FailedSearch(
            same[0].query,
            len(same),
            _agents(same),
            same[0].signature,
            sum(use.match == "similar" for use in same),
        )
        for same in alike.values()
    )
    return tuple(sorted(found, key=lambda search: (-search.times, search.error or search.query)))


def _task_use(tasks: Sequence[AgentTask], uses: list[UsageRecord], versions: list[Version]) -> TaskUse:
    """An agent does one task at a time, so of two that were open it was at the one given first."""
    queues = defaultdict(list)
    for task in tasks[::-1]:
        queues[task.agent].append(task)

    def at_work(moments: Iterable[tuple[str, int]]) -> set[str]:
        return {
            next((task.id for task in queues[agent] if task.started <= when <= (task.ended or 0)), "")
            for agent, when in set(moments)
        } - {""}

    searched = at_work((use.agent, use.time) for use in uses if use.event == "search")
    writes = [(use.agent, use.time, use.path) for use in uses if use.event == "write"]
    writes += ((one.author, one.time, change.path) for one in versions for change in one.changes)
    wrote = at_work((agent, when) for agent, when, path in writes if not is_ratings_note(path))
    either = len(searched | wrote)
    return TaskUse(len(tasks), len(searched), len(wrote), either, round(either / max(len(tasks), 1), 3))


def _notes_by_reads(paths: list[str], reads: list[UsageRecord]) -> tuple[NoteReads, ...]:
    by_note = defaultdict(list)
    for use in reads:
        by_note[use.path].append(use)
    notes = (NoteReads(path, len(by_note[path]), _agents(by_note[path])) for path in paths)
    return tuple(sorted(notes, key=lambda note: (-note.reads, note.path)))


def _activity(uses: list[UsageRecord], versions: list[Version]) -> tuple[Activity, ...]:
    """Writes come from the history, so those made without the MCP server count too."""
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for use in uses:
        if use.event in _COUNTED:
            counts[use.agent, day_of(use.time)][_COUNTED[use.event]] += 1
    for version in versions:
        counts[version.author, day_of(version.time)]["writes"] += len(version.changes)
    return tuple(Activity(agent, day, **counts[agent, day]) for agent, day in sorted(counts))


def _handovers(log: list[Version], reads: list[UsageRecord]) -> tuple[Handover, ...]:
    writes = defaultdict(list)
    for version in reversed(log):
        for change in version.changes:
            if change.kind != "deleted":
                writes[change.path].append(version)
    counts: Counter[tuple[str, str, str]] = Counter()
    for use in reads:
        versions = writes.get(use.path, [])
        if earlier := bisect_right(versions, use.time, key=lambda version: version.time):
            counts[use.path, versions[earlier - 1].author, use.agent] += 1
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return tuple(
        Handover(path, writer, reader, n) for (path, writer, reader), n in ranked if writer != reader
    )


def _agents(uses: list[UsageRecord]) -> tuple[str, ...]:
    return tuple(sorted({use.agent for use in uses}))
