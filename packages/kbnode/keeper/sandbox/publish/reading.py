"""Reading a note whose text may go into a published page."""

from contextlib import suppress

from kbnode.keeper.sandbox.history.tracked import TrackedNotes
from kbvault.errors import NotANote
from kbvault.markdown.credentials import without_secrets
from kbvault.store.files import VaultDir
from kbvault.store.note import load


def publishable_text(vault: VaultDir, tracked: TrackedNotes, path: str) -> tuple[str, float]:
    """Return a note's text and the time of its last change; nothing, if it cannot be read."""
    with suppress(OSError, NotANote):
        if content := load(vault, path):
            text = content.decoded.text
            if not tracked.is_checked(path, content.data):
                text = without_secrets(text)  # the pages go to people, and an open note may hold one
            return text, content.status.st_mtime
    return "", 0.0
