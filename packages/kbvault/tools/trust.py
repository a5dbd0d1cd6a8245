"""Which notes to believe: their ratings, and the fixes of an issue, best first."""

import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from kbvault.errors import VaultError
from kbvault.markdown import cures
from kbvault.markdown.cures import Claim, Wording
from kbvault.markdown.property_links import DUPLICATE_OF, FIXES, named_notes
from kbvault.markdown.ratings import Standing, standing_of
from kbvault.memory.editions import edition_of, editions_of
from kbvault.memory.rules import places, properties
from kbvault.paths import layout
from kbvault.search.indexed_vault import IndexedVault
from kbvault.search.ranking import Candidate
from kbvault.store.bounded import remember
from kbvault.store.note import Revision, load
from kbvault.tools.recall import Fate, fate_of

_MOST_LINKS = 50  # followed from one issue
_MOST_LINKS_READ = 1000  # of one note, for what it says of them
_MOST_REMEMBERED = 2000
_DUPLICATE_OF = re.compile(
    r"(?:duplicat|doublon|same as|identique)[^\n\[]{0,40}\[\[([^\n\]|#]+)", re.IGNORECASE
)
_Fact = TypeVar("_Fact")
# What was worked out from a note's file, by function, path and version: a search seldom opens a file.
_remembered: dict[str, Any] = {}
_remembering = threading.Lock()


class Fix(NamedTuple):
    path: str
    standing: Standing
    fate: Fate
    is_archived: bool
    modified: float
    applies_to: str = ""
    edition: str = ""

    @property
    def warning(self) -> str:
        """Why not to try it, in a word, or nothing."""
        if self.fate.superseded_by or self.fate.expired:
            return "superseded" if self.fate.superseded_by else "expired"
        if self.standing.is_discredited:
            return "failed" if self.standing.failed else "outdated"
        return "archived" if self.is_archived else ""


