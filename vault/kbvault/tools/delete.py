"""delete_note."""

import os
import time

from kbvault import layout
from kbvault.errors import Declined
from kbvault.files import VaultDir
from kbvault.lock import vault_lock
from kbvault.tools import locate
from kbvault.tools.call import Answer, Call
from kbvault.tools.links import all_backlinks
from kbvault.wording import counted, some

_REFUSAL = "Not deleted"


def delete_note(call: Call, path: str, expected_version: str = "") -> Answer:
    typed = locate.writable_path(call, path)
    with call.optional_index():
        call.refresh()
    with call.library.open() as vault, vault_lock(vault, call.lock_seconds):
        stored = locate.existing_note(call, vault, typed, _REFUSAL)
        locate.require_version(stored, stored.path, expected_version, _REFUSAL)
        broken: list[str] = []
        with call.optional_index():
            broken = all_backlinks(call, stored.path)
        call.require_time_left()
        trashed = move_to_trash(vault, stored.path)
    call.session.record("delete", path=stored.path, note_version=stored.version)
    with call.optional_index():
        call.library.indexer().update([stored.path])
    lines = [f"Deleted {stored.path}. It is in the trash, at {trashed}."]
    if broken:
        lines.append(f"This breaks links in {counted(len(broken), 'note')}: {some(broken, 2000)}.")
    return Answer("\n".join(lines), {"path": stored.path, "trash": trashed, "broken_links_in": broken})


def move_to_trash(vault: VaultDir, path: str) -> str:
    moment = time.strftime(layout.TRASH_TIME_FORMAT, time.gmtime())
    trashed = f"{layout.TRASH_FOLDER}/{moment}-{os.urandom(3).hex()}/{path}"
    try:
        vault.rename(path, trashed)
    except FileNotFoundError:
        raise Declined(f"{_REFUSAL}: another program has just removed {path}.") from None
    return trashed
