"""The files on the operator's computer that backups are written to and read from."""

import gzip
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import IO, cast

from kbfleet.errors import UsageError

STANDARD = Path("-")
GZIP_SUFFIXES = (".gz", ".tgz")
_SIGNATURES = {"gzip": b"\x1f\x8b", "bzip2": b"BZh", "xz": b"\xfd7zXZ\0", "zstd": b"\x28\xb5\x2f\xfd"}


@contextmanager
def writing(file: Path, *, overwrite: bool) -> Iterator[IO[bytes]]:
    """Open a backup's target. A file appears whole when the block ends, or not at all."""
    if file.is_fifo() or file.is_char_device():
        with file.open("wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(file))
    if not target.parent.is_dir() or (os.path.lexists(target) and not target.is_file()):
        raise UsageError(f"Cannot write a backup to {file}.", "Name a file in a folder that exists.")
    _check_is_free(file, overwrite)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".kbfleet-") as scratch:
        partial = Path(scratch, "backup")
        partial.touch(mode=0o600)
        with partial.open("wb") as output:
            yield output
            output.flush()
            os.fsync(output.fileno())
        _check_is_free(file, overwrite)  # a long download leaves time for another
        partial.replace(target)


def compressing(output: IO[bytes], *, with_gzip: bool) -> AbstractContextManager[IO[bytes] | gzip.GzipFile]:
    return gzip.GzipFile("", "wb", compresslevel=6, fileobj=output) if with_gzip else nullcontext(output)


@contextmanager
def reading(file: Path) -> Iterator[IO[bytes]]:
    """Open a backup as a plain tar that can be read twice, even if it is gzipped or comes from a pipe."""
    with ExitStack() as stack:

        def copy_of(stream: IO[bytes]) -> IO[bytes]:
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            return copy

        try:
            source: IO[bytes] = sys.stdin.buffer if file == STANDARD else stack.enter_context(file.open("rb"))
        except OSError as error:
            raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
        if source.isatty():
            raise UsageError("A backup cannot come from a terminal.", "Pipe it in, or name a file.")
        if not source.seekable():
            source = copy_of(source)
        if _packer_of(source) == "gzip":
            try:
                source = copy_of(cast(IO[bytes], gzip.GzipFile(fileobj=source, mode="rb")))
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise UsageError(
                    f"{file} is a damaged gzip file: {error}.", "Nothing was changed. Use another copy."
                ) from None
        if packer := _packer_of(source):
            raise UsageError(
                f"{file} is compressed with {packer}.", f"Pipe it through `{packer} -dc` to `--from -`."
            )
        yield source


def _packer_of(source: IO[bytes]) -> str | None:
    start = source.read(8)
    source.seek(0)
    return next((name for name, signature in _SIGNATURES.items() if start.startswith(signature)), None)


def _check_is_free(file: Path, overwrite: bool) -> None:
    if file.exists() and not overwrite:
        raise UsageError(
            f"{file} exists already, and was left as it is.",
            "Name a new file or a folder, or pass --overwrite. `kbfleet vault restore --from` loads it.",
        )
