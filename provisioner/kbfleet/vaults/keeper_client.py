"""Requests to a workspace's keeper or to the task service, through root on its node."""

import io
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

from kbfleet.errors import KbfleetError, UsageError
from kbfleet.errors import KeeperError as KeeperError
from kbfleet.machines.queue_command import NO_QUEUE, queue_command
from kbfleet.machines.ssh import Shell
from kbfleet.util.text import printable
from kbvault.errors import VaultError
from kbwire.codec import decode_reply, encode_request
from kbwire.errors import NoReply, OtherRelease, Refused, WireError
from kbwire.keeper.messages import Submit, Submitted, Upload
from kbwire.requests import Reply, WireRequest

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


class NoQueue(KeeperError):
    """That node has no queue for the workspace."""


class ServiceClient:
    def __init__(self, shell: Shell, command: Callable[[Any], Sequence[str]]) -> None:
        self._shell, self._command = shell, command

    def call(self, request: WireRequest[Reply]) -> Reply:
        done = self._shell.run(self._command(request), input=encode_request(request), timeout=_CALL_SECONDS)
        return result_of(request, done.stdout)

    def download(self, request: WireRequest[Reply], sink: IO[bytes]) -> Reply:
        """Send a request, and copy the body of its reply to `sink`."""
        with tempfile.TemporaryFile() as reply:
            self._shell.stream(self._command(request), io.BytesIO(encode_request(request)), reply)
            reply.seek(0)
            result = result_of(request, reply.readline())
            shutil.copyfileobj(reply, sink)
        return result

    def upload(self, request: WireRequest[Reply], source: IO[bytes]) -> Reply:
        """Send a request with `source` as its body."""
        reply = io.BytesIO()
        with tempfile.TemporaryFile() as sent:
            sent.write(encode_request(request))
            source.seek(0)
            shutil.copyfileobj(source, sent)
            sent.seek(0)
            self._shell.stream(self._command(request), sent, reply)
        return result_of(request, reply.getvalue())


class KeeperClient(ServiceClient):
    def __init__(self, shell: Shell, workspace: str) -> None:
        super().__init__(
            shell, lambda request: ["/usr/local/bin/kb", "keeper", "call", workspace, request.operation]
        )


class QueueClient(ServiceClient):
    def __init__(self, shell: Shell, fleet: str) -> None:
        super().__init__(shell, partial(queue_command, fleet))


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


def result_of(request: WireRequest[Reply], output: bytes) -> Reply:
    if output.startswith(NO_QUEUE):
        raise NoQueue("The node has no such queue.")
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
