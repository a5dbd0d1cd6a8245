"""Runs as root on an agent VM: looks for the keys of services, and asks the gateway what it serves."""

import hashlib
import json
import os
import re
import socket
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

ROOT = os.environ.get("KBFLEET_ROOT", "")
PLACES = ("/etc", "/root", "/home", "/opt", "/srv", "/tmp", "/run", "/usr/local", "/var/log", "/var/tmp")
STATE = ("/var/lib/cloud", "/var/lib/kbvault")
INSTALLED = ("/opt/kbfleet", "/opt/kbvault", "/opt/kbsearch")  # large, and unpacked from checked packages
LARGEST_FILE = 4 << 20


def files(vault: str) -> Iterator[Path]:
    skipped = {ROOT + place for place in (vault, *INSTALLED)}
    for place in (*PLACES, *STATE):
        for folder, subfolders, names in os.walk(ROOT + place):
            subfolders[:] = [name for name in subfolders if os.path.join(folder, name) not in skipped]
            yield from (Path(folder, name) for name in names)
    for name in ("environ", "cmdline"):
        yield from Path(ROOT + "/proc").glob(f"[0-9]*/{name}")


def possible_keys(vault: str, lengths: list[int], prefixes: list[str]) -> dict[str, str]:
    """Find words by their digest. Only a key's length and three digits of its digest ever come here."""
    word = re.compile(rb"[\w-]{%d,}" % min(lengths))
    found: dict[str, str] = {}
    for path in files(vault):
        with suppress(OSError):  # files and processes come and go
            if stat.S_ISREG((status := path.lstat()).st_mode) and status.st_size <= LARGEST_FILE:
                suspects = {suspect for suspect in word.findall(path.read_bytes()) if len(suspect) in lengths}
                digests = (hashlib.sha256(suspect).hexdigest() for suspect in suspects)
                found |= {digest: str(path) for digest in digests if digest.startswith(tuple(prefixes))}
    return found


def is_served(service: str, gateway: list[Any], wait: float) -> bool:
    try:
        with socket.create_connection((gateway[0], gateway[1]), wait) as connection:
            connection.settimeout(wait * 10)
            connection.sendall(f"OPTIONS /{service}/ HTTP/1.0\r\n\r\n".encode())
            return b" 204 " in connection.recv(100)
    except OSError:
        return False


def probe(asked: dict[str, Any]) -> dict[str, Any]:
    lengths = asked["lengths"]
    return {
        "possible_keys": possible_keys(asked["vault"], lengths, asked["prefixes"]) if lengths else {},
        "served": [name for name in asked["services"] if is_served(name, asked["gateway"], asked["wait"])],
    }


if __name__ == "__main__":
    print(json.dumps(probe(json.loads(sys.argv[1]))))
