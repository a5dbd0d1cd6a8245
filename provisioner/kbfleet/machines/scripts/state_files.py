"""Runs on a node: reads and changes a fleet's files in Proxmox's cluster filesystem.

That filesystem has no locks of the usual kind, and renames no folder that holds anything. So a change first
writes its files into `staged`, under the name of its commit. It then renames the one file `commit.*` to that
name, which fails in the whole cluster if another change came first. Last, it moves its files into place.
Whatever is still staged for the current commit counts as in place, and an empty file as deleted.

Each line of input names a method of `StateFolder` and its arguments, and is answered by one line.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

ROOT = Path(os.environ.get("KBFLEET_ROOT", "/"))
LARGEST_FILE = 1 << 20


def content_of(path: Path) -> bytes:
    """Read a file in one call, since another node may replace it between two."""
    with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
        return file.read(LARGEST_FILE)
    return b""


def names_in(folder: Path) -> list[str]:
    with suppress(FileNotFoundError):
        return os.listdir(folder)
    return []


def sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def number_of(commit: str) -> int:
    return int(commit.split(".")[1]) if commit else 0


class StateFolder:
    def __init__(self, fleet: str) -> None:
        self.folder = ROOT / "etc/pve/priv/kbfleet" / fleet
        self.staged = self.folder / "staged"
        self.note = ROOT / "var/lib/kbfleet/fleets" / fleet / "state.json"

    def look(self) -> dict[str, Any]:
        members = json.loads(content_of(ROOT / "etc/pve/.members") or "{}")
        # A node whose corosync is down names no cluster either.
        cluster = members.get("cluster", {"quorate": not (ROOT / "etc/pve/corosync.conf").exists()})
        return {
            "mounted": bool(members),
            "quorate": bool(members and cluster["quorate"]),
            "commits": number_of(self._current()),
            "note": self.note.read_text("utf-8", errors="replace") if self.note.exists() else "",
        }

    def read(self, paths: list[str], once: list[str]) -> dict[str, Any]:
        """Read files, and folders that end in a slash, as one commit left them.

        Those in `once` are too many to read between two commits of a busy fleet. If they may be of several,
        the first is named, on which nothing can be committed any more.
        """
        first = commit = self._current()
        many, few = self._read(commit, once), self._read(commit, paths)
        while commit != (commit := self._current()):
            few = self._read(commit, paths)
        files = {path: data.decode(errors="replace") for path, data in (many | few).items() if data}
        return {"commit": first if once else commit, "files": files}

    def commit(self, after: str, files: dict[str, str]) -> bool:
        """Change all the files or none. Returns False if `after` is no longer the current commit."""
        if self._current() != after:
            return False
        self.staged.mkdir(parents=True, exist_ok=True)
        self._put_in_place(after)
        commit = f"commit.{number_of(after) + 1}.{os.urandom(8).hex()}"
        for path, text in files.items():
            (draft := self.staged / f"{commit}:{path.replace('/', ':')}").write_bytes(text.encode())
            sync(draft)
        try:
            if after:
                os.rename(self.folder / after, self.folder / commit)
            else:
                (self.folder / commit).write_bytes(b"")
        except FileNotFoundError:
            return False
        self._put_in_place(commit)
        for name in names_in(self.staged):
            if number_of(name) <= number_of(commit):  # of changes that died, or lost
                (self.staged / name).unlink(missing_ok=True)
        # The cluster filesystem ignores fsync, and does not flush its own database at each write.
        sync(self.folder, *ROOT.glob("var/lib/pve-cluster/config.db-wal"))
        return True

    def write_note(self, text: str) -> None:
        self.note.parent.mkdir(parents=True, exist_ok=True)
        self.note.with_name("state.json.previous").unlink(missing_ok=True)
        (draft := self.note.with_name("state.json.new")).write_text(text, encoding="utf-8")
        sync(draft)
        draft.replace(self.note)
        sync(self.note.parent)

    def _current(self) -> str:
        commits = (name for name in names_in(self.folder) if name.startswith("commit."))
        return max(commits, key=number_of, default="")

    def _staged_for(self, commit: str) -> dict[str, Path]:
        found = (name.partition(":") for name in names_in(self.staged))
        return {
            path.replace(":", "/"): self.staged / f"{own}:{path}" for own, _, path in found if own == commit
        }

    def _read(self, commit: str, wanted: list[str]) -> dict[str, bytes]:
        folders, files = tuple(path for path in wanted if path.endswith("/")), {}
        for path, draft in self._staged_for(commit).items():
            if (path in wanted or path.startswith(folders)) and (
                (data := content_of(draft)) or draft.exists()
            ):
                files[path] = data
        listed = (folder + name for folder in folders for name in names_in(self.folder / folder))
        paths = {*wanted, *listed} - {*folders, *files}
        return files | {path: content_of(self.folder / path) for path in paths}

    def _put_in_place(self, commit: str) -> None:
        for path, draft in self._staged_for(commit).items():
            (place := self.folder / path).parent.mkdir(exist_ok=True)
            if draft.stat().st_size:
                os.rename(draft, place)
            else:
                place.unlink(missing_ok=True)
                draft.unlink()


if __name__ == "__main__":
    try:
        for operation, arguments in map(json.loads, sys.stdin):
            print(json.dumps(getattr(StateFolder(sys.argv[1]), operation)(**arguments)), flush=True)
    except OSError as error:
        sys.exit(f"{error.filename or '/etc/pve'}: {error.strerror}. Check `pvecm status` there.")
