"""A file that keeps the start and the end of a program's output."""

import threading
from pathlib import Path

HEAD_BYTES, TAIL_BYTES = 2 << 20, 1 << 20


class CappedLog:
    """The start is written as it comes, so that it can be followed. The end waits for `close`."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("ab", buffering=0)
        self._lock = threading.Lock()
        self._size = 0
        self._tail = bytearray()

    def write(self, data: bytes) -> None:
        with self._lock:
            if not self._file.closed:
                room = max(0, HEAD_BYTES - self._size)
                self._size += len(data)
                self._tail += data[room:]
                del self._tail[:-TAIL_BYTES]
                self._file.write(data[:room])

    def close(self) -> None:
        with self._lock, self._file:
            if (left_out := self._size - HEAD_BYTES - TAIL_BYTES) > 0:
                self._file.write(f"\n[{left_out:,} bytes left out]\n".encode())
            self._file.write(self._tail)
