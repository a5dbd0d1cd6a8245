"""move_note."""

import stat

from kbvault.errors import Declined, VaultError
from kbvault.markdown import canvases
from kbvault.markdown.encoding import content_hash, decode
from kbvault.markdown.note import all_links
from kbvault.markdown.relink import Move
from kbvault.markdown.resolve import link_key, link_keys
from kbvault.paths import layout, names
from kbvault.store import files, policy
from kbvault.store.files import VaultDir
from kbvault.store.lock import vault_lock
from kbvault.store.note import load
from kbvault.text.formatting import counted, some
from kbvault.text.normalize import name_key
from kbvault.tools import locate
from kbvault.tools.call import Answer, Call
from kbvault.tools.retire import retire_ratings

_REFUSAL = "Not moved"
_LARGEST_CANVAS = 16 * 1024 * 1024


def move_note(call: Call, path: str, new_path: str) -> Answer:
    typed = locate.writable_path(call, path)
    if (folder := _folder_named(call, new_path.strip())) is not None:
        new_path = files.join(folder, files.split(typed)[1])
    wanted = locate.writable_path(call, new_path)
    call.refresh()
    if not call.freshness.complete:
        raise Declined(f"{_REFUSAL}: the links to this note are not all known yet. Try again shortly.")
    with call.indexed_vault.open() as vault, vault_lock(vault, call.lock_seconds):
        locate.index_is_current(call)
        stored = locate.existing_note(call, vault, typed, _REFUSAL)
        old, new = stored.path, _free_path(call, vault, stored.path, wanted)
        policy.check_rename(old, new, stored.data)
        move, sources = _plan(call, old, new, {link.target for link in all_links(stored.decoded.text)})
        stale = _canvases_using(call, vault, move, old)
        call.require_time_left()
        retire_ratings(call, vault, new)
        # The note first: if we die now, links are left to mend but no text is lost.
        try:
            vault.rename_to_free(old, new)
        except FileExistsError:
            raise _taken(new) from None
        call.session.seen.moved(old, new)
        call.session.record("move", path=new, old_path=old, note_version=stored.version)
        updated, failed = [], []
        for source in sources:
            now_at = new if source == old else source
            try:
                if _relink(call, vault, move, source, now_at):
                    updated.append(now_at)
            except (OSError, VaultError):
                failed.append(now_at)
    with call.optional_index():
        call.indexed_vault.indexer().update([old, new, *updated])
    lines = [f"Moved {old} to {new}."]
    if updated:
        lines.append(f"Rewrote links in {counted(len(updated), 'note')}: {some(updated, 1500)}.")
    if failed:
        lines.append(f"These could not be changed, and still use the old name: {some(failed, 1500)}.")
    if stale:
        lines.append(
            f"These canvases and bases still use the old name; fix them in Obsidian: {some(stale, 1500)}."
        )
    facts = {"path": new, "old_path": old, "updated": updated, "not_updated": failed + stale}
    return Answer("\n".join(lines), facts)


def _folder_named(call: Call, typed: str) -> str | None:
    """None if what was typed is meant as the note's own path."""
    if typed in ("/", "."):
        return ""
    path = locate.typed_path(call, typed)
    if typed.endswith(("/", "\\")):
        return path
    if not path or names.has_note_suffix(path):
        return None
    with call.indexed_vault.open() as vault:
        folder = files.split(locate.on_disk(call, vault, f"{path}/note.md"))[0]
        status = vault.status(folder)
    return folder if status and stat.S_ISDIR(status.st_mode) else None


def _free_path(call: Call, vault: VaultDir, old: str, wanted: str) -> str:
    new = locate.on_disk(call, vault, wanted)
    if new == old and files.split(wanted)[1] != files.split(old)[1]:
        new = files.join(files.split(old)[0], files.split(wanted)[1])  # only its case changes
    elif vault.status(new):
        raise _taken(new)
    elif locate.differs_in_case(wanted, new):
        raise Declined(f"{_REFUSAL}: {wanted} differs only by case from a folder that exists. Use {new}.")
    policy.check_new_name(new)
    return new


def _taken(path: str) -> Declined:
    return Declined(f"{_REFUSAL}: {path} already exists. Choose another path, or merge the two notes.")


def _plan(call: Call, old: str, new: str, own_targets: set[str]) -> tuple[Move, list[str]]:
    """All that is needed from the index, taken before anything changes."""
    catalog = call.indexed_vault.catalog
    keys = link_keys(old) | link_keys(new)
    named = {key: catalog.files_named(key) for key in keys | set(map(link_key, own_targets))}
    move = Move(old, new, lambda key: named.get(key, []))
    # The index does not know a link's style, and a Markdown link needs mending whenever a wikilink would.
    sources = {
        source
        for key in keys
        for source, target in catalog.mentions(key)
        if move.new_target(target, source, is_wiki=False)
    }
    # The task history records what a note was called at the time.
    others = sources.union(catalog.partly_indexed()) - {old}
    return move, [old, *sorted(path for path in others if not path.startswith(layout.TASK_HISTORY))]


def _canvases_using(call: Call, vault: VaultDir, move: Move, old: str) -> list[str]:
    using = []
    for path in sorted(
        path for suffix in canvases.SUFFIXES for path in call.indexed_vault.catalog.attachments(suffix)
    ):
        try:
            paths, targets = canvases.references_in(path, decode(vault.read(path, _LARGEST_CANVAS).data).text)
        except (OSError, VaultError, ValueError, RecursionError):
            continue  # Obsidian could not open it either
        if name_key(old) in map(name_key, paths) or any(
            move.new_target(one, path, is_wiki=True) for one in targets
        ):
            using.append(path)
    return using


def _relink(call: Call, vault: VaultDir, move: Move, source: str, now_at: str) -> bool:
    stored = load(vault, now_at)
    splices = move.splices(source, all_links(stored.decoded.text)) if stored else []
    if stored is None or not splices:
        return False
    policy.check_writable(now_at)
    data = stored.decoded.spliced(splices)
    policy.check_text(now_at, data, stored.decoded.text)
    vault.write(now_at, data, seen=stored.status)
    call.session.record("write", path=now_at, note_version=content_hash(data))
    return True
