"""The vault's past: a line of commits, each with one author and the evidence for that author."""

import enum
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from kbvault.errors import OperationFailed
from kbvault.store.git import Git
from kbwire.errors import Refused
from kbwire.keeper.messages import VERSION_ID, BlobChange

VERSION = 1
MAIN = "refs/heads/main"
# What people see of `_workspace/`. It changes with every agent session, so it is kept out of MAIN.
PLATFORM = "refs/heads/platform"
_AMENDING = "Clear a deleted note of "


class Evidence(enum.StrEnum):
    PROVEN = "proven"
    CLAIMED = "claimed"
    UNKNOWN = "unknown"


class Author(NamedTuple):
    """An agent's name, or one that no agent can have: `person:NAME`, `kbfleet:operator`, `kbfleet:keeper`."""

    name: str
    evidence: Evidence
    action: str = "Change"

    @property
    def is_revert(self) -> bool:
        return self.action.startswith(("Revert ", _AMENDING))

    @property
    def is_undo(self) -> bool:
        return self.is_revert or self.action == "Restore"

    @property
    def amends_deletion(self) -> bool:
        """Whether the commit only says what `restore --deleted` may bring back of a note that is gone."""
        return self.action.startswith(_AMENDING)


UNKNOWN = Author("", Evidence.UNKNOWN)
# Changes that may be several writers', and were not seen one by one.
MIXED = Author("", Evidence.UNKNOWN, "Mixed")


def keeper_author(action: str) -> Author:
    return Author("kbfleet:keeper", Evidence.PROVEN, action)


def operator_author(action: str) -> Author:
    return Author("kbfleet:operator", Evidence.PROVEN, action)


def amending_author(agent: str) -> Author:
    return operator_author(_AMENDING + agent)


@dataclass(frozen=True)
class Commit:
    time: int
    author: Author
    changes: Sequence[BlobChange]
    id: str = ""


class History:
    def __init__(self, folder: Path) -> None:
        self.git = Git(folder)
        # Held by whoever writes to the repository.
        self.lock = threading.RLock()

    def open(self) -> None:
        marker = self.git.folder / "kbfleet-version"
        if not marker.exists():
            self.git.create()
            marker.write_text(str(VERSION))
        elif marker.read_text().strip() not in ("", str(VERSION)):
            raise OperationFailed(f"{self.git.folder} was written by a newer kbfleet.", "Upgrade kbfleet.")
        # Only this process writes here, so a lock file is what a crash left.
        for stale in (*self.git.folder.glob("*.lock"), *self.git.folder.glob("refs/heads/*.lock")):
            stale.unlink()

    def head(self) -> str | None:
        return self.git.resolve(MAIN)

    def notes(self) -> dict[str, str]:
        return self.git.tree(self.head())

    def commit_at(self, point: int | str) -> str | None:
        """Find the commit in force at a time (None before the first), or the one that an id names."""
        if isinstance(point, str):
            commit = self.git.resolve(point) if VERSION_ID.fullmatch(point) else None
            if commit is None:
                raise Refused(f"The history has no version {point!r}.", "See `kbfleet vault log`.")
            return commit
        if self.head() is None:
            return None
        return self.git.run("rev-list", "-1", f"--min-age={point}", MAIN).decode().strip() or None

    def log(
        self,
        *,
        path: str = "",
        since: int | None = None,
        author: str = "",
        limit: int | None = None,
        start: str = MAIN,
    ) -> list[Commit]:
        """List commits, newest first. With `path`, only their changes to that note or folder."""
        if self.head() is None:
            return []
        options = ["--raw", "--no-abbrev", "--no-renames", "-z", "--format=%H%n%ct%n%an%n%ae%n%s"]
        if since is not None:
            options.append(f"--max-age={since}")
        if author:
            options += ["--fixed-strings", f"--author=kb/{author} <"]
        if limit is not None:
            options.append(f"--max-count={limit}")
        return list(_parse_log(self.git.run("log", *options, start, "--", *([path] if path else []))))

    def write(
        self,
        commits: Iterable[Commit],
        contents: Mapping[str, bytes],
        *,
        parent: str | None,
        branch: str = MAIN,
    ) -> None:
        """Put commits on top of `parent`; with None they replace the branch. All or nothing.

        `contents` holds the blobs that the repository does not have yet.
        """
        stream = [b"blob\ndata %d\n%s\n" % (len(content), content) for content in contents.values()]
        stream.append(f"reset {branch}\n".encode() + (f"from {parent}\n".encode() if parent else b""))
        stream += [_format_commit(branch, commit) for commit in commits]
        with self.lock:
            self.git.run("fast-import", "--quiet", "--force", "--done", input=b"".join([*stream, b"done\n"]))

    def compact(self) -> None:
        """Pack the repository and erase what no branch reaches."""
        with self.lock:
            self.git.run("repack", "-a", "-d", "-q")
            self.git.run("prune", "--expire=now")


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> list[BlobChange]:
    paths = sorted(before.keys() | after.keys())
    changes = (BlobChange(path, before.get(path), after.get(path)) for path in paths)
    return [change for change in changes if change.old != change.new]


def _format_commit(branch: str, commit: Commit) -> bytes:
    author = commit.author
    message = author.action.encode()
    signature = f"kb/{author.name} <{author.evidence}> {commit.time} +0000"
    lines = [f"commit {branch}\ncommitter {signature}\ndata {len(message)}".encode(), message]
    # Deletions come first: a note can take the place of a folder, and the reverse.
    for change in sorted(commit.changes, key=lambda change: change.new is not None):
        action = f"M 100644 {change.new}" if change.new else "D"
        escaped = change.path.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        lines.append(f'{action} "{escaped}"'.encode())
    return b"\n".join(lines) + b"\n\n"


def _parse_log(output: bytes) -> Iterator[Commit]:
    commit = None
    changes: list[BlobChange] = []
    fields = iter(output.decode().split("\0")[:-1])
    for field in fields:
        if field.lstrip("\n").startswith(":"):
            old, new = (blob if blob.strip("0") else None for blob in field.split()[2:4])
            changes.append(BlobChange(next(fields), old, new))
            continue
        if commit:
            yield commit
        commit_id, time, name, evidence, action = field.lstrip("\n").split("\n")
        changes = []
        author = Author(name.removeprefix("kb/"), Evidence(evidence), action)
        commit = Commit(int(time), author, changes, commit_id)
    if commit:
        yield commit
