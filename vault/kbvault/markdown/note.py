"""Everything that is read out of a note's text."""

import re
from collections import Counter
from dataclasses import dataclass

from kbvault import layout
from kbvault.folding import label_key
from kbvault.markdown.blocks import scan_blocks
from kbvault.markdown.frontmatter import Frontmatter, parse_frontmatter
from kbvault.markdown.inline import Link, is_tag, scan_inline, tag_key
from kbvault.markdown.sections import Level, Section, level_named, split_sections

_QUOTED_LINK = re.compile(r"""(?<=")\[[^"\r\n]*+(?=")|(?<=')\[(?>(?:[^'\r\n]|''){0,1100})(?=')""")
_TAG_SEPARATORS = re.compile(r"[,\s]+")
_YES = frozenset({"true", "yes", "oui", "vrai"})


@dataclass(frozen=True, slots=True)
class Note:
    text: str
    frontmatter: Frontmatter
    sections: list[Section]
    tags: Counter[str]
    links: list[Link]

    @property
    def title(self) -> str:
        """The `title` property, else the first top heading, else ""."""
        headings = (section.heading for section in self.sections if section.depth == 1)
        return self.frontmatter.text("title") or next(headings, "")

    @property
    def aliases(self) -> list[str]:
        return self.frontmatter.texts("aliases")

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
    blocks = scan_blocks(text, frontmatter.end)
    tags = Counter(_property_tags(frontmatter))
    links = _property_links(text, frontmatter)
    for block in blocks:
        if block.kind in ("prose", "heading"):
            more_tags, more_links = scan_inline(text[block.start : block.end], block.start)
            if more_tags:
                tags.update(more_tags)
            links += more_links
    sections = split_sections(text, frontmatter.end, blocks, is_project=path is None or _is_project(path))
    return Note(text, frontmatter, sections, tags, links)


def _is_project(path: str) -> bool:
    """An archived project counts, and so does the note to which a project's long History was moved."""
    return layout.kind_of(path) == "projects" and (path.count("/") == 1 or layout.in_archive_folder(path))


def _property_tags(frontmatter: Frontmatter) -> list[str]:
    words = (word for value in frontmatter.texts("tags") for word in _TAG_SEPARATORS.split(value))
    return [tag for tag in map(tag_key, words) if is_tag(tag)]


def _property_links(text: str, frontmatter: Frontmatter) -> list[Link]:
    """A link counts when it is the whole of a quoted value."""
    values = set(frontmatter.all_texts())
    links = []
    for quoted in _QUOTED_LINK.finditer(text, 0, frontmatter.end if values else 0):
        is_single = text[quoted.start() - 1] == "'"
        value = quoted[0].replace("''", "'") if is_single else quoted[0]
        found = scan_inline(quoted[0], quoted.start())[1]
        if value in values and len(found) == 1 and value.endswith(("]]", ")")):
            link = found[0]
            if is_single:
                link = link._replace(target=link.target.replace("''", "'"), in_single_quotes=True)
            links.append(link)
    return links
