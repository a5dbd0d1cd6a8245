"""Ratings: dated lines that say whether a note worked. Each agent keeps its own, in one note a month."""

import hashlib
import re
import time
from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator
from typing import NamedTuple

from kbvault.markdown.encoding import Splice
from kbvault.markdown.escaping import inline, note_link, unescaped
from kbvault.markdown.inline import Link, scan_inline
from kbvault.paths import layout, names
from kbvault.text.formatting import one_line
from kbvault.text.i18n import day_of, phrase
from kbvault.text.normalize import label_key

NOT_MY_ERROR = "not_my_error"
OUTCOMES = ("worked", "failed", "outdated", NOT_MY_ERROR)
EDITED = "edited"  # in place of an outcome: the line only says which edition an edit replaced
EDITION_CHARACTERS = 12
MAX_COMMENT_CHARACTERS = 500
_FOLDER = "ratings"  # below feedback/, in every language
_LATEST = "9999"
_EDITION = re.compile(rf"edition ([0-9a-f]{{{EDITION_CHARACTERS}}})(?: · |$)")
_LINE = re.compile(r"[-*]\s+(\d{4}-\d\d-\d\d(?:\s\d\d:\d\d)?)\s·\s([^·]{1,100})\s·\s([^·]{1,20})\s·\s(.+)")


def _spoken(outcome: str, language: str = "en") -> str:
    return phrase(outcome.replace("_", " "), language)


_OUTCOME_OF = {
    label_key(_spoken(word, language)): word for word in (*OUTCOMES, EDITED) for language in ("en", "fr")
}


class Rating(NamedTuple):
    time: str  # in UTC, as written
    agent: str
    outcome: str
    target: str  # of its link
    comment: str  # all that follows the link, so that keepers and servers of any release agree on `line_key`

    @property
    def edition(self) -> str:
        """Of the text that was rated. A line from a person or an earlier release may have none."""
        found = _EDITION.match(self.comment)
        return found[1] if found else ""

    @property
    def reason(self) -> str:
        found = _EDITION.match(self.comment)
        return self.comment[found.end() :] if found else self.comment


class Voice(NamedTuple):
    """What a keeper's history says of one line."""

    key: str  # its `line_key`
    author: str  # empty if it counts for no one
    time: str


class Voices:
    """A keeper's verdicts, by key. They are given oldest first."""

    def __init__(self, voices: Iterable[Voice]) -> None:
        self.ranked = {voice.key: (rank, voice) for rank, voice in enumerate(voices)}


class Standing(NamedTuple):
    """What the agents say of one note, each by its latest rating. Only those of its present text weigh."""

    worked: int = 0
    failed: int = 0
    outdated: int = 0
    objection: str = ""  # the latest comment against the note, with its author
    not_my_error: int = 0
    last_worked: str = ""  # a day
    worked_before_edit: int = 0
    failed_before_edit: int = 0
    outdated_before_edit: int = 0
    objection_before_edit: str = ""

    @property
    def margin(self) -> int:
        return self.worked - self.failed - self.outdated

    @property
    def is_discredited(self) -> bool:
        return bool(self.failed or self.outdated) and self.margin <= 0

    def __str__(self) -> str:
        now = _tally(self.worked, self.failed, self.outdated, self.not_my_error)
        before = _tally(self.worked_before_edit, self.failed_before_edit, self.outdated_before_edit, 0)
        sentences = [
            now and f"Rated: {now}.",
            self.objection,
            self.last_worked and f"Last worked on {self.last_worked}.",
            before and f"Ratings from before the last edit: {before}.",
            self.objection_before_edit,
        ]
        return " ".join(filter(None, sentences))


def _tally(*counts: int) -> str:
    return ", ".join(f"{_spoken(word)} {n}" for word, n in zip(OUTCOMES, counts, strict=True) if n)


def line_key(source: str, rating: Rating, repeat: int) -> str:
    """Name a line of the note `source`, in which the same rating stands `repeat` times above it."""
    return hashlib.sha256("\0".join([source, *rating, str(repeat)]).encode()).hexdigest()[:20]


def keys_after_replacing(source: str, text: str, old: str, new: str) -> dict[str, str]:
    """Give the key that each line of a note will have, by its present one, if it is still a rating then."""
    keys = {}
    before: Counter[Rating] = Counter()
    after: Counter[Rating] = Counter()
    for line in text.splitlines():
        for rating in ratings_in(line):
            for changed in ratings_in(line.replace(old, new)):
                keys[line_key(source, rating, before[rating])] = line_key(source, changed, after[changed])
                after[changed] += 1
            before[rating] += 1
    return keys


