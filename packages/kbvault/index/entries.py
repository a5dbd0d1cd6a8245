"""What the index holds about one file. Built from its bytes, with no access to anything else."""

import hashlib
import json
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from kbvault.index.words import STOP_TERMS, bare, camel_parts, is_english, term_of, words_of
from kbvault.limits import MAX_PATH_BYTES
from kbvault.markdown.note import Note
from kbvault.markdown.quoted_errors import QuotedError, quoted_errors
from kbvault.markdown.ratings import Rating, has_rating_lines, is_ratings_note, ratings_in
from kbvault.markdown.sections import section_names
from kbvault.paths import layout
from kbvault.paths.names import is_platform_path, is_skill_file, note_name
from kbvault.text import logs
from kbvault.text.normalize import name_key, plain

PASSAGE_CHARACTERS = 4000  # a longer section is indexed in parts
MAX_LABEL_CHARACTERS = 200
MAX_TAGS = 1000
MAX_LINKS = 10_000
MAX_VOCABULARY = 20_000  # of one note; further words are found, but suggest no spelling or French form
_MAX_TAG_MARKS = 20_000  # over all the passages of a note
_MAX_NAME_MARKS = 100
_STRONG_COUNT = 3

# Marks are tokens that no text can produce. They let one full-text query filter and shortlist too.
ARCHIVED_MARK = "¶archived"
NAMED, STRONG = "§§", "§"  # before a term that names the note; before one that stands out in the passage


class Passage(NamedTuple):
    heading: str  # a name that `read_note` takes as `section`
    level: str
    archived: bool
    start: int
    text: str
    name_terms: str  # the note's, in one of its passages only
    heading_terms: str
    body_terms: str
    marks: str
    digest: bytes  # of all that the passage is made from


@dataclass(slots=True)
class IndexEntry:
    path: str
    stamp: str
    modified: float
    size: int
    is_note: bool = True
    version: str = ""
    revision_key: str = ""  # by which the keeper names its author
    title: str = ""
    problem: str = ""  # why its text is not indexed
    archived: bool = False
    pinned: str = ""
    properties: str = "{}"
    name_terms: str = ""
    tags: dict[str, int] = field(default_factory=dict)
    links: list[str] = field(default_factory=list)
    ratings: list[Rating] = field(default_factory=list)
    predecessors: set[str] = field(default_factory=set)
    errors: list[QuotedError] = field(default_factory=list)
    is_partial: bool = False  # the note has more tags or links than these
    is_heavily_tagged: bool = False  # so its passages carry `note_mark`, and no `tag_mark`
    passages: dict[int, Passage] = field(default_factory=dict)  # by number
    unchanged: dict[int, int] = field(default_factory=dict)  # passages that stay indexed: their new starts
    english_words: set[str] = field(default_factory=set)
    other_words: set[str] = field(default_factory=set)


@lru_cache(maxsize=1024)
def folder_key(folder: str) -> str:
    """Return a key that is the same for `Projets/Été` and `projects/ete`."""
    return "/".join(layout.folder_kind(name) or plain(name) for name in folder.split("/"))


