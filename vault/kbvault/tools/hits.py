"""How a search shows its hits: with their authors, their ratings and their fixes."""

from typing import Any, NamedTuple

from kbvault.index.catalog import OPENING_CHARACTERS
from kbvault.markdown.encoding import content_hash
from kbvault.markdown.ratings import Standing
from kbvault.memory import trust
from kbvault.memory.temperature.recall import Fate
from kbvault.memory.trust import Fix
from kbvault.paths import layout
from kbvault.search.ranking import Candidate
from kbvault.search.searcher import WEAK_HITS
from kbvault.store.authors import Byline
from kbvault.text.formatting import age, one_line, quoted_note, some, timestamp
from kbvault.tools.call import Call
from kbvault.tools.listing import titled


class Hit(NamedTuple):
    passage: Candidate
    snippet: str
    description: str  # of a skill
    byline: Byline
    standing: Standing
    fate: Fate
    supersedes: list[str]
    fixes: list[Fix]

    @property
    def section(self) -> str:
        return "" if self.passage.heading == self.passage.note.title else self.passage.heading

    def as_data(self) -> dict[str, Any]:
        note = self.passage.note
        return {
            "path": note.path,
            "title": note.title,
            "section": self.section,
            "snippet": self.snippet,
            "description": self.description,
            "modified": timestamp(note.modified),
            "score": round(self.passage.score, 3),
            "archived": self.passage.archived,
            "fixes": [fix.path for fix in self.fixes],
            "fix_warnings": {fix.path: fix.warning for fix in self.fixes if fix.warning},
            **self.fate._asdict(),
            "supersedes": self.supersedes,
            **self.byline._asdict(),
            "ratings": self.standing._asdict(),
        }

    def as_text(self, number: int) -> str:
        note = self.passage.note
        facts = [
            f"{number}. {titled(note)}",
            self.section and f'section "{one_line(self.section, 200)}"',
            age(note.modified),
            str(self.byline),
            "archived" * self.passage.archived,
        ]
        lines = [
            " · ".join(filter(None, facts)),
            self.description and f"> {one_line(self.description, 200)}",
            self.snippet and f"> {one_line(self.snippet, 300)}",
            str(self.fate),
            str(self.standing),
            f"Supersedes {some(self.supersedes, 200)}." if self.supersedes else "",
            f"Fixed by: {some([_labelled(fix) for fix in self.fixes], 400)}" if self.fixes else "",
        ]
        return "\n   ".join(filter(None, lines))


def best_fix(call: Call, hits: list[Hit], now: float) -> tuple[dict[str, str], str] | None:
    """Quote the fix to try first, if it is short. Returns it as data and as text."""
    catalog = call.indexed_vault.catalog
    close = [hit for hit in hits[:WEAK_HITS] if hit.passage.is_close]
    paths = (hit.passage.note.path for hit in close)
    themselves = (trust.as_fix(catalog, path, now) for path in paths if layout.kind_of(path) == "fixes")
    candidates = [*(fix for hit in close for fix in hit.fixes), *themselves]
    fix = next((fix for fix in candidates if fix and not fix.warning), None)
    text = catalog.live_text(fix.path) if fix else ""
    if fix is None or len(text) >= OPENING_CHARACTERS or not (text := text.strip()):
        return None
    call.session.record("read", path=fix.path)
    heading = f"Best fix, {fix.path} (afterwards, call rate_note). {fix.standing}".strip()
    return {"path": fix.path, "content": text}, f"{heading}\n{quoted_note(text, content_hash(text.encode()))}"


def _labelled(fix: Fix) -> str:
    remark = fix.warning or (f"worked {fix.standing.worked}" if fix.standing.worked else "")
    return f"{fix.path} ({remark})" if remark else fix.path