def counted(
    lines: Iterable[tuple[str, Rating]], voices: Voices | None, own: Collection[tuple[str, Rating]] = ()
) -> list[Rating]:
    """Give each rating, from the note that holds it, its true author and time. Leave out one with none.

    With no keeper there are no `voices`, and a line is believed, but for a date in the future. Those in `own`
    are known to be true before the keeper has seen them.
    """
    if voices is None:
        tomorrow = minute_of(time.time() + 86400)
        return [rating if rating.time < tomorrow else rating._replace(time="") for _source, rating in lines]
    repeats: Counter[tuple[str, Rating]] = Counter()
    proven, fresh = [], []
    for line in lines:
        if ranked := voices.ranked.get(line_key(*line, repeats[line])):
            if (voice := ranked[1]).author:
                proven.append((ranked[0], line[1]._replace(agent=voice.author, time=voice.time)))
        elif line in own:
            fresh.append(line[1]._replace(time=_LATEST))
        repeats[line] += 1
    return [rating for _rank, rating in sorted(proven)] + fresh


def minute_of(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.gmtime(moment))


def standing_of(ratings: Iterable[Rating], editions: Container[str] | None = None) -> Standing:
    """Count one note's ratings. Of two in the same minute, the later in the list counts.

    `editions` are those of its present text. With None, every rating is taken to be of that text.
    """
    present: dict[str, Rating] = {}
    earlier: dict[str, Rating] = {}
    for rating, edition in with_editions(ratings):
        voices = present if editions is None or not edition or edition in editions else earlier
        former = voices.get(rating.agent)
        # To have met another error takes back a `failed`, and nothing else.
        if rating.outcome != NOT_MY_ERROR or former is None or former.outcome == "failed":
            voices.pop(rating.agent, None)
            voices[rating.agent] = rating
    older = [rating for agent, rating in earlier.items() if agent not in present]
    now, before = (Counter(rating.outcome for rating in group) for group in (present.values(), older))
    worked_at = max((rating.time for rating in present.values() if rating.outcome == "worked"), default="")
    return Standing(
        worked=now["worked"],
        failed=now["failed"],
        outdated=now["outdated"],
        objection=_objection(present.values()),
        not_my_error=now[NOT_MY_ERROR],
        last_worked=day_of(time.time()) if worked_at == _LATEST else worked_at.partition(" ")[0],
        worked_before_edit=before["worked"],
        failed_before_edit=before["failed"],
        outdated_before_edit=before["outdated"],
        objection_before_edit=_objection(older),
    )


def with_editions(ratings: Iterable[Rating]) -> list[tuple[Rating, str]]:
    """List the ratings, oldest first, each with the edition that it is of, if that is known.

    One that names none is of the edition that the next `edited` line names.
    """
    found, replaced = [], ""
    for rating in sorted(ratings, key=lambda rating: rating.time)[::-1]:
        if rating.outcome == EDITED:
            replaced = rating.edition
        else:
            found.append((rating, rating.edition or replaced))
    return found[::-1]


def _objection(ratings: Iterable[Rating]) -> str:
    against = [rating for rating in ratings if rating.outcome in ("failed", "outdated") and rating.reason]
    return f'{one_line(against[-1].agent)}: "{one_line(against[-1].reason, 300)}"' if against else ""


def is_ratings_note(path: str) -> bool:
    return path.lower().split("/")[1:-1] == [_FOLDER] and layout.kind_of(path) == "feedback"


def ratings_path(agent: str, now: float, language: str) -> str:
    name = f"{agent}-{time.strftime('%Y-%m', time.gmtime(now))}"
    return names.suggest_name(f"{layout.folder_name('feedback', language)}/{_FOLDER}/{name}")


def rating_line(
    agent: str, now: float, outcome: str, path: str, comment: str, language: str, edition: str = ""
) -> str:
    parts = [minute_of(now), agent, _spoken(outcome, language), note_link(path)]
    return "- " + " · ".join(filter(None, [*parts, edition and f"edition {edition}", inline(comment)]))


def has_rating_lines(text: str) -> bool:
    """Check whether a note holds ratings, even if all are struck out."""
    return any(ratings_in(text.replace("~~", "")))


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


def struck_out(text: str, targets: Collection[str]) -> list[Splice]:
    """Strike out the ratings with one of these links. They stay to be read, and count no more."""
    splices, at = [], 0
    for line in text.splitlines(keepends=True):
        if any(rating.target in targets for rating in ratings_in(line)):
            start, end = at + len(line) - len(line[1:].lstrip()), at + len(line.rstrip())
            splices += [Splice(start, start, "~~"), Splice(end, end, "~~")]
        at += len(line)
    return splices
