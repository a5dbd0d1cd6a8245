"""A note as it stands on disk: its bytes, its text and its version."""

import os
from typing import NamedTuple

from kbvault import files
from kbvault.content_rules import is_binary
from kbvault.errors import NotANote
from kbvault.files import VaultDir
from kbvault.markdown.encoding import Decoded, decode
from kbvault.versions import version_of


class Stored(NamedTuple):
    path: str
    data: bytes
    status: os.stat_result
    version: str
    decoded: Decoded


def load(vault: VaultDir, path: str) -> Stored | None:
    try:
        data, status = vault.read(path)
    except OSError as error:
        if files.is_absent(error):
            return None
        raise
    if is_binary(data):
        raise NotANote(f"{path} holds NUL bytes, so it is not taken for text and is left alone.")
    return Stored(path, data, status, version_of(data), decode(data))
