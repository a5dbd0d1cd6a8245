"""Replacing a file by its path in one step. In a vault, `VaultDir.write` does that by descriptor."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(
    path: Path, content: bytes, *, mode: int = 0o666, durable: bool = True, temporary: Path | None = None
) -> Iterator[int]:
    """Write a temporary file, yield its descriptor, then rename it over `path`. An error leaves `path` as is.

    Give `temporary` a fixed name where there is one writer, so that crashes leave one file behind at most.
    """
    temporary = temporary or path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            file.write(content)
            file.flush()
            if durable:
                os.fsync(file.fileno())
            yield file.fileno()
        temporary.replace(path)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise
