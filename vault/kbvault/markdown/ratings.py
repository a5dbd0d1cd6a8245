"""Ratings: dated lines that say whether a note worked. Each agent keeps its own, in one note a month."""

import re
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kbvault.markdown.escaping import inline, note_link, unescaped
from kbvault.markdown.inline import Link, scan_inline
from kbvault.paths import layout, names
from kbvault.text.formatting import one_line
from kbvault.text.i18n import phrase
from kbvault.text.normalize import label_key

OUTCOMES = ("worked", "failed", "outdated")
MAX_COMMENT_CHARACTERS = 500
_FOLDER = "ratings"  # below feedback/, in every language
_OUTCOME_OF = {label_key(phrase(word, language)): word for word in OUTCOMES for language in ("en", "fr")}
_LINE = re.compile(r"[-*]\s+(\d{4}-\d\d-\d\d(?:\s\d\d:\d\d)?)\s·\s([^·]{1,100})\s·\s([^·]{1,20})\s·\s(.+)")


class Rating(NamedTuple):
    time: str  # in UTC, as written
    agent: str
    outcome: str
    target: str  # of its link
    comment: str


class Standing(NamedTuple):
    """What the agents say of one note, each by its latest rating."""

    worked: int = 0
    failed: int = 0
    outdated: int = 0
    objection: str = ""  # the latest comment against the note, with its author

    @property
    def margin(self) -> int:
        return self.worked - self.failed - self.outdated

    @property
    def is_discredited(self) -> bool:
        return bool(self.failed or self.outdated) and self.margin <= 0

    def __str__(self) -> str:
        if not any(self):
            return ""
        counts = (self.worked, self.failed, self.outdated)
        said = ", ".join(f"{word} {count}" for word, count in zip(OUTCOMES, counts, strict=True) if count)
        return f"Rated: {said}. {self.objection}".strip()


def standing_of(ratings: Iterable[Rating]) -> Standing:
    """Count one note's ratings. Of two in the same minute, the later in the list counts."""
    ordered = sorted(ratings, key=lambda rating: rating.time)
    voices = set({rating.agent: rating for rating in ordered}.values())
    against = [
        rating for rating in ordered if rating.outcome != "worked" and rating.comment and rating in voices
    ]
    objection = f'{one_line(against[-1].agent)}: "{one_line(against[-1].comment, 300)}"' if against else ""
    outcomes = [rating.outcome for rating in voices]
    return Standing(outcomes.count("worked"), outcomes.count("failed"), outcomes.count("outdated"), objection)


def is_ratings_note(path: str) -> bool:
    return layout.kind_of(path) == "feedback" and path.lower().split("/")[1:-1] == [_FOLDER]


def ratings_path(agent: str, now: float, language: str) -> str:
    name = f"{agent}-{time.strftime('%Y-%m', time.gmtime(now))}"
    return names.suggest_name(f"{layout.folder_name('feedback', language)}/{_FOLDER}/{name}")


def rating_line(agent: str, now: float, outcome: str, path: str, comment: str, language: str) -> str:
    parts = [time.strftime("%Y-%m-%d %H:%M", time.gmtime(now)), agent, phrase(outcome, language)]
    return "- " + " · ".join(filter(None, [*parts, note_link(path), inline(comment)]))


def ratings_in(text: str) -> Iterator[Rating]:
    for line in text.splitlines():
        if (found := _LINE.match(line)) and (outcome := _OUTCOME_OF.get(label_key(found[3]))):
            link = next((item for item in scan_inline(found[4], 0) if isinstance(item, Link)), None)
            if link:
                comment = unescaped(found[4][link.end :].partition("·")[2].strip())
                yield Rating(
                    " ".join(found[1].split()),
                    found[2],
                    outcome,
                    link.target,
                    comment[:MAX_COMMENT_CHARACTERS],
                )
