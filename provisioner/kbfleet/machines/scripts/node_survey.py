"""Runs on a node, with nothing but Python, and prints what a first fleet file needs. It changes nothing."""

import hashlib
import json
import os
import re
import ssl
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(os.environ.get("KBFLEET_ROOT", "/"))


def ask(*command: str) -> Any:
    try:
        done = subprocess.run(command, capture_output=True, text=True)
    except FileNotFoundError:
        sys.exit(f"It has no {command[0]}, so it is not a Proxmox VE node.")
    if done.returncode:
        sys.exit(f"{' '.join(command)}: {done.stderr}")
    return json.loads(done.stdout)


def pvesh(path: str) -> Any:
    return ask("pvesh", "get", path, "--output-format", "json")


def served_fingerprint(port: int) -> str:
    """The certificate in use may be Proxmox's own or a custom one, so ask the server."""
    try:
        certificate = ssl.get_server_certificate(("127.0.0.1", port), timeout=20)
    except OSError:
        return ""
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).hexdigest()


def survey(api_port: int) -> dict[str, Any]:
    name = next(entry["name"] for entry in pvesh("/cluster/status") if entry.get("local"))
    resolver = ROOT / "etc/resolv.conf"
    settings = resolver.read_text(errors="replace") if resolver.exists() else ""
    return {
        "name": name,
        "version": pvesh("/version")["version"],
        "fingerprint": served_fingerprint(api_port),
        "storages": pvesh(f"/nodes/{name}/storage"),
        "resolvers": re.findall(r"^nameserver\s+(\S+)", settings, re.MULTILINE),
        "routes": [route["dst"] for route in ask("ip", "-json", "-4", "route", "show", "table", "all")],
    }


if __name__ == "__main__":
    print(json.dumps(survey(int(sys.argv[1]))))
