"""A file of a program's that holds no settings, such as its standing instructions, being edited in memory."""

import codecs
from pathlib import Path

from kbvault.clients import user_files
from kbvault.errors import BadRequest

_MAX_BYTES = 4 << 20


class TextFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._stored = user_files.read(path, _MAX_BYTES)
        content = self._stored or b""
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise BadRequest(f"{path}: the program cannot read UTF-16. Save it as UTF-8, then try again.")
        self.text = self._first_text = content.decode(errors="surrogateescape")

    @property
    def changed(self) -> bool:
        return self.text != self._first_text

    def save(self) -> None:
        user_files.replace(self.path, self._stored, self.text.encode(errors="surrogateescape"))
