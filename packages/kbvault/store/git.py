"""Git's plumbing on a bare repository, shut off from the machine's own Git settings."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from kbvault.errors import OperationFailed

_SETTINGS = {
    "core.fsync": "committed,derived-metadata",
    "core.logAllRefUpdates": "false",
    "core.protectNTFS": "false",
    "core.quotePath": "false",
    "fastimport.unpackLimit": "0",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "pack.threads": "1",
    "pack.windowMemory": "64m",
    "repack.writeBitmaps": "false",
}


def blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


EMPTY_BLOB = blob_id(b"")


class Git:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("GIT_")},
            "GIT_DIR": str(folder),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_LITERAL_PATHSPECS": "1",
            "LC_ALL": "C",
        }

    def create(self) -> None:
        """Make the repository. Safe on one that exists, or that a crash left half made."""
        self.run("init", "--quiet", "--bare", "--template=", "--initial-branch=main", "--object-format=sha1")

    def command(self, *arguments: str) -> list[str]:
        settings = [part for name, value in _SETTINGS.items() for part in ("-c", f"{name}={value}")]
        return ["git", *settings, *arguments]

    def run(self, *arguments: str, input: bytes = b"", statuses: tuple[int, ...] = (0,)) -> bytes:
        try:
            done = subprocess.run(
                self.command(*arguments), input=input, capture_output=True, env=self.environment, check=False
            )
        except FileNotFoundError:
            raise OperationFailed(
                "git is not installed on this computer.", "Install git, then retry."
            ) from None
        if done.returncode not in statuses:
            raise OperationFailed(
                f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()}"
            )
        return done.stdout

    def stream(self, *arguments: str, sink: IO[bytes]) -> None:
        """Run a command whose output may be large. Its complaints go to the keeper's log."""
        with subprocess.Popen(self.command(*arguments), stdout=subprocess.PIPE, env=self.environment) as git:
            assert git.stdout
            shutil.copyfileobj(git.stdout, sink)
        if git.returncode:
            raise OperationFailed(
                f"git {arguments[0]} failed with status {git.returncode}.",
                "Read `journalctl -u 'kb-keeper@*'` on the node.",
            )

    def resolve(self, name: str) -> str | None:
        """Return the id of the commit that a branch or an abbreviated id names."""
        answer = self.run("cat-file", "--batch-check", input=f"{name}^{{commit}}\n".encode()).split()
        return answer[0].decode() if answer[1] == b"commit" else None

    def tree(self, commit: str | None) -> dict[str, str]:
        """Map the path of every file of a commit to its blob id."""
        if commit is None:
            return {}
        files = {}
        for line in self.run("ls-tree", "-r", "-z", commit).split(b"\0")[:-1]:
            details, path = line.split(b"\t", 1)
            _mode, kind, blob = details.split()
            if kind == b"blob":
                files[path.decode(errors="surrogateescape")] = blob.decode()
        return files

    @contextmanager
    def blob_reader(self) -> Iterator[Callable[[str], bytes | None]]:
        """Give a function that reads any number of blobs through one process; None for a missing one."""
        with subprocess.Popen(
            self.command("cat-file", "--batch"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self.environment,
        ) as process:

            def read(blob: str) -> bytes | None:
                assert process.stdin and process.stdout
                process.stdin.write(blob.encode() + b"\n")
                process.stdin.flush()
                return _read_object(process.stdout)

            yield read

    def blobs(self, ids: Iterable[str]) -> Generator[bytes | None, None, None]:
        """Yield the content of each blob in turn, one in memory at a time; None for one that is missing."""
        with self.blob_reader() as read:
            yield from map(read, ids)

    def blob(self, blob: str) -> bytes | None:
        (content,) = self.blobs([blob])
        return content

    def size(self) -> int:
        """Count the bytes of disk that the repository takes."""
        total = 0
        for folder, _folders, names in os.walk(self.folder):
            for name in (".", *names):
                with suppress(FileNotFoundError):
                    total += os.lstat(os.path.join(folder, name)).st_blocks * 512
        return total


def _read_object(stream: IO[bytes]) -> bytes | None:
    header = stream.readline().split()
    if not header:
        raise OperationFailed("git cat-file stopped early.")
    if len(header) != 3:
        return None
    content = stream.read(int(header[2]) + 1)
    if len(content) <= int(header[2]):
        raise OperationFailed("git cat-file stopped early.")
    return content[:-1]
