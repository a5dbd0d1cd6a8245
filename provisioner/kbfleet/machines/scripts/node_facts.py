"""Runs on a node, with nothing but Python, and prints what it finds. It changes nothing.

Standard input has, for each backing, the command that prints its free space.
"""

import fcntl
import json
import os
import re
import select
import shutil
import struct
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

ROOT = Path(os.environ.get("KBFLEET_ROOT", "/"))
VAULTS = Path("/data/vaults")
STATE_FILES = "var/lib/kbfleet/fleets/*/state.json"
GUEST_PORTS = ("tap", "veth", "fwpr")
STALL_SECONDS = 5
MAC_WAS_SET = "3"  # the kernel's NET_ADDR_SET


def text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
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


def space(path: Path) -> dict[str, int]:
    found = os.statvfs(path)
    return {"size": found.f_blocks * found.f_frsize, "free": found.f_bavail * found.f_frsize}


def rbd_vaults() -> dict[str, dict[str, Any]]:
    return {path.stem: document(path) for path in ROOT.glob("var/lib/kbfleet/rbd/*.json")}


def stalled_mounts(mounts: str) -> set[str]:
    """List where Ceph's images are mounted that have had requests waiting for some seconds, and none done."""

    def progress(device: str) -> tuple[str, str] | None:
        figures = text(ROOT / "sys/block" / device / "stat").split()
        return (figures[0], figures[4]) if figures and figures[8] != "0" else None

    places = re.findall(r"^/dev/(rbd\d+) (\S+)", mounts, re.M)
    waiting = {device: done for device, _ in places if (done := progress(device))}
    deadline = time.monotonic() + STALL_SECONDS
    while waiting and time.monotonic() < deadline:
        time.sleep(0.05)
        waiting = {device: done for device, done in waiting.items() if progress(device) == done}
    return {place for device, place in places if device in waiting}


def read_apart(files: dict[str, list[Path]]) -> dict[str, list[dict[str, Any]]]:
    """Read each workspace's documents in a process of its own, and leave out those that do not come.

    Nothing can end a process that waits for a stalled pool, so it must not hold our output open.
    """
    pipes = {}
    for name, paths in files.items():
        pipes[name], writing = os.pipe()
        if not os.fork():
            try:
                os.closerange(0, 3)
                with open(writing, "w") as pipe:
                    json.dump([document(path) for path in paths], pipe)
            finally:
                os._exit(0)
        os.close(writing)
    deadline, found = time.monotonic() + STALL_SECONDS, {}
    for name, reading in pipes.items():
        with open(reading) as pipe:
            if select.select([pipe], [], [], max(0, deadline - time.monotonic()))[0]:
                found[name] = json.load(pipe)
    return found


def reports_and_counts(fleet: str, mounts: str) -> dict[str, Any]:
    """Read the keepers' reports and today's tokens. Those of a vault on RBD lie on Ceph."""
    keepers, counts = ROOT / "var/lib/kbfleet/keeper", ROOT / "var/lib/kb-gateway" / fleet
    today, on_rbd = time.strftime("%Y-%m-%d.json", time.gmtime()), rbd_vaults()
    reports = {folder.name: folder / "status.json" for folder in keepers.glob("*")}
    days = {folder.name: folder / today for folder in counts.glob("*")}
    stalled = {Path(place).name for place in stalled_mounts(mounts)}
    far = {
        name: [keepers / name / "status.json", counts / one["volume"] / today] for name, one in on_rbd.items()
    }
    read = read_apart({name: files for name, files in far.items() if name not in stalled})
    far_files = {file for files in far.values() for file in files}
    near = {name: document(file) for name, file in reports.items() if file not in far_files and file.exists()}
    used = [document(file) for file in days.values() if file not in far_files] + [
        day for _, day in read.values()
    ]
    return {
        "rbd_vaults": {name: one["state_size"] for name, one in on_rbd.items()},
        "stalled": sorted(far.keys() - read.keys()),
        "keeper_reports": near | {name: report for name, (report, _) in read.items()},
        "tokens_today": {uid: use["tokens"] for day in used for uid, use in day.get("agents", {}).items()},
    }


def exports() -> tuple[dict[str, dict[str, str]], bool]:
    ours: dict[str, dict[str, str]] = {}
    # The files count too: the server's table is empty while it is stopped.
    files = [ROOT / "etc/exports", *ROOT.glob("etc/exports.d/*.exports")]
    others = any(re.search(r'^\s*"?/(?!data/vaults/)', text(file), re.M) for file in files)
    table = text(ROOT / "var/lib/nfs/etab")
    for path, client, options in re.findall(r"^(\S+)\s+(\S*)\((.*)\)$", table, re.M):
        if Path(path).parent == VAULTS:
            ours.setdefault(Path(path).name, {})[client] = options
        else:
            others = True
    return ours, others


def package() -> str:
    """Return the digest of the installed `kb`.

    It is empty if there is none, or if the node's Python has changed.
    """
    command = (ROOT / "usr/local/bin/kb").resolve()
    digest, _, python = command.parent.name.partition("-py")
    return digest if command.exists() and python == "{}.{}".format(*sys.version_info) else ""


def has_stable_mac(interface: str) -> bool:
    """Check whether a bridge keeps its MAC address.

    A bridge takes its MAC from a port, unless it was set. The ports of guests come and go.
    """
    folder = ROOT / "sys/class/net" / interface
    return text(folder / "addr_assign_type").strip() == MAC_WAS_SET or any(
        not port.name.startswith(GUEST_PORTS) for port in folder.glob("brif/*")
    )


