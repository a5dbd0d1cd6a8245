"""Keeping links on the notes that they meant when one note moves."""

import posixpath
import re
from urllib.parse import quote

from kbvault.markdown.encoding import Splice
from kbvault.markdown.inline import Link
from kbvault.markdown.resolve import FilesNamed, link_key, resolve, resolve_as_obsidian
from kbvault.names import has_note_suffix

_UNSAFE_IN_URL = re.compile(r"[\s%()<>#\"']")


class Move:
    def __init__(self, old: str, new: str, files_named: FilesNamed) -> None:
        self._old, self._new, self._files_named = old, new, files_named

    def splices(self, source: str, links: list[Link]) -> list[Splice]:
        """For the note that was at `source`: links to the moved note, links that it would capture under
        its new name, and its own links that depended on where it lay."""
        source_after = self._moved(source)
        splices = []
        for link in links:
            meant = resolve(link.target, source, self._before)
            if meant and resolve_as_obsidian(link.target, source_after, self._after) != self._moved(meant):
                target = self._target(link, self._moved(meant), source_after)
                splices.append(Splice(link.start, link.end, _written(target, link)))
        return splices

    def _moved(self, path: str) -> str:
        return self._new if path == self._old else path

    def _before(self, key: str) -> list[str]:
        return self._files_with(self._old, key)

    def _after(self, key: str) -> list[str]:
        return self._files_with(self._new, key)

    def _files_with(self, moving: str, key: str) -> list[str]:
        others = [path for path in self._files_named(key) if path not in (self._old, self._new)]
        return [*others, moving] if link_key(moving) == key else others

    def _target(self, link: Link, path: str, source: str) -> str:
        """In the style that the writer chose, where that is enough to reach the note."""
        relative = posixpath.relpath("/" + path, "/" + posixpath.dirname(source))
        if link.target.startswith(("./", "../")):
            forms = [relative if relative.startswith("../") else "./" + relative]
        else:
            is_unique = len(self._after(link_key(path))) == 1
            forms = [posixpath.basename(path)] if is_unique and "/" not in link.target else []
        forms.append(path)
        if has_note_suffix(path) and not has_note_suffix(link.target):
            forms = [form[:-3] for form in forms]
        return next((form for form in forms if resolve_as_obsidian(form, source, self._after) == path), path)


def _written(target: str, link: Link) -> str:
    if link.style == "markdown":
        return _UNSAFE_IN_URL.sub(lambda found: quote(found[0]), target)
    if link.style == "angled":
        target = target.replace("%", "%25")
    return target.replace("'", "''") if link.in_single_quotes else target
