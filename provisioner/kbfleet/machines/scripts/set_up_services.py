"""Runs on a node: writes the files on standard input, and runs the gateway and the proxy only while used."""

import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = os.environ.get("KBFLEET_ROOT", "")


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


def set_up(unit: str, shared: Path, files: dict[Path, str]) -> None:
    before = {path: read(path) for path in files}
    gone = {
        line for path, text in files.items() for line in {*before[path].split("\n")} - {*text.split("\n")}
    }
    # Squid's open tunnels outlive a reload. It stops first, so that the plan sees a run that broke off here.
    if before.get(shared, "") not in ("", files.get(shared)) or any("dstdom_regex" in line for line in gone):
        systemctl("stop", unit)
    for path, text in files.items():
        write(path, text)
    if any(shared.with_suffix("").glob(f"*{shared.suffix}")):
        if subprocess.run(["systemctl", "--quiet", "is-enabled", unit]).returncode:
            systemctl("enable", unit)
        systemctl("reload-or-restart" if shared.stem == "proxy" else "start", unit)  # the gateway rereads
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
        for shared in (folder / "gateway.json", folder / "proxy.conf"):
            own = {folder / path: text for path, text in files.items() if path.startswith(shared.stem)}
            if any(text or path.exists() for path, text in own.items()):
                set_up(f"kb-{shared.stem}@{fleet}.service", shared, own)


if __name__ == "__main__":
    main(sys.argv[1], Path(ROOT + sys.argv[2]))
