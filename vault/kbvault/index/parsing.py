"""Parsing notes for the index. For a first index, a second process parses while this one reads and saves."""

import pickle
import subprocess
import sys
from contextlib import suppress
from typing import NamedTuple

from kbvault.index.entries import IndexEntry, describe
from kbvault.store.note import Revision

# Not `multiprocessing`: its helper process would stay, and take memory, for as long as the server runs.
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Unparsed(NamedTuple):
    entry: IndexEntry
    revision: Revision
    digests: dict[int, bytes]  # of its passages in the index

    def parse(self) -> IndexEntry:
        return describe(self.entry, self.revision.note, self.digests)


class ParserProcess:
    """Takes one batch at a time. If the process is killed, for want of memory say, the caller parses."""

    def __init__(self) -> None:
        command = [sys.executable, "-I", "-c", _START, *sys.path]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        assert self._process.stdin and self._process.stdout
        self._requests, self._answers = self._process.stdin, self._process.stdout
        self._batch: list[Unparsed] = []

    def exchange(self, batch: list[Unparsed]) -> list[IndexEntry]:
        """Hand over a batch, and return the entries of the one before."""
        previous, self._batch = self._batch, batch
        try:
            entries: list[IndexEntry] = pickle.load(self._answers) if previous else []
            if batch:
                pickle.dump(batch, self._requests)
                self._requests.flush()
        except (OSError, EOFError, pickle.UnpicklingError):
            return [note.parse() for note in previous]
        return entries

    def close(self) -> None:
        self._process.kill()
        with suppress(BrokenPipeError), self._process:
            pass


def serve() -> None:
    with suppress(EOFError):
        while True:
            batch: list[Unparsed] = pickle.load(sys.stdin.buffer)
            pickle.dump([note.parse() for note in batch], sys.stdout.buffer)
            sys.stdout.buffer.flush()
