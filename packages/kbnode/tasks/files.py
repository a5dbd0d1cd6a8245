"""A task's inputs and results on disk. They pass through in pieces, whatever their size."""

import asyncio
import os
import shutil
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import IO

from kbvault.errors import OperationFailed

PIECE_BYTES = 1 << 18
_LEFT_FREE = 256 << 20  # of the node's disk
_SILENCE_SECONDS = 120
_on_its_way: dict[Path, int] = {}  # the bytes that each file has still to get
Read = Callable[[int], Awaitable[bytes]]


def require_room(folder: Path, size: int) -> None:
    if not has_room(folder, size):
        raise OperationFailed(f"The disk that holds {folder} on the node is nearly full.", "Make room there.")


def has_room(folder: Path, size: int) -> bool:
    return shutil.disk_usage(folder).free - sum(_on_its_way.values()) - size >= _LEFT_FREE


def size_of(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


async def receive(read: Read, size: int, file: Path) -> None:
    """Store exactly `size` bytes. The file appears whole and durably, or not at all."""
    file.parent.mkdir(exist_ok=True)
    require_room(file.parent, size)
    partial = file.with_suffix(".part")
    try:
        with partial.open("wb") as output:
            while size:
                _on_its_way[file] = size
                if not (piece := await asyncio.wait_for(read(min(size, PIECE_BYTES)), _SILENCE_SECONDS)):
                    raise ConnectionError("it ended early")
                size -= output.write(piece)
        await asyncio.to_thread(sync, partial)
        partial.replace(file)
        sync(file.parent, file.parent.parent)
    finally:
        _on_its_way.pop(file, None)
        partial.unlink(missing_ok=True)


async def send(file: IO[bytes], size: int, writer: asyncio.StreamWriter) -> None:
    while size and (piece := file.read(min(size, PIECE_BYTES))):
        size -= len(piece)
        writer.write(piece)
        await asyncio.wait_for(writer.drain(), _SILENCE_SECONDS)


def sync(*paths: Path) -> None:
    for path in filter(Path.exists, paths):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def holds(file: Path, text: bytes) -> bool:
    with file.open("rb") as source:
        seen = b""
        while piece := source.read(PIECE_BYTES):
            if text in (seen := seen[-len(text) :] + piece):
                return True
    return False
