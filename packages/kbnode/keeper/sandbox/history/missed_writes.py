"""The authors of the writes that the history missed, since the keeper was stopped or lost power.

Who wrote what is known only in memory until its commit. But a server reports each write to the spool before
it answers, and the versions that appends made are beginnings of the note, so they can be found again.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kbnode.keeper.sandbox.history.commits import MIXED, Author, Evidence
from kbvault.markdown.encoding import content_hash, hashes_of_beginnings


class ReportedWrite(NamedTuple):
    agent: str
    old_version: str  # empty for a new note


ReportedWrites = dict[str, dict[str, set[ReportedWrite]]]  # by path, then by the version that each made


def missed_versions(
    recorded: bytes | None, present: bytes, reported: Mapping[str, set[ReportedWrite]]
) -> Iterator[tuple[bytes, Author]]:
    """Yield the versions after `recorded` that are accounted for, oldest first.

    `reported` is by the version that each write made. A write counts only if the version that it replaced is
    known too. Otherwise its agent would be named for the lines of others.
    """
    last = "" if recorded is None else content_hash(recorded)
    passed: dict[str, int] = {}  # the lengths of the beginnings since `last`
    has_grown = present.startswith(recorded or b"")
    start = len(recorded or b"") if has_grown else 0
    for version, length in hashes_of_beginnings(present):
        if length <= start:
            continue
        if len(writes := reported.get(version, set())) == 1:
            ((agent, old_version),) = writes
            if has_grown and old_version in passed:
                yield present[: passed[old_version]], MIXED
                last = old_version
            if old_version == last:
                yield present[:length], Author(agent, Evidence.CLAIMED)
                last, passed, has_grown = version, {}, True
                continue
        passed[version] = length
