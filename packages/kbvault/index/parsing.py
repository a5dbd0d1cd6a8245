"""Parsing notes for the index. For a first index, a second process parses while this one reads and saves."""

import gc
import pickle
import select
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
        self._ready = select.poll()
        self._ready.register(self._answers, select.POLLIN)
        self._sent: list[Unparsed] = []
        self._parsed_here: list[IndexEntry] = []  # the end of the same batch

    def exchange(self, batch: list[Unparsed]) -> list[IndexEntry]:
        """Hand over a batch, and return the entries of the one before.

        Rather than wait for those, this process starts on the new batch, from its end.
        """
        previous, previous_end = self._sent, self._parsed_here
        self._sent, self._parsed_here = list(batch), []
        while previous and self._sent and not self._ready.poll(0):
            self._parsed_here.insert(0, self._sent.pop().parse())
        try:
            # The answer is a pickle in a pickle, and is opened once the other process is at work again.
            answer = pickle.load(self._answers) if previous else b""
            if self._sent:
                pickle.dump(self._sent, self._requests)
                self._requests.flush()
        except (OSError, EOFError, pickle.UnpicklingError):
            return [note.parse() for note in previous] + previous_end
        return [*(pickle.loads(answer) if answer else ()), *previous_end]

    def close(self) -> None:
        self._process.kill()
        with suppress(BrokenPipeError), self._process:
            pass


def collect_garbage_less_often() -> None:
    """At Python's usual pace, the collector walks each batch of notes several times over."""
    gc.freeze()
    gc.set_threshold(10_000)


def serve() -> None:
    collect_garbage_less_often()
    with suppress(EOFError):
        while True:
            batch: list[Unparsed] = pickle.load(sys.stdin.buffer)
            pickle.dump(pickle.dumps(_entries_of(batch)), sys.stdout.buffer)
            sys.stdout.buffer.flush()


def _entries_of(batch: list[Unparsed]) -> list[IndexEntry]:
    """Each word is sent once in a batch: the words of every note would be half of the pickle's cost."""
    entries = []
    english: set[str] = set()
    other: set[str] = set()
    while batch:
        entry = batch.pop().parse()
        entry.english_words, entry.other_words = entry.english_words - english, entry.other_words - other
        english |= entry.english_words
        other |= entry.other_words
        entries.append(entry)
    return entries[::-1]
