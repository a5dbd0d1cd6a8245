"""Where the cluster has placed a vault. Only the provisioner writes that, in Proxmox's cluster filesystem."""

import json
from typing import Any

from kbnode.rbd.pool import RbdError, on_node

_KIND = "rbd:"


def has_quorum() -> bool:
    """A node of a cluster lists none until corosync answers, just like a node that is on its own."""
    try:
        members = _members()
    except OSError:
        return False
    if "cluster" in members:
        return bool(members["cluster"]["quorate"])
    return not on_node("/etc/pve/corosync.conf").exists()


def require_quorum() -> None:
    if not has_quorum():
        raise RbdError(
            "This node has no quorum, so it cannot know where the vaults belong.", "See `pvecm status` there."
        )


def backing_here(fleet: str, workspace: str, volume: str) -> str:
    """Return the vault's backing, or nothing if it is placed on another node or on none."""
    require_quorum()
    record = _record(fleet, workspace)
    is_here = (record.get("node"), record.get("volume")) == (_members()["nodename"], volume)
    return str(record["backing"]) if is_here else ""


def storage_in(backing: str) -> str:
    """Return the storage of a backing on RBD, or nothing for any other."""
    return backing.removeprefix(_KIND) if backing.startswith(_KIND) else ""


def storage_here(fleet: str, workspace: str, volume: str) -> str:
    """Return the storage of a vault on RBD that this node may map, or refuse."""
    if storage := storage_in(backing_here(fleet, workspace, volume)):
        return storage
    raise RbdError(
        f"The cluster has not placed {volume} on this node, as the vault of {workspace} on RBD.",
        "`kbfleet workspace list` shows where it is.",
    )


def require_unused(fleet: str, storage: str, volume: str) -> None:
    require_quorum()
    for file in on_node(f"/etc/pve/priv/kbfleet/{fleet}/workspaces").glob("*.json"):
        record = _record(fleet, file.stem)
        if record.get("volume") == volume and storage_in(record["backing"]) == storage:
            raise RbdError(f"{volume} is the vault of {file.stem}.", "Remove the workspace first.")


def _members() -> dict[str, Any]:
    return dict(json.loads(on_node("/etc/pve/.members").read_bytes()))


def _record(fleet: str, workspace: str) -> dict[str, Any]:
    file = on_node(f"/etc/pve/priv/kbfleet/{fleet}/workspaces/{workspace}.json")
    try:
        return dict(json.loads(file.read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError):
        raise RbdError(f"{file} is damaged.", "Put back a copy of it.") from None
