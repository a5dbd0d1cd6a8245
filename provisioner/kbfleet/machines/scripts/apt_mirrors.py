"""Runs on the template's VM, and prints why apt can reach none of its mirrors, or nothing if it can."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

ROOT = os.environ.get("KBFLEET_ROOT", "")
PORTS = {"http": 80, "https": 443}


def output(*argv: str) -> list[str]:
    return subprocess.check_output(argv, text=True).split()


def servers() -> list[tuple[str, int]]:
    """List the hosts that apt would connect to: its proxies if it has any, or else its mirrors."""
    keys = (f"Acquire::{scheme}::Proxy" for scheme in PORTS)
    urls = [url for url in output("apt-config", "dump", "--format", "%v%n", *keys) if "://" in url]
    if not urls:
        for url in set(output("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")):
            scheme, _, path = url.partition(":")
            urls += Path(ROOT + path).read_text().split() if scheme == "mirror+file" else [url]
    found = [url for url in map(urlsplit, urls) if url.scheme in PORTS]
    return sorted({(url.hostname or "", url.port or PORTS[url.scheme]) for url in found})


def obstacle(wait: float) -> str:
    if shutil.which("qemu-ga") and shutil.which("mount.nfs4"):
        return ""  # the image has all that kbfleet's roles would download
    failure = ""
    for host, port in servers():
        try:
            socket.create_connection((host, port), wait).close()
        except socket.gaierror:
            failure = failure or f"has no DNS: it cannot resolve {host}"
        except OSError as error:
            failure = f"has no route to {host}, port {port} ({error.strerror or error})"
        else:
            return ""
    return failure


if __name__ == "__main__":
    print(obstacle(float(sys.argv[1])))
