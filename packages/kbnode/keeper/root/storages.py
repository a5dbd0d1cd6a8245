"""The node's Proxmox storages, as root sees them. The fleet's API token has no right on most of them."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kbvault.errors import OperationFailed
from kbwire.errors import Refused

_PVESH_SECONDS = 180


@dataclass(frozen=True)
class FileStorage:
    name: str
    path: Path
    takes_backups: bool
    shared: bool
    enabled: bool  # on this node
    online: bool
    free: int
    is_other_nodes: bool = False  # its `nodes` leave this one out


def file_storages() -> list[FileStorage]:
    """List the storages that are folders. Proxmox Backup Server takes backups too, but no file."""
    defined = {entry["storage"]: entry for entry in _pvesh("/storage") if "path" in entry}
    # Asking for their status makes Proxmox mount those that it can.
    return [
        _storage(entry, defined[entry["storage"]])
        for entry in _pvesh("/nodes/localhost/storage")
        if entry["storage"] in defined
    ]


def fit_for_backups(storages: list[FileStorage], named: str | None) -> list[FileStorage]:
    """Return the storage of that name, or all that take backups. Raises `Refused` if there is none."""
    fit = [storage for storage in storages if storage.takes_backups and storage.enabled]
    if chosen := [storage for storage in fit if named in (None, storage.name)]:
        return chosen
    names = ", ".join(sorted(storage.name for storage in fit))
    raise Refused(
        f"The node has no file storage{f' named {named}' if named else ''} that takes backups.",
        f"Set `backup.storage` to one of: {names}."
        if fit
        else "Add the content `backup` to one with `pvesm set`, or write `backup: none` in the fleet file.",
    )


def _storage(entry: dict[str, Any], definition: dict[str, Any]) -> FileStorage:
    shared, path = bool(entry.get("shared")), Path(definition["path"])
    return FileStorage(
        name=entry["storage"],
        path=path,
        takes_backups="backup" in entry["content"].split(","),
        shared=shared,
        enabled=bool(entry.get("enabled")),
        # Without `is_mountpoint`, Proxmox calls a shared folder active while nothing is mounted on it.
        online=bool(entry.get("active")) and path.is_dir() and not (shared and is_on_system_disk(path)),
        free=int(entry.get("avail", 0)),
        is_other_nodes="nodes" in definition and not (entry.get("enabled") or definition.get("disable")),
    )


def is_on_system_disk(path: Path) -> bool:
    return path.stat().st_dev == Path("/").stat().st_dev


def _pvesh(path: str) -> Any:
    command = ["pvesh", "get", path, "--output-format", "json"]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PVESH_SECONDS, check=True
        )
        # A storage's own tools may print before the answer, which is one line.
        return json.loads(done.stdout.strip().rpartition(b"\n")[2])
    except (subprocess.SubprocessError, OSError, ValueError) as error:
        said = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip()[-400:]
        raise OperationFailed(
            f"Proxmox did not list its storages: {said or error}", "See `pvesm status` on the node."
        ) from None
