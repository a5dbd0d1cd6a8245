"""Requests to a workspace's keeper, through root on its node."""

import io
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from kbfleet.errors import KbfleetError, UsageError
from kbfleet.errors import KeeperError as KeeperError
from kbfleet.machines.ssh import Shell
from kbfleet.util.text import printable
from kbvault.errors import VaultError
from kbwire.errors import NoReply, OtherRelease, Refused, WireError
from kbwire.keeper.codec import decode_reply, encode_request
from kbwire.keeper.messages import KeeperRequest, Reply, Submit, Submitted, Upload

HostOf = Callable[[str], Shell]
"""Gives root on the node that holds a workspace's vault."""

_CALL_SECONDS = 3600
# Each batch holds the vault's lock, so agents wait for no longer than one batch.
_BATCH_BYTES = 3 * 1024 * 1024
_BATCH_NOTES = 200


class KeeperSilent(KeeperError):
    """The keeper closed the connection with no answer, as when it restarts."""


class KeeperOfOtherRelease(KeeperError):
    """The keeper, or this kbfleet, must be upgraded first. The message says which."""


class KeeperClient:
    def __init__(self, shell: Shell, workspace: str) -> None:
        self._shell = shell
        self._command = ["/usr/local/bin/kb", "keeper", "call", workspace]

    def call(self, request: KeeperRequest[Reply]) -> Reply:
        command = [*self._command, request.operation]
        done = self._shell.run(command, input=encode_request(request), timeout=_CALL_SECONDS)
        return result_of(request, done.stdout)

    def download(self, request: KeeperRequest[Reply], sink: IO[bytes]) -> Reply:
        """Send a request, and copy the body of its reply to `sink`."""
        with tempfile.TemporaryFile() as reply:
            self._shell.stream(
                [*self._command, request.operation], io.BytesIO(encode_request(request)), reply
            )
            reply.seek(0)
            result = result_of(request, reply.readline())
            shutil.copyfileobj(reply, sink)
        return result

    def upload(self, request: KeeperRequest[Reply], source: IO[bytes]) -> Reply:
        """Send a request with `source` as its body."""
        reply = io.BytesIO()
        with tempfile.TemporaryFile() as sent:
            sent.write(encode_request(request))
            shutil.copyfileobj(source, sent)
            sent.seek(0)
            self._shell.stream([*self._command, request.operation], sent, reply)
        return result_of(request, reply.getvalue())


@contextmanager
def translated_errors() -> Iterator[None]:
    """Raise the errors of the vault's own code as kbfleet's."""
    try:
        yield
    except (VaultError, WireError) as error:
        kinds: dict[type, type[KbfleetError]] = {
            Refused: UsageError,
            NoReply: KeeperSilent,
            OtherRelease: KeeperOfOtherRelease,
        }
        kind = kinds.get(type(error), KeeperError)
        raise kind(printable(str(error)), printable(error.hint)) from None


def result_of(request: KeeperRequest[Reply], output: bytes) -> Reply:
    with translated_errors():
        return decode_reply(request, output.partition(b"\n")[0])


def submit(call: Callable[[Submit], Submitted], uploads: Iterable[Upload]) -> dict[str, str]:
    """Send changes to notes. Returns the reason for each one that was refused."""
    refused: dict[str, str] = {}
    for batch in _batches(uploads):
        refused |= call(Submit(batch)).refused
    return refused


def _batches(uploads: Iterable[Upload]) -> Iterator[list[Upload]]:
    batch: list[Upload] = []
    size = 0
    for upload in uploads:
        batch.append(upload)
        size += len(upload.content or b"")
        if size > _BATCH_BYTES or len(batch) == _BATCH_NOTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
