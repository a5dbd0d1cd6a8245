"""Runs on a node, with nothing but Python, and prints what it finds. It changes nothing."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

VAULTS = Path("/data/vaults")


def text(path: Path | str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def document(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(text(path)))
    except (ValueError, TypeError):
        return {}


def output(*argv: str) -> str:
    try:
        done = subprocess.run(argv, capture_output=True, text=True, env={**os.environ, "LC_ALL": "C"})
    except OSError:
        return ""
    return done.stdout if done.returncode == 0 else ""


def space(path: Path | str) -> dict[str, int]:
    found = os.statvfs(path)
    return {"size": found.f_blocks * found.f_frsize, "free": found.f_bavail * found.f_frsize}


def free_in(backing: str) -> int | None:
    kind, _, pool = backing.partition(":")
    if kind == "loop":
        return space("/var/lib/kbfleet" if os.path.isdir("/var/lib/kbfleet") else "/var/lib")["free"]
    if kind == "zfs":
        available = output("zfs", "get", "-Hpo", "value", "available", pool)
        return int(available) if available else None
    columns = output("lvs", "--noheadings", "--nosuffix", "--units=b", "-olv_size,data_percent", pool).split()
    return int(int(columns[0]) * (1 - float(columns[1]) / 100)) if len(columns) == 2 else None


def exports() -> tuple[dict[str, dict[str, str]], bool]:
    ours: dict[str, dict[str, str]] = {}
    others = False
    for path, client, options in re.findall(r"^(\S+)\s+(\S*)\((.*)\)$", text("/var/lib/nfs/etab"), re.M):
        if Path(path).parent == VAULTS:
            ours.setdefault(Path(path).name, {})[client] = options
        else:
            others = True
    return ours, others


def release() -> str:
    """Empty too when an upgrade of the node has changed its Python."""
    command = Path("/usr/local/bin/kb").resolve()
    digest, _, python = command.parent.name.partition("-py")
    return digest if command.exists() and python == "{}.{}".format(*sys.version_info) else ""


def survey(backings: list[str]) -> dict[str, Any]:
    patterns = ("kb-keeper@*.service", "nfs-server.service")
    active = output(
        "systemctl", "list-units", "--state=active", "--plain", "--no-legend", "--full", *patterns
    )
    interfaces = re.findall(r"^\d+: (\S+)\s+inet (\S+)", output("ip", "-o", "-4", "address"), re.M)
    clients = "".join(text(path) for path in Path("/proc/fs/nfsd/clients").glob("*/info"))
    folders = [path for path in VAULTS.glob("*") if path.is_dir()]
    exported, other_exports = exports()
    return {
        "time": time.time(),
        "release": release(),
        "addresses": {address: name for name, address in interfaces if name != "lo"},
        "nfs_running": "nfs-server.service" in active,
        "nfsv3": "nfs-server.service" in active and "+3" in text("/proc/fs/nfsd/versions"),
        "other_exports": other_exports,
        "nfs_clients": re.findall(r'^address: "([\d.]+):', clients, re.M),
        "export_files": {
            path.stem.removeprefix("kbfleet-"): text(path)
            for path in Path("/etc/exports.d").glob("kbfleet-*.exports")
        },
        "exported": exported,
        "descriptions": {
            path.stem: document(path) for path in Path("/etc/kbfleet/workspaces").glob("*.json")
        },
        "mounted": {path.name: space(path) for path in folders if path.is_mount()},
        "occupied": [path.name for path in folders if not path.is_mount() and any(path.iterdir())],
        "keepers": re.findall(r"kb-keeper@(\S+)\.service", active),
        "keeper_reports": {
            path.parent.name: document(path) for path in Path("/var/lib/kbfleet/keeper").glob("*/status.json")
        },
        "free": {backing: free for backing in backings if (free := free_in(backing)) is not None},
    }


if __name__ == "__main__":
    print(json.dumps(survey(sys.argv[1:])))
