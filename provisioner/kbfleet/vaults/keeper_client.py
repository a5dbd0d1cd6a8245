"""Requests to a workspace's keeper, in the form that `kbvault.keeper.relay` describes."""

import base64
import io
import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NamedTuple

from kbfleet.errors import KeeperError as KeeperError
from kbfleet.errors import UsageError
from kbfleet.machines.ssh import Shell
from kbfleet.util.text import printable

HostOf = Callable[[str], Shell]
"""Gives root on the node that holds a workspace's vault."""

_CALL_SECONDS = 3600
# Each batch holds the vault's lock, so agents wait for no longer than one batch.
_BATCH_BYTES = 4 * 1024 * 1024
_BATCH_NOTES = 200


class KeeperSilent(KeeperError):
    """The keeper closed the connection with no answer, as when it restarts."""


class Upload(NamedTuple):
    path: str
    base: str | None  # the blob that the vault must still hold; None for a new note
    content: bytes | None  # None deletes the note


class KeeperLink:
    def __init__(self, shell: Shell, workspace: str) -> None:
        self._shell = shell
        self._command = ["/usr/local/bin/kb", "keeper", "call", workspace]

    def call(self, operation: str, /, **arguments: Any) -> Any:
        done = self._shell.run([*self._command, operation], input=as_line(arguments), timeout=_CALL_SECONDS)
        return result_of(done.stdout)

    def download(self, operation: str, sink: IO[bytes], /, **arguments: Any) -> Any:
        """For a reply that has a body."""
        with tempfile.TemporaryFile() as reply:
            self._shell.stream([*self._command, operation], io.BytesIO(as_line(arguments)), reply)
            reply.seek(0)
            result = result_of(reply.readline())
            shutil.copyfileobj(reply, sink)
        return result

    def upload(self, operation: str, source: IO[bytes], /, **arguments: Any) -> Any:
        """For a request that has a body."""
        reply = io.BytesIO()
        with tempfile.TemporaryFile() as request:
            request.write(as_line(arguments))
            shutil.copyfileobj(source, request)
            request.seek(0)
            self._shell.stream([*self._command, operation], request, reply)
        return result_of(reply.getvalue())


def as_line(arguments: dict[str, Any]) -> bytes:
    return json.dumps(arguments).encode() + b"\n"


def result_of(output: bytes) -> Any:
    try:
        reply = json.loads(output.partition(b"\n")[0])
        if "result" in reply:
            return reply["result"]
        kind = UsageError if reply["refused"] else KeeperError
        raise kind(printable(reply["error"]), printable(reply["hint"]))
    except (ValueError, TypeError, KeyError):
        raise KeeperSilent(
            "The keeper gave no answer.", "Try again; `kbfleet status` shows its state."
        ) from None


def submit(call: Callable[..., Any], uploads: Iterable[Upload]) -> dict[str, str]:
    """Send changes to notes. Returns the reason for each one that was refused."""
    refused: dict[str, str] = {}
    for batch in _batches(uploads):
        refused |= call("submit", changes=batch)["refused"]
    return refused


def _batches(uploads: Iterable[Upload]) -> Iterator[list[dict[str, str | None]]]:
    batch: list[dict[str, str | None]] = []
    size = 0
    for path, base, content in uploads:
        encoded = None if content is None else base64.b64encode(content).decode()
        batch.append({"path": path, "base": base, "content": encoded})
        size += len(encoded or "")
        if size > _BATCH_BYTES or len(batch) == _BATCH_NOTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
