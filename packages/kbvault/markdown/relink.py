"""Keeping links on the notes that they meant when a note, or some of its text, moves."""

import json
import posixpath
import re
from collections.abc import Callable, Iterable
from functools import cache
from urllib.parse import quote

from kbvault.markdown.encoding import Splice
from kbvault.markdown.frontmatter import NULLS
from kbvault.markdown.inline import Link
from kbvault.markdown.resolve import FilesNamed, Resolver, link_key
from kbvault.paths.names import has_note_suffix
from kbvault.text.normalize import name_key

_UNSAFE_IN_URL = re.compile(r"[\s%()<>#\"']")
_SAFE_UNQUOTED = re.compile(r"[\w./][\w ./|#()'-]*+(?<! )")
_RELATIVE = ("./", "../")


class Move:
    def __init__(self, old: str, new: str, files_named: FilesNamed) -> None:
        self._old, self._new = old, new

        def files_with(moving: str, key: str) -> list[str]:
            others = [path for path in files_named(key) if path not in (old, new)]
            return [*others, moving] if link_key(moving) == key else others

        self._named_after = cache(lambda key: files_with(new, key))
        self._before, self._after = Resolver(lambda key: files_with(old, key)), Resolver(self._named_after)

    def splices(self, source: str, links: Iterable[Link]) -> list[Splice]:
        """Mend the note that was at `source`: links to the moved note, links that it would capture under
        its new name, and its own links that depended on where it lay."""
        new_target = cache(self.new_target)
        return [
            Splice(link.start, link.end, _written(target, link))
            for link in links
            if (target := new_target(link.target, source, is_wiki=link.style == "wiki"))
        ]

    def new_target(self, target: str, source: str, *, is_wiki: bool) -> str | None:
        """Return what a link must say after the move, in its writer's style. None if it may stay."""
        source_after = self._moved(source)
        meant = self._before.resolve(target, source)
        if meant is None:
            return _rebased(target, source, source_after)
        path = self._moved(meant)
        # A Git forge or an editor follows a Markdown link from the note's folder, and in no other way.
        is_relative = target.startswith(_RELATIVE) or (not is_wiki and _is_path_to(meant, target, source))
        still_leads_there = self._after.resolve_as_obsidian(target, source_after) == path
        changes_case = not is_wiki and path != meant and name_key(path) == name_key(meant)
        is_still_a_path = _is_path_to(path, target, source_after) and not changes_case
        if still_leads_there and (is_still_a_path or not is_relative):
            return None
        if target.startswith("/"):
            forms = ["/" + path]
        elif is_relative:
            relative = _relative(path, source_after)
            forms = [_dotted(relative)] if target.startswith(_RELATIVE) else [relative, _dotted(relative)]
        else:
            is_unique = len(self._named_after(link_key(path))) == 1
            forms = [posixpath.basename(path), path] if is_unique and "/" not in target else [path]
        if has_note_suffix(path) and not has_note_suffix(target):
            forms = [form[:-3] for form in forms] + forms
        return next(
            (form for form in forms if self._after.resolve_as_obsidian(form, source_after) == path), path
        )

    def _moved(self, path: str) -> str:
        return self._new if path == self._old else path


def rebased_links(
    links: Iterable[Link], source: str, destination: str, exists: Callable[[str], bool]
) -> list[Splice]:
    """Mend the links that start from their note's folder, in text that goes from one note to another."""
    splices = []
    for link in links:
        target = link.target
        if link.style != "wiki" and not target.startswith(("/", *_RELATIVE)):
            followed = _followed(target, source)
            target = "./" + target if exists(followed) or exists(followed + ".md") else target
        if rebased := _rebased(target, source, destination):
            splices.append(Splice(link.start, link.end, _written(rebased, link)))
    return splices


def _followed(target: str, source: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(source), target)).lstrip("/")


def _is_path_to(path: str, target: str, source: str) -> bool:
    followed = name_key(_followed(target, source))
    return name_key(path) in (followed, followed + ".md")


def _relative(path: str, source: str) -> str:
    """Unlike `relpath`, this takes a path that leaves the vault."""
    *folders, name = path.split("/")
    own = source.split("/")[:-1]
    shared = len(posixpath.commonprefix([folders, own]))
    return "/".join([*[".."] * (len(own) - shared), *folders[shared:], name])


def _dotted(relative: str) -> str:
    return relative if relative.startswith("../") else "./" + relative


def _rebased(target: str, source: str, source_after: str) -> str | None:
    """A relative link may lead to what is not here: a note yet to be written, or someone's attachment."""
    followed = _followed(target, source)
    if not target.startswith(_RELATIVE) or followed == _followed(target, source_after):
        return None
    return _dotted(_relative(followed, source_after)) + "/" * target.endswith("/")


def _written(target: str, link: Link) -> str:
    if link.scalar:
        value = link.scalar.before + target + link.scalar.after
        is_plain = _SAFE_UNQUOTED.fullmatch(value) and value not in NULLS and not link.scalar.is_quoted
        return value if is_plain else json.dumps(value, ensure_ascii=False)
    if link.style == "markdown":
        return _UNSAFE_IN_URL.sub(lambda found: quote(found[0]), target)
    if link.style == "angled":
        target = target.replace("%", "%25")
    return target.replace("'", "''") if link.in_single_quotes else target
