"""From a path or a link name, as an agent types it, to a note on disk."""

import os
import stat
import unicodedata
from functools import partial

from kbvault.errors import BadRequest, Declined, Forbidden
from kbvault.index.catalog import Scope
from kbvault.index.indexer import NONE
from kbvault.paths import layout, names
from kbvault.store import files, policy
from kbvault.store.files import VaultDir
from kbvault.store.note import Stored, load
from kbvault.store.twins import existing_parts
from kbvault.text.formatting import one_line, some
from kbvault.tools.call import Call
from kbvault.tools.seen import resemblance

_SEARCHED_CHARACTERS = 500
_LARGE_FOLDER_BYTES = 32 * 1024  # about a thousand names


def typed_path(call: Call, typed: str) -> str:
    path = names.normalise(typed.strip().removeprefix("~/kb/"), call.indexed_vault.config.vault)
    if path and typed.lstrip(" ") == path != typed and names.is_note_path(typed):
        # A person can start a name with a space, and it is then listed so.
        with call.indexed_vault.open() as vault:
            return typed if vault.status(typed) else path
    return path


def find_note(call: Call, typed: str) -> tuple[Stored, str]:
    """Find a note to read, by path or link name, in any case. Returns any `#heading` of the link too."""
    name, heading = typed.strip(), ""
    is_link = name.removeprefix("!").startswith("[[") and name.endswith("]]")
    if is_link:
        name, _, heading = name.removeprefix("!")[2:-2].partition("|")[0].rstrip("\\").partition("#")
    path = typed_path(call, name if is_link else typed)
    if not path:
        raise BadRequest("path is empty. Give a note's path, as search_notes or list_notes shows it.")
    with call.indexed_vault.open() as vault:
        stored = load(vault, names.with_note_suffix(path)) or _look_up(call, vault, path)
    if stored is None and "#" in path:
        return find_note(call, f"[[{path}]]")
    if stored is None and not call.freshness.complete:
        raise Declined(f"{not_yet(path)} Ask again, or give the note's exact path.")
    if stored is None:
        raise Declined(f"Not found: there is no note {one_line(path, 300)}. {suggestion(call, path)}")
    return stored, heading


def not_yet(name: str) -> str:
    """An index that is still catching up cannot tell that something does not exist."""
    return f"Not found yet: {one_line(name, 300)} may be among the notes that are still to be indexed."


def _look_up(call: Call, vault: VaultDir, path: str) -> Stored | None:
    call.refresh()
    catalog = call.indexed_vault.catalog
    linked = catalog.resolver().resolve(path, "")
    for found in (linked, *catalog.same_place(names.with_note_suffix(path))):
        if found and names.is_note_path(found):
            return load(vault, found)
    if linked:
        raise Declined(f"Not found: {one_line(linked, 300)} is an attachment, and only .md notes are read.")
    return None


def suggestion(call: Call, path: str) -> str:
    """Say what to try in place of a note that is not there."""
    with call.optional_index():
        if call.indexed_vault.catalog.notes(Scope(path.removesuffix(".md"), include_archived=True), limit=1):
            return "That is a folder: list_notes shows what it holds."
        name = files.split(path)[1].removesuffix(".md").replace("-", " ")
        if paths := _best_matches(call, name):
            return f"Did you mean {some(paths)}?"
    return "Try search_notes or list_notes."


def where_it_went(call: Call, path: str) -> str:
    """Name the note that holds the text which this session saw at a path that is gone, or return ""."""
    if opening := call.session.seen.opening_of(path):
        with call.optional_index(), call.indexed_vault.open() as vault:
            index_is_current(call)
            words = opening[:_SEARCHED_CHARACTERS].replace('"', " ")
            for other in _best_matches(call, words):
                if (found := load(vault, other)) and resemblance(opening, found.decoded.text):
                    return f"It seems to have been moved to {found.path}."
    return ""


def _best_matches(call: Call, words: str) -> list[str]:
    from kbvault.search.query import parse_query
    from kbvault.search.searcher import search

    found = search(call.indexed_vault.database, parse_query(words), Scope(include_archived=True), 3)
    return [hit.note.path for hit in found.hits]


def writable_path(call: Call, typed: str) -> str:
    """Return the note that a change names, once the rules on paths allow it."""
    path = typed_path(call, typed)
    policy.check_writable(path)
    if not path or typed.rstrip().endswith("/"):
        raise BadRequest("path must name a note, such as fixes/nfs-timeout.md, not a folder.")
    if names.has_other_file_type(path) and not _is_note_name(call, path):
        raise Forbidden(f"Only .md notes are kept here. Put the text in a code block in {path}.md.")
    path = names.with_note_suffix(path)
    policy.check_writable(path)
    return path


def _is_note_name(call: Call, path: str) -> bool:
    """Whether a path such as `Node.js` can only mean a note that exists, `Node.js.md`."""
    with call.indexed_vault.open() as vault:
        return not vault.status(path) and bool(vault.status(on_disk(call, vault, f"{path}.md")))


def on_disk(call: Call, vault: VaultDir, path: str) -> str:
    """Return the path as the vault already spells it, as far as it exists; the rest in composed form.

    Differences that no one can see or that mean nothing (Unicode form, `projets` for `projects`) are
    settled here. So is letter case, which callers then find by comparing.
    """
    if vault.status(path):
        return path
    composed = unicodedata.normalize("NFC", path)
    found = existing_parts(composed, partial(_candidates, call, vault))
    return "/".join([*found, *composed.split("/")[len(found) :]])


def differs_in_case(typed: str, actual: str) -> bool:
    pairs = list(zip(typed.split("/"), actual.split("/"), strict=True))
    if layout.kind_of(typed):
        del pairs[0]
    return any(
        unicodedata.normalize("NFC", ours) != unicodedata.normalize("NFC", theirs) for ours, theirs in pairs
    )


def _candidates(call: Call, vault: VaultDir, folder: str, name: str, is_folder: bool) -> list[str]:
    if vault.status(files.join(folder, name)):
        return [name]
    status = vault.status(folder) if folder else os.fstat(vault.fd)
    if status is None or not stat.S_ISDIR(status.st_mode):
        return []
    if not is_folder and status.st_size > _LARGE_FOLDER_BYTES and index_is_current(call):
        alike = map(files.split, call.indexed_vault.catalog.same_place(files.join(folder, name)))
        return [other for other_folder, other in alike if other_folder == folder]
    return sorted(vault.names(folder))


def index_is_current(call: Call) -> bool:
    """Catch up if that is quick. A write never waits for the whole vault to be compared."""
    with call.optional_index():
        indexer = call.indexed_vault.indexer()
        return indexer.refresh(NONE).complete and indexer.feed.is_live
    return False


def existing_note(call: Call, vault: VaultDir, typed: str, refusal: str) -> Stored:
    """Load the note to delete or move. Nothing is guessed: the path must be the note's own."""
    path = on_disk(call, vault, typed)
    stored = None if differs_in_case(typed, path) else load(vault, path)
    if stored is None:
        advice = where_it_went(call, path) or suggestion(call, typed)
        raise Declined(f"{refusal}: there is no note {one_line(typed, 300)}. {advice}")
    return stored
