"""Small versioned JSON files in a private folder: the keeper's state, and that of a sync."""

import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from kbvault.store.atomic import replacing

VERSION = 1
log = logging.getLogger(__name__)


def replace(path: Path, data: bytes, *, durable: bool = False, mode: int = 0o666) -> None:
    with replacing(path, data, mode=mode, durable=durable, temporary=path.with_name(path.name + ".next")):
        pass


def save(path: Path, values: dict[str, Any], *, durable: bool = False) -> None:
    replace(path, as_lines([values]), durable=durable)


def sync_folder(folder: Path) -> None:
    """Make the new names in a folder outlast a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def load(path: Path) -> dict[str, Any]:
    """Read a state file. The result is empty if the file is missing or was cut short."""
    return next(read_lines(path), {})


def as_lines(records: Iterable[dict[str, Any]]) -> bytes:
    return "".join(json.dumps({"version": VERSION, **record}) + "\n" for record in records).encode()


def append_lines(path: Path, records: Iterable[dict[str, Any]], *, durable: bool = False) -> None:
    with path.open("a+b") as file:
        # A crash can leave half a line, which must not swallow the next record.
        if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
            file.write(b"\n")
        file.write(as_lines(records))
        if durable:
            file.flush()
            os.fsync(file.fileno())


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            try:
                record = json.loads(line)
            except ValueError:
                record = None
            if isinstance(record, dict) and record.pop("version", None) == VERSION:
                yield record
            else:
                log.warning("passing over a damaged or newer record in %s", path)
