"""The usage spool: what each agent session says that it did.

A session appends lines of JSON to `.kb/spool/<session>.jsonl`. They are claims by an untrusted machine:
good for presence, temperature and reports, never for access.
"""

import json
import os
import re
from typing import NamedTuple

from kbvault.limits import MAX_PATH_BYTES
from kbvault.markdown.credentials import without_secrets
from kbvault.paths.layout import SPOOL_FOLDER
from kbvault.paths.names import is_note_path
from kbvault.store.files import VaultDir
from kbvault.text import logs
from kbvault.text.error_lines import signatures_of
from kbvault.text.signatures import Signature, signature_of

FORMAT_VERSION = 1
HEARTBEAT_SECONDS = 20.0
MAX_LINE_BYTES = 8192
MAX_QUERY_CHARACTERS = 200
NOTE_EVENTS = frozenset({"read", "write", "delete", "move"})
EVENTS = NOTE_EVENTS | {"start", "heartbeat", "end", "search", "error"}  # an error: a command has failed
MATCHES = ("same", "similar", "close", "none")
_SESSION_FILE = re.compile(r"([0-9a-f]{16})\.jsonl")
_LABEL = re.compile(r"[\w.@+ -]{0,100}")
_LATEST_TIME = 2**33


class SpoolRecord(NamedTuple):
    event: str
    time: float  # by the VM's clock
    agent: str
    client: str = ""  # the MCP client's name, once known
    path: str = ""  # of the note; for a move, the new one
    old_path: str = ""  # of a move
    note_version: str = ""  # `versions.content_hash` the bytes read or written
    old_version: str = ""  # of the bytes that a write replaced
    query: str = ""  # empty when queries are not recorded
    hits: int = 0
    signature: str = ""  # the key of the main error of a search or a command; left out with `query`
    match: str = ""  # one of MATCHES
    fix: str = ""  # the note that the answer named as the best fix

    def blanked(self) -> "SpoolRecord":
        """Return it with no secret in any text that the keeper stores or shows."""
        said = self._asdict()
        texts = ("client", "path", "old_path", "query", "signature", "fix")
        said.update({name: without_secrets(said[name]) for name in texts})
        return SpoolRecord(**said)

    def to_line(self) -> bytes:
        said = {
            name: value for name, value in self._asdict().items() if value != self._field_defaults.get(name)
        }
        return json.dumps({"version": FORMAT_VERSION, **said}, separators=(",", ":")).encode() + b"\n"


def new_session_id() -> str:
    return os.urandom(8).hex()


def session_of(file_name: str) -> str | None:
    """Return the session that a spool file belongs to; None for a file that has no place there."""
    found = _SESSION_FILE.fullmatch(file_name)
    return found[1] if found else None


def as_label(text: str) -> str:
    """Return an agent's or client's name, reduced to what `parse_line` accepts."""
    return "".join(character for character in text[:100] if _LABEL.fullmatch(character))


def as_query(text: str) -> str:
    """Return a search as it is recorded. It is cut last, since the start of a key would pass for none."""
    words = " ".join(without_secrets(text).split())[: 2 * MAX_QUERY_CHARACTERS]
    return without_secrets("".join(filter(str.isprintable, words)))[:MAX_QUERY_CHARACTERS]


def as_signature(signature: Signature | None, text: str) -> str:
    """Return the key of a text's error as it is recorded.

    A key is in lower case, where a secret would pass for none, so it is made again without them.
    """
    if signature is None:
        return ""
    text = logs.plain(text)
    if (blanked := without_secrets(text)) != text:
        return "".join(as_query(one.key) for one in signatures_of(blanked)[:1])
    blanked = without_secrets(signature.line)  # which may be a note's
    return as_query((signature if blanked == signature.line else signature_of(blanked)).key)


def append(vault: VaultDir, session: str, records: list[SpoolRecord]) -> None:
    """Add records to a session's spool file.

    The file is opened anew each time, so the keeper may remove it once it has read it.
    """
    descriptor = vault.open(f"{SPOOL_FOLDER}/{session}.jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    with open(descriptor, "wb") as file:
        file.write(b"".join(record.to_line() for record in records))


def parse_line(line: bytes) -> SpoolRecord | None:
    """Parse and check a record, or return None for junk. It never raises."""
    try:
        data = json.loads(line) if len(line) <= MAX_LINE_BYTES else None
        if not isinstance(data, dict) or data.get("version") != FORMAT_VERSION:
            return None
        record = SpoolRecord(**{name: data[name] for name in SpoolRecord._fields if name in data})
        return record if _is_sound(record) else None
    except (ValueError, TypeError, RecursionError):
        return None


def _is_sound(record: SpoolRecord) -> bool:
    paths, searched = (record.path, record.old_path, record.fix), (record.query, record.signature)
    return (
        record.event in EVENTS
        and type(record.time) in (int, float)
        and 0 <= record.time < _LATEST_TIME
        and type(record.hits) is int
        and 0 <= record.hits < 2**31
        and all(map(_LABEL.fullmatch, (record.agent, record.client, record.note_version, record.old_version)))
        and all(isinstance(text, str) for text in (*paths, *searched))
        and all(len(text) <= MAX_QUERY_CHARACTERS and text.isprintable() for text in searched)
        and record.match in ("", *MATCHES)
        and all(_is_note(path) for path in paths if path)
        and bool(record.path) == (record.event in NOTE_EVENTS)
    )


def _is_note(path: str) -> bool:
    return len(path) <= MAX_PATH_BYTES and is_note_path(path) and "" not in path.split("/")
