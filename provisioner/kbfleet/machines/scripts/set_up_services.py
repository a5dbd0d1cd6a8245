"""Runs on a node: writes the files on standard input, and runs each of its services only while it is used."""

import fcntl
import json
import os
import re
import subprocess
import sys
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path

ROOT = os.environ.get("KBFLEET_ROOT", "")
# While a file ends with this line, the plan sees that there is more to do.
REVOKING = "# Tunnels to names that were taken off this list may still be open.\n"


def systemctl(*arguments: str) -> None:
    if subprocess.run(["systemctl", "--quiet", *arguments]).returncode:
        subprocess.run(["journalctl", "-q", "--output=cat", "--lines=6", "--unit", arguments[-1]], stdout=2)
        sys.exit(1)


def read(path: Path) -> str:
    return path.read_text(encoding="utf-8") if path.exists() else ""


def write(path: Path, text: str) -> None:
    if not text:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".new")
    draft.write_text(text, encoding="utf-8")
    subprocess.run(["sync", draft], check=True)
    draft.replace(path)


def forbidden_clients(shared: Path) -> set[str]:
    """List the address and port of each connection to Squid that serves a name which is not listed for it."""
    patterns = {}
    for text in map(read, shared.with_suffix("").glob("*.conf")):
        for address in re.findall(r"^acl \S+ src (\S+)$", text, re.M):
            patterns[address] = re.findall(r"^acl \S+ dstdom_regex .*?(\S+)$", text, re.M)
    with closing(HTTPConnection(read(shared).partition("\nhttp_port ")[2].split()[0], timeout=30)) as squid:
        squid.request("GET", "/squid-internal-mgr/active_requests")
        if (answer := squid.getresponse()).status != 200:
            raise HTTPException(f"Squid answered {answer.status}")
        report = answer.read().decode(errors="replace")
    requests = re.findall(r"^\tremote: (\S+):(\d+)$.*?^uri (?:\w+://)?([^/\s]*)", report, re.M | re.S)
    return {
        f"{address}:{port}"
        for address, port, site in requests
        if address != squid.host  # this very request
        and not any(re.match(one, re.sub(r":\d+$", "", site), re.I) for one in patterns.get(address, ()))
    }


def end_forbidden_tunnels(shared: Path) -> bool:
    """Squid's tunnels outlive a reload. Close those that it would now refuse, and return whether all are."""
    for _ in range(100):
        time.sleep(0.2)
        try:
            clients = forbidden_clients(shared)
        except ConnectionError:
            continue  # it does not listen while it reloads
        except (OSError, HTTPException):
            return False
        if not clients:
            return True
        for client in clients:
            subprocess.run(["ss", "--kill", "--tcp", "dst", client], stdout=subprocess.DEVNULL)
    return False


def revoke_names(unit: str, shared: Path, files: dict[Path, str]) -> None:
    for path, text in files.items():
        write(path, text + REVOKING)
    systemctl("reload-or-restart", unit)
    if not end_forbidden_tunnels(shared):
        systemctl("restart", unit)  # which ends them all


def loses_names(path: Path, text: str) -> bool:
    gone = {*read(path).splitlines(keepends=True)} - {*text.splitlines(keepends=True)}
    return any("dstdom_regex" in line or line == REVOKING for line in gone)


def set_up(unit: str, shared: Path, files: dict[Path, str]) -> None:
    tightened = {path: text for path, text in files.items() if loses_names(path, text)}
    if shared in files and read(shared) not in ("", files[shared]):
        systemctl("stop", unit)  # first, so that the plan sees a run that broke off here
    elif tightened and not subprocess.run(["systemctl", "--quiet", "is-active", unit]).returncode:
        revoke_names(unit, shared, tightened)
    for path, text in files.items():
        write(path, text)
    if any(shared.with_suffix("").glob(f"*{shared.suffix}")):
        if subprocess.run(["systemctl", "--quiet", "is-enabled", unit]).returncode:
            systemctl("enable", unit)
        systemctl("reload-or-restart" if shared.stem == "proxy" else "start", unit)  # the others reread
    elif shared.exists():
        systemctl("disable", "--now", unit)
        shared.unlink()


def share_keys(keys: Path) -> None:
    """Keys may be set before the gateway's account exists. They stay root's, and its group may read them."""
    keys.mkdir(parents=True, exist_ok=True)
    keys.chmod(0o2750)
    subprocess.run(["chgrp", "--recursive", "kb-gateway", keys], check=True)


def main(fleet: str, folder: Path) -> None:
    os.umask(0o022)
    files = json.load(sys.stdin)
    with open(f"{ROOT}/run/kbfleet-{fleet}-services.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if "gateway.json" in files:
            share_keys(folder / "keys")
        for shared in (folder / "gateway.json", folder / "proxy.conf", folder / "tasks.json"):
            own = {folder / path: text for path, text in files.items() if path.startswith(shared.stem)}
            if any(text or path.exists() for path, text in own.items()):
                set_up(f"kb-{shared.stem}@{fleet}.service", shared, own)


if __name__ == "__main__":
    main(sys.argv[1], Path(ROOT + sys.argv[2]))
