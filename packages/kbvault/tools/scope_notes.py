"""The notes that go with a project, and those of them that fit a session's scope, however seldom used."""

import json

from kbvault.index.catalog import Catalog, NoteInfo, NoteSummary, Scope
from kbvault.memory.rules import places, properties
from kbvault.paths.names import note_name
from kbvault.search.query import parse_query
from kbvault.search.searcher import search
from kbvault.text.normalize import label_key
from kbvault.tools import recall
from kbvault.tools.call import Call

_MOST_OF_A_KIND = 200
_MOST_HITS = 30


def related_notes(catalog: Catalog, project: str, todo: str) -> list[NoteInfo]:
    """List the project's own notes, those with its tag, and those that a link joins to it."""
    tagged = catalog.notes(Scope(tag=note_name(project).lower().replace(" ", "-")), limit=_MOST_OF_A_KIND)
    inside = catalog.notes(Scope(folder=project[:-3]), limit=_MOST_OF_A_KIND)
    # `[[apollo]]` resolves to the todo note, whose path is the shorter, and still means the project.
    linking = [*catalog.backlinks(project), *(catalog.backlinks(todo) if todo else ())]
    linked = map(catalog.note, {project, todo, *linking, *catalog.links_from(project).resolved})
    notes = {note.path: note for note in (*tagged, *inside, *linked) if note}
    return [note for note in notes.values() if not note.archived and not places.is_record(note.path)]


def for_scope(
    call: Call, project: str, related: list[NoteInfo], scope: str, now: float
) -> tuple[list[NoteSummary], list[NoteSummary]]:
    """Return the current notes that fit the scope: those of the project, and the others. Best first."""
    catalog, name = call.indexed_vault.catalog, f" {label_key(note_name(project))} "
    hits = search(call.indexed_vault.database, parse_query(scope), Scope(), _MOST_HITS).hits
    linked = {note.path for note in related}
    own = [
        hit.note
        for hit in hits
        if hit.note.path in linked or (hit.is_close and name in f" {label_key(hit.text)} ")
    ]
    # In a large vault, other projects' notes may fill the hits.
    by_title = recall.touching(catalog, _current(catalog, related, now), scope, now)
    ours = {summary.path: summary for summary in (*_current(catalog, own, now), *by_title)}
    others = [hit.note for hit in hits if hit.is_close and hit.note.path not in ours]
    return list(ours.values()), _current(catalog, others, now)


def is_free_form(path: str) -> bool:
    return not (places.is_record(path) or places.is_project(path) or places.is_todo(path))


def _current(catalog: Catalog, notes: list[NoteInfo], now: float) -> list[NoteSummary]:
    titles = {n.path: n.title for n in notes if is_free_form(n.path) and not places.is_profile(n.path)}
    said, superseded = catalog.properties_of(list(titles)), catalog.successors(list(titles))
    return [
        NoteSummary(path, title, json.dumps(said[path]), "")
        for path, title in titles.items()
        if path in said and path not in superseded and properties.is_current(said[path], now)
    ]
