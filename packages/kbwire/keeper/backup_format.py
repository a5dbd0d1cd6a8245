"""The backup format: a plain tar whose last member, `manifest.json`, gives the SHA-256 of all others.

notes/...        the notes
history.bundle   the history, which `git clone` opens; absent if there is none yet
tasks.jsonl      the task history
usage.jsonl      the usage log
raters.json.gz   for whom each rating counts; absent before release 0.2
queue.tar        the task service's records, inputs and results; absent if it has none
"""

import hashlib
import io
import json
import tarfile
import time
from dataclasses import dataclass
from typing import IO, Any, Literal, cast

from kbwire.errors import NoReply, Refused

VERSION = 1
MANIFEST = "manifest.json"
NOTES = "notes/"
HISTORY = "history.bundle"
TASKS = "tasks.jsonl"
USAGE = "usage.jsonl"
RATERS = "raters.json.gz"
QUEUE = "queue.tar"
QUEUE_END = "whole"  # its last member
_NOTHING = hashlib.sha256().hexdigest()


@dataclass(frozen=True)
class StoredBackup:
    """A scheduled backup, on one of a node's storages."""

    name: str
    workspace: str  # its name at the time
    time: int
    size: int
    storage: str
    path: str  # on the node
    volume: str
    # A lost vault had this name on a node that was reinstalled. Another is archived or renamed.
    origin: Literal["this vault", "lost vault", "another vault"]


def add_member(tar: tarfile.TarFile, name: str, content: bytes | IO[bytes], mtime: float = 0) -> str:
    """Add a member to a tar archive, and return its SHA-256."""
    file = io.BytesIO(content) if isinstance(content, bytes) else content
    file.seek(0)
    digest = _digest(file)
    member = tarfile.TarInfo(name)
    member.size, member.mtime = file.seek(0, io.SEEK_END), int(mtime or time.time())
    file.seek(0)
    tar.addfile(member, file)
    return digest


def add_manifest(tar: tarfile.TarFile, digests: dict[str, str], **facts: Any) -> None:
    manifest = {"version": VERSION, "time": int(time.time()), **facts, "sha256": digests}
    add_member(tar, MANIFEST, json.dumps(manifest, indent=1).encode())


def add_queue(file: IO[bytes], manifest: dict[str, Any], queue: IO[bytes]) -> dict[str, Any]:
    """Put the task service's archive into a keeper's backup, and return the new manifest."""
    queue.seek(0)
    try:
        with tarfile.open(fileobj=queue, mode="r:") as tar:
            tar.getmember(QUEUE_END)
    except (tarfile.TarError, KeyError):
        raise NoReply("The tasks did not arrive whole.", "Try again.") from None
    file.seek(0)
    with tarfile.open(fileobj=file, mode="r:") as tar:
        end = tar.getmember(MANIFEST).offset
    file.truncate(file.seek(end))
    with tarfile.open(fileobj=file, mode="w:") as tar:
        manifest = manifest | {"sha256": manifest["sha256"] | {QUEUE: add_member(tar, QUEUE, queue)}}
        add_member(tar, MANIFEST, json.dumps(manifest, indent=1).encode())
    file.flush()
    return manifest


def verify(file: IO[bytes]) -> dict[str, Any]:
    """Check every byte of a backup against its manifest, and return that."""
    digests = {}
    manifest = None
    try:
        with tarfile.open(fileobj=file, mode="r:") as tar:
            for member in tar:
                content = tar.extractfile(member) if member.isreg() else None
                if content is None or member.name in digests:
                    raise _damaged(f"it holds an unexpected entry, {member.name!r}")
                if member.name == MANIFEST:
                    manifest = json.load(content)
                else:
                    digests[member.name] = _digest(content)
    except (tarfile.TarError, ValueError, EOFError) as error:
        raise _damaged(str(error)) from None
    if not isinstance(manifest, dict) or not isinstance(manifest.get("sha256"), dict):
        raise _damaged("it has no manifest")
    if manifest.get("version") != VERSION:
        raise Refused("This backup was made by a newer kbfleet.", "Upgrade kbfleet.")
    if wrong := sorted({name for name, _ in digests.items() ^ manifest["sha256"].items()}):
        raise _damaged(f"{wrong[0]!r} does not match the manifest")
    return manifest


def is_empty(manifest: dict[str, Any]) -> bool:
    """Check whether a backup has no note, history or task. Such a one must not hide an earlier vault's."""
    members: dict[str, str] = manifest["sha256"]
    return members.keys() <= {TASKS, USAGE, RATERS} and members.get(TASKS, _NOTHING) == _NOTHING


def work_in(manifest: dict[str, Any]) -> object:
    """Return what is equal for two backups of a vault that nobody changed in between.

    Their files differ by their dates, and Git may pack one history in several ways.
    The raters change only with the history.
    """
    left_out = (HISTORY, USAGE, RATERS)
    members = {name: digest for name, digest in manifest["sha256"].items() if name not in left_out}
    return manifest["workspace"], manifest["head"], sorted(manifest["folders"]), members


def usage_in(manifest: dict[str, Any]) -> object:
    return manifest["sha256"][USAGE]


def _digest(file: IO[bytes]) -> str:
    return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest()


def _damaged(why: str) -> Refused:
    return Refused(f"This is not a whole kbfleet backup: {why}.", "Nothing was changed. Use another copy.")
