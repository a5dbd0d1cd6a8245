"""Everything that is read out of a note's text."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from kbvault.limits import MAX_INLINE_MARKUP
from kbvault.markdown.frontmatter import Frontmatter, parse_frontmatter
from kbvault.markdown.inline import Link, is_tag, tag_key
from kbvault.markdown.outline import Outline, outline_of
from kbvault.markdown.property_links import SUPERSEDES, named_notes, property_links
from kbvault.markdown.sections import Level, Section, level_named, split_sections
from kbvault.paths import layout
from kbvault.text.normalize import label_key

_TAG_SEPARATORS = re.compile(r"[,\s]+")
_YES = frozenset({"true", "yes", "oui", "vrai"})


@dataclass(frozen=True)
class Note:
    text: str
    frontmatter: Frontmatter
    sections: list[Section]
    _outline: Outline

    @cached_property
    def tags(self) -> Counter[str]:
        """How often each is written. See `has_too_much_markup`."""
        written = (found for found in self._markup if isinstance(found, str))
        return Counter([*_property_tags(self.frontmatter), *written])

    @cached_property
    def links(self) -> list[Link]:
        """In the order of the text. See `has_too_much_markup`."""
        written = (found for found in self._markup if isinstance(found, Link))
        return [*property_links(self.text, self.frontmatter), *written]

    @property
    def has_too_much_markup(self) -> bool:
        """Whether `tags` and `links` stop short of the end. `all_tags_and_links` does not."""
        return len(self._markup) > MAX_INLINE_MARKUP

    @cached_property
    def _markup(self) -> list[str | Link | None]:
        return list(islice(self._outline.inline_markup(self.text), MAX_INLINE_MARKUP + 1))

    @property
    def title(self) -> str:
        """The `title` property, else the first top heading, else ""."""
        headings = (section.heading for section in self.sections if section.depth == 1)
        return self.frontmatter.text("title") or next(headings, "")

    @property
    def aliases(self) -> list[str]:
        return self.frontmatter.texts("aliases")

    @property
    def predecessors(self) -> list[str]:
        """The names of the notes that `supersedes:` says this one replaces."""
        return named_notes(self.frontmatter.properties, SUPERSEDES)

    @property
    def pinned(self) -> Level | None:
        """The temperature that the frontmatter sets, in English or French."""
        said = {
            label_key(key): value
            for key, value in self.frontmatter.properties.items()
            if isinstance(value, str)
        }
        if level := level_named(said.get("temperature", "")):
            return level
        by_status = level_named(said.get("status") or said.get("statut", "")) == "archived"
        by_flag = label_key(said.get("archived") or said.get("archive", "")) in _YES
        return "archived" if by_status or by_flag else None


def parse_note(text: str, path: str | None = None) -> Note:
    """Parse a note's text. `path` decides whether `## History` is archived: with none, as in a project."""
    frontmatter = parse_frontmatter(text)
    outline = outline_of(text, frontmatter.end, MAX_INLINE_MARKUP + 1)
    is_project = path is None or _is_project(path)
    sections = split_sections(text, frontmatter.end, outline.headings, is_project=is_project)
    return Note(text, frontmatter, sections, outline)


def all_tags_and_links(text: str) -> Iterator[str | Link]:
    """Yield every tag and link of a note, however many it has."""
    frontmatter = parse_frontmatter(text)
    yield from _property_tags(frontmatter)
    yield from property_links(text, frontmatter)
    yield from filter(None, outline_of(text, frontmatter.end, len(text)).inline_markup(text))


def all_links(text: str) -> Iterator[Link]:
    return (found for found in all_tags_and_links(text) if isinstance(found, Link))


def _is_project(path: str) -> bool:
    """An archived project counts, and so does the note to which a project's long History was moved."""
    return layout.kind_of(path) == "projects" and (path.count("/") == 1 or layout.in_archive_folder(path))


def _property_tags(frontmatter: Frontmatter) -> list[str]:
    words = (word for value in frontmatter.texts("tags") for word in _TAG_SEPARATORS.split(value))
    return [tag for tag in map(tag_key, words) if is_tag(tag)]
