"""Questions to the index other than search: notes, tags and links."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from kbvault.index.database import PASSAGE_BITS, Database
from kbvault.index.entries import folder_key, place_of
from kbvault.markdown.ratings import Rating, counted
from kbvault.markdown.resolve import Resolver, link_keys
from kbvault.store.raters import Raters

SORT_ORDERS = {"recent": "modified DESC, path", "name": "place, path"}
_SUMMARIES = (
    "SELECT path, title, properties, (SELECT group_concat(tag, ' ') FROM tags WHERE file = id) FROM files"
)
OPENING_CHARACTERS, _OPENING_PASSAGES = 1000, 200
NOTE_COLUMNS = "path, title, modified, size, version, archived, pinned, problem, revision_key"


class NoteInfo(NamedTuple):
    path: str
    title: str
    modified: float
    size: int
    version: str
    archived: int
    pinned: str
    problem: str
    revision_key: str


class NoteSummary(NamedTuple):
    path: str
    title: str
    properties: str
    tags: str | None


class Scope(NamedTuple):
    folder: str = ""
    tag: str = ""  # with the tags nested under it
    include_archived: bool = False
    since: float = 0
    author: str = ""
    revision_keys: Sequence[str] = ()  # of that author's notes

    @property
    def is_narrowed(self) -> bool:
        return bool(self.folder or self.tag or self.since or self.author)


class Links(NamedTuple):
    resolved: list[str]
    unresolved: list[str]


def below(column: str, folder: str) -> tuple[str, tuple[str, ...]]:
    """Build an SQL condition that an index can serve: `0` is the character after `/`."""
    return (f"{column} >= ? AND {column} < ?", (folder + "/", folder + "0")) if folder else ("1", ())


class Catalog:
    def __init__(self, database: Database, raters: Raters | None = None) -> None:
        self._database, self._raters = database, raters

    def note(self, path: str) -> NoteInfo | None:
        rows = self._database.rows(f"SELECT {NOTE_COLUMNS} FROM files WHERE path = ? AND is_note", (path,))
        return NoteInfo(*rows[0]) if rows else None

    def properties(self, path: str) -> dict[str, Any]:
        return self.properties_of([path]).get(path, {})

    def properties_of(self, paths: list[str]) -> dict[str, dict[str, Any]]:
        sql = "SELECT f.path, properties FROM json_each(?) CROSS JOIN files f ON f.path = value"
        return {path: json.loads(said) for path, said in self._database.rows(sql, (json.dumps(paths),))}

    def notes(self, scope: Scope, sort: str = "recent", limit: int = -1, offset: int = 0) -> list[NoteInfo]:
        condition, values = _within(scope)
        rows = self._database.rows(
            f"SELECT {NOTE_COLUMNS} FROM files WHERE {condition} AND archived <= ? "
            f"ORDER BY {SORT_ORDERS[sort]} LIMIT ? OFFSET ?",
            (*values, scope.include_archived, limit, offset),
        )
        return [NoteInfo(*row) for row in rows]

    def count(self, scope: Scope) -> tuple[int, int]:
        """Count the notes that `notes` would list, and the archived ones that it leaves out."""
        condition, values = _within(scope)
        total, archived = self._database.rows(
            f"SELECT count(*), coalesce(sum(archived), 0) FROM files WHERE {condition}", values
        )[0]
        return (total, 0) if scope.include_archived else (total - archived, archived)

    def file_ids(self, scope: Scope) -> list[int]:
        condition, values = _within(scope)
        return [row[0] for row in self._database.rows(f"SELECT id FROM files WHERE {condition}", values)]

    def file_id(self, path: str) -> int | None:
        return cast(int | None, self._database.value("SELECT id FROM files WHERE path = ?", (path,)))

    def unpinned_summaries(self, paths: list[str]) -> list[NoteSummary]:
        """Describe those of these notes that are not archived, and that set no temperature of their own."""
        condition = "path IN (SELECT value FROM json_each(?)) AND pinned = '' AND NOT archived"
        return self._summaries(condition, json.dumps(paths)) if paths else []

    def pinned_hot_summaries(self, limit: int) -> list[NoteSummary]:
        return self._summaries("pinned != '' AND pinned = 'hot' LIMIT ?", limit)

    def folder_summaries(self, folder: str, limit: int) -> list[NoteSummary]:
        condition, values = below("place", folder)
        return self._summaries(f"{condition} AND is_note AND NOT archived LIMIT ?", *values, limit)

    def same_place(self, path: str) -> list[str]:
        """List the files whose path is this one but for case, Unicode form or the language of its folders."""
        return self._column("SELECT path FROM files WHERE place = ? ORDER BY path", place_of(path))

    def files_named(self, key: str) -> list[str]:
        return self._column("SELECT path FROM files WHERE link_key = ?", key)

    def resolver(self) -> Resolver:
        """Make a resolver, for many links within one call."""
        return Resolver(self.files_named)

    def tags(self, folder: str = "") -> dict[str, int]:
        """Count the notes of each tag, most used first."""
        condition, values = below("place", folder_key(folder))
        scope = f"WHERE file IN (SELECT id FROM files WHERE {condition})" if folder else ""
        return dict(
            self._database.rows(
                f"SELECT tag, count(*) FROM tags {scope} GROUP BY tag ORDER BY 2 DESC, 1", values
            )
        )

    def heavily_tagged(self, tag: str) -> list[str]:
        """List the notes with this tag whose passages carry the note's mark in place of its tags'."""
        nested, bounds = below("tag", tag)
        return self._column(
            "SELECT path FROM files WHERE is_heavily_tagged "
            f"AND EXISTS (SELECT 1 FROM tags WHERE file = id AND (tag = ? OR {nested}))",
            tag,
            *bounds,
        )

    def links_from(self, path: str, resolver: Resolver | None = None) -> Links:
        targets = self._column(
            "SELECT target FROM links WHERE file = (SELECT id FROM files WHERE path = ?) ORDER BY number",
            path,
        )
        return self.resolve_all(targets, path, resolver)

    def resolve_all(self, targets: list[str], source: str, resolver: Resolver | None = None) -> Links:
        resolver = resolver or self.resolver()
        found = {target: resolver.resolve(target, source) for target in targets}
        resolved = dict.fromkeys(path for path in found.values() if path and path != source)
        return Links(list(resolved), [target for target, path in found.items() if path is None])

    def mentions(self, key: str, folder: str = "") -> list[tuple[str, str]]:
        """List each note in the folder with a link that may mean a file of this `link_key`, and that link."""
        condition, values = below("place", folder_key(folder))
        return self._database.rows(
            "SELECT path, target FROM links CROSS JOIN files ON files.id = file "
            f"WHERE links.link_key = ? AND {condition} ORDER BY path",
            (key, *values),
        )

    def backlinks(self, path: str, folder: str = "", resolver: Resolver | None = None) -> list[str]:
        resolver = resolver or self.resolver()
        return list(
            dict.fromkeys(
                source
                for key in sorted(link_keys(path))
                for source, target in self.mentions(key, folder)
                if source != path and resolver.resolve(target, source) == path
            )
        )

    def ratings(self, paths: list[str]) -> dict[str, list[Rating]]:
        """List the ratings of those notes that have any, each under its true author.

        It may look at the vault, so call it outside a transaction.
        """
        found = self._naming(paths, "ratings", "path, time, agent, outcome, target, comment", "path, number")
        voices, own = (self._raters.voices(), self._raters.own) if found and self._raters else (None, set())
        return {
            path: counted([(source, Rating(*row)) for source, *row in rows], voices, own)
            for path, rows in found.items()
        }

    def rating_links(self, path: str) -> dict[str, list[str]]:
        """List the links of ratings that may mean this path, by the note that holds them."""
        links: dict[str, list[str]] = {}
        for source, target in self._database.rows(
            "SELECT DISTINCT path, target FROM ratings t CROSS JOIN files ON files.id = t.file "
            "WHERE t.link_key IN (SELECT value FROM json_each(?))",
            (json.dumps(list(link_keys(path))),),
        ):
            links.setdefault(source, []).append(target)
        return links

    def successors(self, paths: list[str]) -> dict[str, str]:
        """Return, for each of these notes that another says it supersedes, the latest to say so."""
        found = self._naming(paths, "predecessors", "path", "modified DESC")
        return {path: rows[0][0] for path, rows in found.items()}

    def successor(self, path: str) -> str:
        return self.successors([path]).get(path, "")

    def live_text(self, path: str) -> str:
        """Return a note's text, less its frontmatter and what is archived. A long one is not whole."""
        rows = self._database.rows(
            "SELECT heading, substr(text, 1, ?) FROM files CROSS JOIN passages "
            f"ON passages.id BETWEEN files.id << {PASSAGE_BITS} AND ((files.id + 1) << {PASSAGE_BITS}) - 1 "
            "WHERE path = ? AND level != 'archived' LIMIT ?",
            (OPENING_CHARACTERS, path, _OPENING_PASSAGES),
        )
        return "".join(f"## {heading}\n{text}" if heading else text for heading, text in rows)

    def partly_indexed(self) -> list[str]:
        """List the notes that have more tags or links than the index holds."""
        return self._column("SELECT path FROM files WHERE is_partial ORDER BY path")

    def is_partly_indexed(self, path: str) -> bool:
        return bool(self._database.value("SELECT is_partial FROM files WHERE path = ?", (path,)))

    def attachments(self, suffix: str) -> list[str]:
        return self._column("SELECT path FROM files WHERE NOT is_note AND path LIKE ?", "%" + suffix)

    def _naming(self, paths: list[str], table: str, columns: str, order: str) -> dict[str, list[Any]]:
        """The rows of a table whose `target` leads to one of these notes, by note."""
        rows = self._database.rows(
            f"SELECT path, target, {columns} FROM {table} t CROSS JOIN files ON files.id = t.file "
            f"WHERE t.link_key IN (SELECT value FROM json_each(?)) ORDER BY {order}",
            (json.dumps([key for path in paths for key in link_keys(path)]),),
        )
        if not rows:
            return {}
        resolver = self.resolver()
        found: dict[str, list[Any]] = {}
        for source, target, *row in rows:
            if (path := resolver.resolve(target, source)) and path != source and path in paths:
                found.setdefault(path, []).append(row)
        return found

    def _summaries(self, condition: str, *values: str | int) -> list[NoteSummary]:
        return [NoteSummary(*row) for row in self._database.rows(f"{_SUMMARIES} WHERE {condition}", values)]

    def _column(self, sql: str, *values: str) -> list[str]:
        return [row[0] for row in self._database.rows(sql, values)]


def _within(scope: Scope) -> tuple[str, tuple[str, ...]]:
    condition, values = below("place", folder_key(scope.folder))
    if scope.tag:
        nested, bounds = below("tag", scope.tag)
        condition += f" AND id IN (SELECT file FROM tags WHERE tag = ? OR {nested})"
        values = (*values, scope.tag, *bounds)
    if scope.since:
        condition, values = f"{condition} AND modified >= CAST(? AS REAL)", (*values, str(scope.since))
    if scope.author:
        condition += " AND revision_key IN (SELECT value FROM json_each(?))"
        values = (*values, json.dumps(scope.revision_keys))
    return f"is_note AND {condition}", values
