"""list_notes and list_tags."""

import time
from collections import Counter
from datetime import UTC, datetime

from kbvault.errors import BadRequest, Declined
from kbvault.index.catalog import NoteInfo, Scope
from kbvault.markdown.inline import tag_key
from kbvault.markdown.note import all_tags_and_links
from kbvault.paths import layout, names
from kbvault.store.files import split
from kbvault.text.formatting import age, counted, fitting, one_line, some, timestamp
from kbvault.text.normalize import label_key
from kbvault.text.spans import span_seconds
from kbvault.tools.call import Answer, Call
from kbvault.tools.locate import find_note, typed_path

_FRAME_CHARS = 700


def scope_of(call: Call, folder: str, tag: str, include_archived: bool = False) -> Scope:
    """Make the scope of a search or a listing. Naming an archive folder is asking for what is archived."""
    folder = "" if folder.strip() == "/" else typed_path(call, folder)
    return Scope(
        folder, tag_key(tag.strip()).strip("/"), include_archived or layout.in_archive_folder(folder + "/")
    )


def narrowed(call: Call, scope: Scope, since: str, author: str) -> Scope:
    """Add the filters on a note's last change: its time and its author."""
    since, author = since.strip(), author.strip()
    keys = call.indexed_vault.bylines.keys_of(author) if author else []
    if keys is None:
        raise Declined(
            "No match: only a fleet's keeper knows authors, and this vault has none. Leave author out."
        )
    return scope._replace(since=_moment(since) if since else 0, author=author, revision_keys=keys)


def _moment(since: str) -> float:
    if (seconds := span_seconds(since)) is not None:
        return time.time() - seconds
    try:
        moment = datetime.fromisoformat(since)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except ValueError:
        raise BadRequest(
            f"since must be a date such as 2026-03-16, or a span such as 12h, 7d or 2w; not {since!r:.60}."
        ) from None


def scope_words(scope: Scope) -> str:
    folder = f" in {one_line(scope.folder)}/" if scope.folder else ""
    tag = f" tagged #{one_line(scope.tag)}" if scope.tag else ""
    author = f" by {one_line(scope.author)}" if scope.author else ""
    return folder + tag + author + (f" since {timestamp(scope.since)}" if scope.since else "")


def titled(note: NoteInfo) -> str:
    """Return the path, and the title where it says something more."""
    is_news = note.title and label_key(note.title) != label_key(split(note.path)[1][:-3])
    title = f" — {one_line(note.title, 90)}" if is_news else ""
    return note.path + title + (f" [{note.problem}]" if note.problem else "")


def list_notes(
    call: Call, folder: str, tag: str, sort: str, limit: int, offset: int, since: str, author: str
) -> Answer:
    scope = narrowed(call, scope_of(call, folder, tag), since, author)
    call.refresh()
    with call.indexed_vault.database.transaction():
        total, archived = call.indexed_vault.catalog.count(scope)
        notes = call.indexed_vault.catalog.notes(scope, sort, min(limit, call.max_chars // 10), offset)
    lines = fitting(
        [f"- {titled(note)} ({age(note.modified)})" for note in notes], call.max_chars - _FRAME_CHARS
    )
    end = offset + len(lines)
    if lines:
        order = "latest first" if sort == "recent" else "by name"
        lines.insert(0, f"Notes {offset + 1:,} to {end:,} of {total:,}{scope_words(scope)}, {order}:")
    elif not call.freshness.complete:
        lines = [f"Notes indexed so far{scope_words(scope)}: {total:,}."]
    elif total:
        lines = [f"No more notes: there are {total:,}{scope_words(scope)}."]
    else:
        advice = "Try with fewer filters." if scope_words(scope) else "Write the first with write_note."
        lines = [f"No notes{scope_words(scope)}. {advice}"]
    if end < total:
        lines.append(f"For more, call again with offset={end}.")
    if archived:
        lines.append(
            f"Left out: {counted(archived, 'archived note')}; search with include_archived to reach them."
        )
    listed = [
        {"path": note.path, "title": note.title, "modified": timestamp(note.modified), "size": note.size}
        for note in notes[: end - offset]
    ]
    return Answer(
        "\n".join(lines),
        {"notes": listed, "total": total, "archived": archived, "next_offset": end if end < total else None},
    )


def list_tags(call: Call, path: str) -> Answer:
    folder = "" if names.has_note_suffix(path.strip()) else scope_of(call, path, "").folder
    is_whole = not path.strip("/. ")
    if folder or is_whole:
        call.refresh()
    if is_whole or (folder and call.indexed_vault.catalog.count(Scope(folder, "", True))[0]):
        tags = call.indexed_vault.catalog.tags(folder)
        where, meaning = f"in {folder}/" if folder else "in the vault", "how many notes have each"
        if not tags and not call.freshness.complete:
            return Answer(f"The tags {where} are not known yet.", {"tags": {}})
    else:
        stored, _ = find_note(call, path)
        written = (found for found in all_tags_and_links(stored.decoded.text) if isinstance(found, str))
        tags = dict(Counter(written).most_common())
        where, meaning = f"in {stored.path}", "how often each is written"
    if not tags:
        return Answer(f"No tags {where}.", {"tags": {}})
    items = [f"#{tag} ({count:,})" for tag, count in tags.items()]
    max_chars = call.max_chars - _FRAME_CHARS - len(where)
    text = f"{counted(len(tags), 'tag')} {where}, with {meaning}:\n{some(items, max_chars)}"
    if len(fitting(items, max_chars, gap=2)) < len(items):
        text += "\nPass a folder as path to see fewer; `kb tags` in a shell lists them all."
    return Answer(text, {"tags": tags})
