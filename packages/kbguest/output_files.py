"""The files that hold what a program prints, which may be far larger than the VM's memory."""

import threading
from contextlib import suppress
from pathlib import Path

from kbwire.tasks import MAX_RESULT_BYTES

HEAD_BYTES, TAIL_BYTES = 2 << 20, 8 << 20


class OutputFile:
    """Takes bytes from several threads, up to the cap on results. It counts what it could not keep."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("ab", buffering=0)
        self._lock = threading.Lock()
        self.lost_bytes = 0

    def write(self, data: bytes) -> None:
        with self._lock:
            kept = 0
            if not (self.lost_bytes or self._file.closed):
                with suppress(OSError):  # on a full disk, the program must still be read from
                    kept = self._file.write(data[: max(0, MAX_RESULT_BYTES - self._file.tell())])
            self.lost_bytes += len(data) - kept

    def close(self) -> None:
        with self._lock:
            self._file.close()


def ends_of(path: Path) -> str:
    """Read a file as text, without the middle of a long one. Empty if there is none."""
    if not path.exists():
        return ""
    with path.open("rb") as file:
        data = file.read(HEAD_BYTES)
        if (left_out := path.stat().st_size - HEAD_BYTES - TAIL_BYTES) > 0:
            file.seek(left_out, 1)
            data += f"\n[{left_out:,} bytes left out]\n".encode()
        return (data + file.read(TAIL_BYTES)).decode(errors="replace")
