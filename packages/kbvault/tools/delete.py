"""delete_note."""

import os
import time
from contextlib import ExitStack

from kbvault.errors import Declined, Unavailable
from kbvault.memory.temperature.observations import has_keeper
from kbvault.paths import layout
from kbvault.store.authors import revision_key
from kbvault.store.files import DISK_FULL, VaultDir, ignoring
from kbvault.store.git import blob_id
from kbvault.store.lock import vault_lock
from kbvault.store.note import Stored
from kbvault.text.formatting import counted, some
from kbvault.tools import locate
from kbvault.tools.call import Answer, Call
from kbvault.tools.links import all_backlinks
from kbvault.tools.retire import retire_after_deletion
from kbvault.tools.seen import Attempt

_REFUSAL = "Not deleted"
_NO_COPY = "The vault's disk is full, so only the history keeps it. Tell the operator to grow the disk."


def delete_note(call: Call, path: str, expected_version: str) -> Answer:
    typed = locate.writable_path(call, path)
    with call.optional_index():
        call.refresh()
    with call.indexed_vault.open() as vault, ExitStack() as locked:
        # With no room to make the lock's file, nobody else holds the lock either.
        with ignoring(DISK_FULL):
            locked.enter_context(vault_lock(vault, call.lock_seconds))
        call.require_time_left()  # a refusal that nobody reads must not count as seen
        stored = locate.existing_note(call, vault, typed, _REFUSAL)
        seen, attempt = call.session.seen, Attempt(expected_version.strip(), _REFUSAL, call.max_chars)
        if call.is_forced:
            seen.check_version(stored, attempt)
        else:
            seen.check_delete(vault, stored, attempt)
        broken: list[str] = []
        with call.optional_index():
            broken = all_backlinks(call, stored.path)
        call.require_time_left()
        try:
            trashed = _discard(call, vault, stored)
        except FileNotFoundError:
            raise Declined(f"{_REFUSAL}: another program has just removed {stored.path}.") from None
        retire_after_deletion(call, vault, stored.path)
    call.session.seen.forget(stored.path)
    call.session.record("delete", path=stored.path, note_version=stored.version)
    with call.optional_index():
        call.indexed_vault.indexer().update([stored.path])
    lines = [f"Deleted {stored.path}. " + (f"It is in the trash, at {trashed}." if trashed else _NO_COPY)]
    if broken:
        lines.append(f"This breaks links in {counted(len(broken), 'note')}: {some(broken, 2000)}.")
    return Answer("\n".join(lines), {"path": stored.path, "trash": trashed, "broken_links_in": broken})


def _discard(call: Call, vault: VaultDir, stored: Stored) -> str | None:
    """Move a note to the trash, and return its path there. With no room, the history's copy must do."""
    path, moment = stored.path, time.strftime(layout.TRASH_TIME_FORMAT, time.gmtime())
    trashed = f"{layout.TRASH_FOLDER}/{moment}-{os.urandom(3).hex()}/{path}"
    with ignoring(DISK_FULL):
        vault.rename(path, trashed)
        return trashed
    if vault.status(trashed):  # only the sync failed
        return trashed
    if not _is_in_history(call, vault, stored):
        raise Unavailable(
            f"{_REFUSAL}: the vault's disk is too full for the trash, and no history is known to hold "
            f"{path} as it is now. Tell the operator to grow the disk."
        )
    vault.remove(path)
    return None


def _is_in_history(call: Call, vault: VaultDir, stored: Stored) -> bool:
    """The keeper lists a note's very bytes, under their author or under none, once it has committed them."""
    bylines, key = call.indexed_vault.bylines, revision_key(stored.path, blob_id(stored.data))
    return has_keeper(vault) and key in (bylines.keys_of(bylines.of(key).author) or ())