class Trust:
    """Make one for each call. It may read notes, so use it outside a transaction."""

    def __init__(self, indexed_vault: IndexedVault) -> None:
        self._indexed_vault, self._catalog = indexed_vault, indexed_vault.catalog
        self._resolver = self._catalog.resolver()

    def standing(self, path: str) -> Standing:
        return self.standings([path])[path]

    def standings(self, paths: list[str]) -> dict[str, Standing]:
        return dict.fromkeys(paths, Standing()) | {
            path: standing_of(ratings, self._from_file(path, _editions))
            for path, ratings in self._catalog.ratings(paths).items()
        }

    def standing_of(self, revision: Revision) -> Standing:
        """Count the ratings of a text in hand, which the index may not have yet."""
        ratings = self._catalog.ratings([revision.path]).get(revision.path)
        return standing_of(ratings, _worked_out(revision, _editions)) if ratings else Standing()

    def fixes_of(self, issue: str) -> list[Fix]:
        """List the fixes of an issue and of its duplicates, and those that replace them, best first."""
        citing = [path for path in self._catalog.backlinks(issue) if layout.kind_of(path) == "issues"]
        duplicates = [other for other in citing[:_MOST_LINKS] if issue in self._originals(other)]
        claims: dict[str, Claim] = {}
        for same in (issue, *self._originals(issue)[:_MOST_LINKS], *duplicates):
            for path, claim in self._claims(same).items():
                claims[path] = min(claim, claims.get(path, claim))
        fixes = {path: self.as_fix(path) for path in sorted(claims, key=claims.__getitem__)[:_MOST_LINKS]}
        for fix in list(filter(None, fixes.values())):
            if successor := fix.fate.superseded_by:
                claims[successor] = min(claims[fix.path], claims.get(successor, Claim.LINKED))
                fixes[successor] = fixes.get(successor) or self.as_fix(successor)
        return sorted(filter(None, fixes.values()), key=lambda fix: _rank(fix, claims[fix.path]))

    def as_fix(self, path: str) -> Fix | None:
        note = self._catalog.note(path)
        if note is None:
            return None
        said = self._catalog.properties(path)
        return Fix(
            path,
            self.standing(path),
            fate_of(self._catalog, path, said, time.time()),
            bool(note.archived),
            note.modified,
            properties.applies_to(said),
            self._from_file(path, _edition) or "",
        )

    def _claims(self, issue: str) -> dict[str, Claim]:
        catalog, resolver = self._catalog, self._resolver
        citing, cited = catalog.backlinks(issue, "", resolver), catalog.links_from(issue, resolver).resolved
        linked = [path for path in dict.fromkeys([*citing, *cited]) if not places.is_record(path)]
        declared = {
            path: catalog.resolve_all(named_notes(said, FIXES), path, resolver).resolved
            for path, said in catalog.properties_of(linked).items()
        }
        likely = [path for path in declared if issue in declared[path] or cures.may_state_a_cure(path)]
        likely.sort(key=lambda path: (issue not in declared[path], layout.kind_of(path) != "fixes"))
        by_issue = self._wordings(issue) if cited and likely else {}
        claims = {}
        for path in likely[:_MOST_LINKS]:
            by_fix = self._wordings(path) if path in citing and not declared[path] else {}
            claim = cures.claim_of(path, issue, declared[path], by_fix.get(issue, ()), by_issue.get(path, ()))
            if claim is not None:
                claims[path] = claim
        return claims

    def _wordings(self, path: str) -> dict[str | None, set[Wording]]:
        return cures.by_note(self._from_file(path, _wordings) or (), path, self._resolver)

    def _originals(self, path: str) -> list[str]:
        """The notes that this one says it repeats, in a property or in its opening text."""
        in_text = _DUPLICATE_OF.findall(self._catalog.live_text(path))
        targets = [*named_notes(self._catalog.properties(path), DUPLICATE_OF), *map(str.strip, in_text)]
        return self._catalog.resolve_all(targets, path, self._resolver).resolved

    def _from_file(self, path: str, work_out: Callable[[Revision], _Fact]) -> _Fact | None:
        """None if the note cannot be read just now."""
        note = self._catalog.note(path)
        known: _Fact | None = _remembered.get(_key(work_out, path, note.version)) if note else None
        if known is None:
            with suppress(OSError, VaultError), self._indexed_vault.open() as vault:
                if stored := load(vault, path):
                    return _worked_out(stored, work_out)
        return known


def _rank(fix: Fix, claim: Claim) -> tuple[bool, bool, int, Claim, float, str]:
    # Of two notes that only mention an issue, the later is the more likely to be about something else.
    age = fix.modified if claim == Claim.LINKED else -fix.modified
    return bool(fix.warning), claim != Claim.DECLARED, -fix.standing.margin, claim, age, fix.path


def _key(work_out: Callable[[Revision], object], path: str, version: str) -> str:
    return f"{work_out.__name__} {version} {path}"


def _worked_out(revision: Revision, work_out: Callable[[Revision], _Fact]) -> _Fact:
    key = _key(work_out, revision.path, revision.version)
    fact: _Fact = _remembered.get(key) or work_out(revision)
    with _remembering:
        remember(_remembered, key, fact, _MOST_REMEMBERED)
    return fact


def _edition(revision: Revision) -> str:
    return edition_of(revision.path, revision.decoded.text)


def _editions(revision: Revision) -> frozenset[str]:
    return editions_of(revision.decoded.text)


def _wordings(revision: Revision) -> set[tuple[str, Wording]]:
    return cures.wordings(revision.note.text, revision.note.links[:_MOST_LINKS_READ])


def demote_discredited(hits: list[Candidate], standings: dict[str, Standing]) -> None:
    """Put the notes that are rated down after the other close hits, but still before the weak ones."""
    end = max((number for number, hit in enumerate(hits, 1) if hit.is_close), default=0)
    hits[:end] = sorted(hits[:end], key=lambda hit: standings[hit.note.path].is_discredited)