def network() -> dict[str, Any]:
    interfaces = re.findall(r"^\d+: (\S+)\s+inet (\S+)", output("ip", "-o", "-4", "address"), re.M)
    # A look-up in the routing table, which sends nothing. SDN chooses its NAT interface by the same one.
    uplinks = re.findall(r" dev (\S+)", output("ip", "-o", "route", "get", "8.8.8.8"))
    names = {*(name for name, _ in interfaces), *uplinks}
    settings = ROOT / "proc/sys/net/ipv4/conf"
    return {
        "addresses": {address: name for name, address in interfaces if name != "lo"},
        "uplink": uplinks[0] if uplinks else "",
        "forwarding": [name for name in names if text(settings / name / "forwarding").strip() == "1"],
        "stable_macs": [name for name in names if has_stable_mac(name)],
        "checks_sources": text(settings / "all/rp_filter").strip() != "0",
        "pinned_bridges": [
            path.name.removeprefix("kbfleet-") for path in ROOT.glob("etc/network/interfaces.d/kbfleet-*")
        ],
    }


def packet_filter(active: str) -> dict[str, Any]:
    loaded = document(ROOT / "run/kbfleet-filter.json")
    listings = {family: output("nft", "list", "table", family, "kbfleet") for family in ("inet", "arp")}
    is_in_force = (
        loaded.get("listings") == listings
        and "kb-filter.timer" in active
        and output("systemctl", "is-enabled", "kb-filter.service", "kb-filter.timer").split()
        == ["enabled"] * 2
    )
    files = [*ROOT.glob("usr/local/lib/kb-filter.py"), *ROOT.glob("etc/systemd/system/kb-filter.*")]
    return {
        "has_filter_tools": all(map(shutil.which, ("nft", "conntrack"))),
        "filter_files": {
            f"/{path.relative_to(ROOT)}": text(path)
            for path in files
            if path.suffix in (".py", ".service", ".timer")
        },
        "filtered_subnets": loaded["subnets"] if is_in_force else [],
        "unlisted_clients": loaded.get("unlisted_clients", []),
    }


def lock_holder(fleet: str) -> str:
    """Name whoever last took one of the fleet's locks, if any is held."""
    try:
        with open(path := ROOT / f"run/kbfleet-{fleet}.lock") as lock:
            found = fcntl.fcntl(lock, fcntl.F_GETLK, struct.pack("hhqqi", fcntl.F_WRLCK, 0, 0, 0, 0))
            is_held = struct.unpack("hhqqi", found)[0] != fcntl.F_UNLCK
    except FileNotFoundError:
        is_held = False
    return (text(path).strip() or "another operator") if is_held else ""


def services(fleet: str, active: str) -> dict[str, Any]:
    folder, names = ROOT / "etc/kbfleet/services" / fleet, ("gateway", "proxy", "tasks")
    files = [
        path
        for pattern in (
            "gateway.json",
            "gateway/*.json",
            "proxy.conf",
            "proxy/*.conf",
            "tasks.json",
            "tasks/*.json",
        )
        for path in folder.glob(pattern)
    ]
    return {
        "installed_services": [
            name for name in names if (ROOT / f"etc/systemd/system/kb-{name}@.service").exists()
        ],
        "running_services": [name for name in names if f"kb-{name}@{fleet}.service" in active],
        "service_files": {str(path.relative_to(folder)): text(path) for path in files},
        "keys": {path.name: path.stat().st_mtime for path in folder.glob("keys/[!.]*")},
    }


def facts(fleet: str, free_space: dict[str, list[str]]) -> dict[str, Any]:
    patterns = ("kb-*@*.service", "kb-filter.timer", "nfs-server.service")
    active = output(
        "systemctl", "list-units", "--state=active", "--plain", "--no-legend", "--full", *patterns
    )
    clients = "".join(text(path) for path in ROOT.glob("proc/fs/nfsd/clients/*/info"))
    folders = [path for path in ROOT.glob("data/vaults/*") if path.is_dir()]
    mounts = text(ROOT / "proc/mounts")
    mounted = [path for path in folders if f" /{path.resolve().relative_to(ROOT)} " in mounts]
    exported, other_exports = exports()
    return {
        "time": time.time(),
        "package": package(),
        **network(),
        **packet_filter(active),
        **services(fleet, active),
        **reports_and_counts(fleet, mounts),
        "lock_holder": lock_holder(fleet),
        "other_fleets": sorted({path.parent.name for path in ROOT.glob(STATE_FILES)} - {fleet}),
        "conditions": {
            f"{path.parents[2].name}/{path.name}": text(path)
            for path in ROOT.glob("var/lib/kb-keeper/*/root/conditions/*")
        },
        "nfs_running": "nfs-server.service" in active,
        "nfsv3": "nfs-server.service" in active and "+3" in text(ROOT / "proc/fs/nfsd/versions"),
        "other_exports": other_exports,
        "nfs_clients": re.findall(r'^address: "([\d.]+):', clients, re.M),
        "export_files": {
            path.stem.removeprefix("kbfleet-"): text(path)
            for path in ROOT.glob("etc/exports.d/kbfleet-*.exports")
        },
        "exported": exported,
        "descriptions": {path.stem: document(path) for path in ROOT.glob("etc/kbfleet/workspaces/*.json")},
        "mounted": {path.name: space(path) for path in mounted},
        "occupied": [path.name for path in folders if path not in mounted and any(path.iterdir())],
        "keepers": re.findall(r"kb-keeper@(\S+)\.service", active),
        "free": {backing: int(free) for backing, ask in free_space.items() if (free := output(*ask).strip())},
    }


if __name__ == "__main__":
    print(json.dumps(facts(sys.argv[1], json.load(sys.stdin))))