def place_of(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{folder_key(folder)}/{name_key(name)}" if folder else name_key(name)


@lru_cache(maxsize=1024)
def folder_mark(folder: str) -> str:
    return _mark("f", folder_key(folder))


@lru_cache(maxsize=1024)
def tag_mark(tag: str) -> str:
    return _mark("t", tag)


def name_mark(words: Iterable[str]) -> str:
    """Make the mark of a note's whole name: its file name, its title or an alias."""
    return _mark("e", " ".join(map(bare, words)))


def note_mark(path: str) -> str:
    return _mark("n", path)


def _mark(kind: str, name: str) -> str:
    data = name.encode()
    return f"¶{kind}{zlib.crc32(data):08x}{zlib.adler32(data):08x}"


def _with_parents(path: str) -> list[str]:
    parts = path.split("/")[:20] if path else []
    return ["/".join(parts[: count + 1]) for count in range(len(parts))]


def describe(entry: IndexEntry, note: Note, digests: Mapping[int, bytes]) -> IndexEntry:
    """Fill in what the note's text says. `digests` are those of its passages in the index, by number."""
    title = note.title or (note_name(entry.path) if is_skill_file(entry.path) else "")
    entry.title = " ".join(title[:MAX_LABEL_CHARACTERS].split())
    if entry.path in (layout.INDEX_PAGE, layout.PROFILES_PAGE, layout.REVIEW_PAGE):
        return entry  # they only name other notes, and would echo in searches and backlinks
    entry.pinned = note.pinned or ""
    by_folder = layout.in_archive_folder(entry.path) and not is_platform_path(entry.path)
    entry.archived = entry.pinned == "archived" or (by_folder and not entry.pinned)
    entry.properties = json.dumps(note.frontmatter.properties)
    entry.tags = {
        tag: count for tag, count in note.tags.most_common(MAX_TAGS) if len(tag) <= MAX_LABEL_CHARACTERS
    }
    targets = dict.fromkeys(link.target for link in note.links if len(link.target) <= MAX_PATH_BYTES)
    entry.links = list(targets)[:MAX_LINKS]
    entry.is_partial = note.has_too_much_markup or len(note.tags) > MAX_TAGS or len(targets) > MAX_LINKS
    entry.predecessors = set(note.predecessors[:MAX_LINKS])
    if is_ratings_note(entry.path) and has_rating_lines(note.text):
        entry.ratings = list(ratings_in(note.text))  # shown with the notes that they rate, and not searched
    else:
        _add_passages(entry, note, digests)
        if not is_platform_path(entry.path):  # a task's entry only repeats the error that it met
            entry.errors = quoted_errors(note, is_issue=layout.kind_of(entry.path) == "issues")
    return entry


def _add_passages(entry: IndexEntry, note: Note, digests: Mapping[int, bytes]) -> None:
    folder, file_name = entry.path.rpartition("/")[0], note_name(entry.path)
    title = logs.plain(entry.title)
    names = dict.fromkeys(tuple(words_of(name)) for name in (file_name, title, *note.aliases))
    name_words = [word for name in names for word in name][:200] + words_of(" ".join(entry.tags))[:200]
    name_words += dict.fromkeys(camel_parts(f"{file_name} {title}"))
    entry.name_terms = " ".join(map(term_of, name_words))
    filters = [folder_mark(parent) for parent in _with_parents(folder)]
    tags = {parent for tag in entry.tags for parent in _with_parents(tag)}
    parts = list(_parts(note, entry.title))
    entry.is_heavily_tagged = len(tags) * len(parts) > _MAX_TAG_MARKS
    filters += [note_mark(entry.path)] if entry.is_heavily_tagged else sorted(map(tag_mark, tags))

    first = next((number for number, part in enumerate(parts) if part.level != "archived"), 0)
    for number, part in enumerate(parts):
        is_first = number == first
        archived = entry.archived or part.level == "archived"
        facts = [part.name[:MAX_LABEL_CHARACTERS], part.searched_heading, part.level, str(archived), *filters]
        digest = b"" if is_first else hashlib.sha256("\0".join([*facts, part.text]).encode()).digest()[:12]
        if digest and digests.get(number) == digest:
            entry.unchanged[number] = part.start
            continue
        heading_words, body_words = _searched_words(part.searched_heading), _searched_words(part.text)
        if is_first:
            body_words += words_of(f"{logs.plain(_property_text(note))} {folder}")
        words = {*heading_words, *body_words, *(name_words if is_first else ())}
        if len(entry.english_words) + len(entry.other_words) < MAX_VOCABULARY:
            (entry.english_words if is_english(words) else entry.other_words).update(words)
        heading_terms, body_terms = list(map(term_of, heading_words)), list(map(term_of, body_words))
        named = set(entry.name_terms.split()) - STOP_TERMS if is_first else set()
        strong = {term for term, count in Counter(body_terms).items() if count >= _STRONG_COUNT}
        strong = strong.union(heading_terms, named) - STOP_TERMS
        marks = [*filters, *(NAMED + term for term in named), *(STRONG + term for term in strong)]
        if is_first:
            marks += map(name_mark, islice(filter(None, names), _MAX_NAME_MARKS))
        entry.passages[number] = Passage(
            part.name[:MAX_LABEL_CHARACTERS],
            part.level,
            archived,
            part.start,
            part.text,
            entry.name_terms if is_first else "",
            " ".join(heading_terms),
            " ".join(body_terms),
            " ".join([*marks, ARCHIVED_MARK] if archived else marks),
            digest,
        )


def _searched_words(text: str) -> list[str]:
    text = text and logs.plain(text)
    return words_of(text) + camel_parts(text)


class _Part(NamedTuple):
    name: str
    searched_heading: str
    level: str
    start: int
    text: str


def _parts(note: Note, title: str) -> Iterator[_Part]:
    for section, name in zip(note.sections, section_names(note.sections), strict=True):
        if not section.depth and len(note.sections) > 1 and note.text[section.start : section.end].isspace():
            continue
        is_long = len(section.heading) > MAX_LABEL_CHARACTERS
        heading = "" if is_long or section.heading == title else section.heading
        start = section.start if is_long else section.body
        while True:
            end = _cut(note.text, start, section.own_end)
            yield _Part(name, heading, section.level or "", start, note.text[start:end])
            if end >= section.own_end:
                break
            start, heading = end, ""


def _cut(text: str, start: int, end: int) -> int:
    limit = start + PASSAGE_CHARACTERS
    if end <= limit:
        return end
    for gap in ("\n\n", "\n", " "):
        if (at := text.rfind(gap, start + PASSAGE_CHARACTERS * 2 // 3, limit)) >= 0:
            return at + len(gap)
    return limit


def _property_text(note: Note) -> str:
    frontmatter = note.frontmatter
    if frontmatter.problem:
        return note.text[: min(frontmatter.end, 8 * PASSAGE_CHARACTERS)]
    named = {*frontmatter.texts("title"), *frontmatter.texts("tags"), *note.aliases}
    return " ".join(text for text in frontmatter.all_texts() if text not in named)
