"""How a search shows its hits: with their authors, their ratings and their fixes."""

from typing import Any, NamedTuple

from kbvault.markdown.ratings import Standing
from kbvault.search.ranking import Candidate
from kbvault.store.authors import Byline
from kbvault.text.formatting import age, one_line, some, timestamp
from kbvault.tools.listing import titled
from kbvault.tools.recall import Fate
from kbvault.tools.trust import Fix


class Hit(NamedTuple):
    passage: Candidate
    snippet: str
    description: str  # of a skill
    byline: Byline
    standing: Standing
    fate: Fate
    supersedes: list[str]
    fixes: list[Fix]
    applies_to: str
    is_brief: bool = False  # it is about another error, and even its title may give that one's cure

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
            "applies_to": self.applies_to,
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
            f"{number}. {note.path if self.is_brief else titled(note)}",
            f'section "{one_line(self.section, 200)}"' if self.section and not self.is_brief else "",
            age(note.modified),
            str(self.byline),
            "archived" * self.passage.archived,
        ]
        lines = [
            " · ".join(filter(None, facts)),
            self.description and f"> {one_line(self.description, 200)}",
            self.snippet and f"> {one_line(self.snippet, 300)}",
            applicability(self.applies_to),
            str(self.fate),
            "" if self.is_brief else str(self.standing),
            f"Supersedes {some(self.supersedes, 200)}." if self.supersedes else "",
            fixed_by(self.fixes),
        ]
        return "\n   ".join(filter(None, lines))


def applicability(applies_to: str) -> str:
    return f"Applies to: {applies_to}." if applies_to else ""


def fixed_by(fixes: list[Fix]) -> str:
    return f"Fixed by: {some([_labelled(fix) for fix in fixes], 400)}" if fixes else ""


def _labelled(fix: Fix) -> str:
    rating = fix.warning or (f"worked {fix.standing.worked}" if fix.standing.worked else "")
    remarks = "; ".join(filter(None, [rating, fix.applies_to and f"applies to {fix.applies_to}"]))
    return f"{fix.path} ({remarks})" if remarks else fix.path
