"""What the lab needs of the machine that it runs on."""

import os
import platform
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from kblab.errors import LabError
from kblab.vms.commands import run
from kblab.vms.images import KEYRING

WHY_ROOT = (
    "The lab needs root to build its disk images, and to make network namespaces with their own firewall."
)
# A program or file, and the Debian or Ubuntu package that brings it.
PACKAGES = {
    "qemu-system-x86_64": "qemu-system-x86",
    "qemu-img": "qemu-utils",
    "mmdebstrap": "mmdebstrap",
    KEYRING: "debian-archive-keyring",
    "ip": "iproute2",
    "nft": "nftables",
    "conntrack": "conntrack",
    "genisoimage": "genisoimage",
    "mke2fs": "e2fsprogs",
    "zstd": "zstd",
    "ssh-keygen": "openssh-client",
}
BRIDGE_SETTINGS = Path("/proc/sys/net/bridge")


def require_root() -> None:
    if platform.system() != "Linux" or platform.machine() != "x86_64":
        raise LabError("The lab runs only on x86-64 Linux.")
    if os.geteuid() != 0:
        raise LabError(WHY_ROOT, "Run this command again with sudo.")


def missing_packages() -> list[str]:
    return [
        package
        for need, package in PACKAGES.items()
        if not (os.path.exists(need) if need.startswith("/") else shutil.which(need))
    ]


def provide(say: Callable[[str], None]) -> None:
    """Install what is missing, saying so first."""
    if missing := missing_packages():
        say(f"Installing with apt: {' '.join(missing)}")
        _install(missing)
    if not BRIDGE_SETTINGS.exists():
        say("Loading the kernel module br_netfilter")
        run("modprobe", "br_netfilter")
        # Loading it starts filtering the machine's own bridges, which were not filtered before.
        for setting in BRIDGE_SETTINGS.glob("bridge-nf-call-*"):
            setting.write_text("0")


def _install(packages: list[str]) -> None:
    if not shutil.which("apt-get"):
        raise LabError("The lab needs Debian or Ubuntu: there is no apt-get here.")
    # One unreachable repository must not stop us: the install says if a package is really missing.
    subprocess.run(["apt-get", "update"], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    run(
        "env",
        "DEBIAN_FRONTEND=noninteractive",
        "apt-get",
        "install",
        "-y",
        "--no-install-recommends",
        *packages,
    )
