"""A note's bytes as text, and changes to that text that leave every other byte as it was."""

import codecs
import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

NEWLINE = re.compile(r"\r\n|\n|\r")
_VERSION_DIGITS = 12
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_SURROGATE = re.compile("[\ud800-\udfff]")
# A byte that is not UTF-8 is most likely an accent from a Windows editor.
_STRAY_BYTES = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(0x80, 0x100)}


class Splice(NamedTuple):
    """Put `text` in place of the characters from `start` to `end`."""

    start: int
    end: int
    text: str


@dataclass(frozen=True, slots=True)
class Decoded:
    text: str  # without a byte order mark; line endings as they are
    _exact: str  # of the same length, with undecodable bytes kept as surrogates
    _mark: bytes = b""
    _odd_byte: bytes = b""  # at the end of a truncated UTF-16 file

    @property
    def is_exact(self) -> bool:
        """Whether every byte was valid, so that text can be moved without changing it."""
        return self.text == self._exact

    @property
    def newline(self) -> str:
        found = NEWLINE.search(self.text)
        return found[0] if found else "\n"

    def spliced(self, splices: Iterable[Splice]) -> bytes:
        """Return the file's bytes after changes that do not overlap. New lines take the file's own ending."""
        newline = self.newline if NEWLINE.search(self.text) else None
        parts, at = [], 0
        for start, end, text in sorted(splices):
            parts += [self._exact[at:start], NEWLINE.sub(newline, text) if newline else text]
            at = end
        codec = _MARKS.get(self._mark, "utf-8")
        errors = "surrogateescape" if codec == "utf-8" else "surrogatepass"
        return self._mark + "".join([*parts, self._exact[at:]]).encode(codec, errors) + self._odd_byte


def codec_of(data: bytes) -> str:
    """Name the encoding of a note: UTF-8, unless it opens with the mark of UTF-16."""
    return _MARKS.get(data[:2], "utf-8")


def decode(data: bytes) -> Decoded:
    """Decode a note. Bytes that are not valid are shown as best they can be, and kept for writing back."""
    mark, codec = next((mark for mark in _MARKS if data.startswith(mark)), b""), codec_of(data)
    if codec == "utf-8":
        exact = data[len(mark) :].decode(codec, "surrogateescape")
        is_valid = exact.isascii() or not _SURROGATE.search(exact)
        return Decoded(exact if is_valid else exact.translate(_STRAY_BYTES), exact, mark)
    even = len(data) - len(data) % 2
    exact = data[len(mark) : even].decode(codec, "surrogatepass")
    return Decoded(without_surrogates(exact), exact, mark, data[even:])


def without_surrogates(text: str) -> str:
    return _SURROGATE.sub("\ufffd", text)


def content_hash(data: bytes) -> str:
    """Return a note's version, which is the same for the same bytes on every machine."""
    return hashlib.sha256(data).hexdigest()[:_VERSION_DIGITS]


def hashes_of_beginnings(data: bytes) -> Iterator[tuple[str, int]]:
    """Yield the `content_hash` and the length of the text up to each line's end."""
    digest, length = hashlib.sha256(), 0
    for line in data.splitlines(keepends=True):
        digest.update(line)
        length += len(line)
        yield digest.hexdigest()[:_VERSION_DIGITS], length
