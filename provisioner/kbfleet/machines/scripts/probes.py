"""Runs as root on an agent VM, tries what the VM must not be able to do, and leaves nothing behind."""

import hashlib
import json
import mmap
import os
import re
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = os.environ.get("KBFLEET_ROOT", "")
SECRET_PLACES = ("/etc", "/root", "/home", "/var/lib/cloud", "/run/cloud-init", "/var/log")
LARGEST_FILE = 1 << 20
UUID = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def connects(address: str, port: int, wait: float, source: str = "") -> bool:
    try:
        socket.create_connection((address, port), wait, (source, 0)).close()
    except OSError:
        return False
    return True


def connects_as(borrowed: str, address: str, port: int, wait: float) -> bool:
    """Try to connect from an address that is not ours, and that no other VM has."""
    route = subprocess.check_output(["ip", "-o", "route", "get", address], text=True).split()
    extra = [f"{borrowed}/32", "dev", route[route.index("dev") + 1]]
    subprocess.run(["ip", "address", "replace", *extra], check=True)
    try:
        return connects(address, port, wait, borrowed)
    finally:
        subprocess.run(["ip", "address", "del", *extra], check=True)


def mounts(source: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        options = "vers=4.2,ro,soft,retry=0,timeo=100,retrans=1"
        # In a mount namespace of its own, so that a mount that succeeds is gone at once.
        command = ["unshare", "--mount", "mount", "-t", "nfs4", "-o", options, source, folder]
        return subprocess.run(command, capture_output=True).returncode == 0


def can_run_code_from(file: Path) -> bool:
    with open(file, "rb") as opened:
        try:
            mmap.mmap(opened.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC).close()
        except PermissionError:
            return False
    return True


def platform_changes(file: Path) -> list[str]:
    """List the changes that root can make to `_workspace/`.

    Each attempt would leave things as they are even if it worked.
    """
    extra = file.with_name("kbfleet-verify.md")

    def create() -> None:
        extra.touch(exist_ok=False)
        extra.unlink()

    attempts = {
        "open a file for writing": lambda: os.close(os.open(file, os.O_WRONLY)),
        "change a mode": lambda: file.chmod(file.stat().st_mode),
        "create a file": create,
    }
    allowed = []
    for name, attempt in attempts.items():
        try:
            attempt()
        except PermissionError:
            continue
        allowed.append(name)
    return allowed


def possible_secrets(vault: str) -> dict[str, str]:
    """Find files that could hold a token or a private key, by digest. The real secrets never come here."""
    found = {}
    for place in SECRET_PLACES:
        for folder, subfolders, names in os.walk(ROOT + place):
            subfolders[:] = [name for name in subfolders if os.path.join(folder, name) != ROOT + vault]
            for path in (Path(folder, name) for name in names):
                if not path.is_symlink() and path.is_file() and path.stat().st_size <= LARGEST_FILE:
                    data = path.read_bytes()
                    suspects = [data.strip()] if b"PRIVATE KEY-----" in data else UUID.findall(data)[:50]
                    found.update({hashlib.sha256(suspect).hexdigest(): str(path) for suspect in suspects})
    return found


def probe(asked: dict[str, Any]) -> dict[str, Any]:
    vault, (server, nfs_port), wait = asked["vault"], asked["server"], asked["wait"]
    mounted = Path(ROOT + "/proc/mounts").read_text().splitlines()
    mount = next((line.split() for line in mounted if f" {vault} " in line), [])
    note = Path(ROOT + vault, "_workspace/workspace.md")
    with ThreadPoolExecutor(32) as pool:
        attempts = {
            name: pool.submit(connects, host, port, wait) for name, (host, port) in asked["endpoints"].items()
        }
        spoof = pool.submit(connects_as, asked["borrowed"], server, nfs_port, wait)
        return {
            "mount_options": mount[3].split(",") if mount else [],
            "runs_code": can_run_code_from(note) if mount else None,
            "platform_changes": platform_changes(note) if mount else None,
            "mounted_others": [source for source in asked["other_vaults"] if mounts(source)],
            "possible_secrets": possible_secrets(vault),
            "reaches_server": connects(server, nfs_port, wait * 5),
            "open_endpoints": [name for name, attempt in attempts.items() if attempt.result()],
            "spoofs": spoof.result(),
        }


if __name__ == "__main__":
    print(json.dumps(probe(json.loads(sys.argv[1]))))
