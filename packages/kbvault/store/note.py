"""A note as it stands on disk: its bytes, its text and its version."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from kbvault.errors import NotANote
from kbvault.markdown.content_rules import is_binary
from kbvault.markdown.encoding import Decoded, Splice, content_hash, decode
from kbvault.markdown.note import Note, parse_note
from kbvault.store.files import VaultDir


@dataclass(frozen=True)
class Revision:
    """A note's bytes. What is read from them is worked out once, and only if it is needed."""

    path: str
    data: bytes

    @cached_property
    def version(self) -> str:
        return content_hash(self.data)

    @cached_property
    def decoded(self) -> Decoded:
        return decode(self.data)

    @cached_property
    def note(self) -> Note:
        return parse_note(self.decoded.text, self.path)

    def spliced(self, splices: Iterable[Splice]) -> "Revision":
        return Revision(self.path, self.decoded.spliced(splices))


@dataclass(frozen=True)
class Stored(Revision):
    status: os.stat_result


def load(vault: VaultDir, path: str) -> Stored | None:
    """Read a note, or return None if there is none. Raises `NotANote` for anything but text."""
    content = vault.read_if_present(path)
    if content and is_binary(content.data):
        raise NotANote(f"{path} holds NUL bytes, so it is not taken for text and is left alone.")
    return content and Stored(path, *content)
