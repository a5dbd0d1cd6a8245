"""For the report: which notes fix which, and the errors that came back although a fix was there."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kbfleet.vaults.results import Version
from kbvault.markdown import cures
from kbvault.markdown.note import Note
from kbvault.markdown.property_links import FIXES, named_notes
from kbvault.markdown.quoted_errors import quoted_errors
from kbvault.markdown.resolve import Resolver
from kbvault.paths import layout, names
from kbvault.store.spool import as_signature
from kbwire.keeper.meetings import meetings
from kbwire.keeper.messages import UsageRecord


@dataclass(frozen=True)
class RepeatedError:
    """An error that agents met when the vault already had its fix."""

    error: str  # empty where queries are not recorded
    fix: str
    times: int
    agents: tuple[str, ...]


class Fixes:
    """Takes the notes one at a time, and keeps of each only what it says of errors and of other notes."""

    def __init__(self) -> None:
        self._declared: dict[str, list[str]] = {}
        self._wordings: dict[str, set[tuple[str, cures.Wording]]] = {}
        self._holders: dict[str, list[str]] = defaultdict(list)  # by signature

    def see(self, path: str, note: Note) -> None:
        if names.is_platform_path(path):
            return
        self._declared[path] = named_notes(note.frontmatter.properties, FIXES)
        self._wordings[path] = cures.wordings(note.text, note.links)
        for quoted in quoted_errors(note, is_issue=layout.kind_of(path) == "issues"):
            for line in quoted.output.errors:
                self._holders[as_signature(line, line.line)].append(path)

    def by_issue(self, resolver: Resolver) -> dict[str, list[str]]:
        """Return the fixes of each note that has any."""
        said = {path: cures.by_note(own, path, resolver) for path, own in self._wordings.items()}
        pairs = {(path, other) for path in said for other in said[path] if other in said and other != path}
        found = defaultdict(list)
        for fix, issue in sorted(
            pair for one, other in pairs if other for pair in ((one, other), (other, one))
        ):
            declared = {resolver.resolve(name, fix) or fix for name in self._declared[fix]} - {fix}
            by_fix, by_issue = said[fix].get(issue, ()), said[issue].get(fix, ())
            if cures.claim_of(fix, issue, declared, by_fix, by_issue) is not None:
                found[issue].append(fix)
        return dict(found)

    def met_again(
        self, uses: list[UsageRecord], fixes: Mapping[str, list[str]], log: Sequence[Version]
    ) -> tuple[RepeatedError, ...]:
        """A search's record names the fix that it offered. For a failed command, the history must tell."""
        born = {change.path: version.time for version in log for change in version.changes}  # newest first
        again = defaultdict(list)
        for use in meetings(uses):
            holders = self._holders.get(use.signature, ()) if use.event == "error" else ()
            known = (
                fix
                for path in holders
                for fix in fixes.get(path, [] if layout.kind_of(path) == "issues" else [path])
                if born.get(fix, 0) <= use.time
            )
            if use.match == "same" and (fix := use.fix or next(known, "")):
                again[use.signature or fix].append(use._replace(fix=fix))
        found = (
            RepeatedError(same[-1].signature, same[-1].fix, len(same), tuple(sorted({u.agent for u in same})))
            for same in again.values()
        )
        return tuple(sorted(found, key=lambda error: (-error.times, error.error, error.fix)))
