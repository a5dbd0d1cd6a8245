"""A backend with no machines behind it, for quick tests, injected faults and large fleets."""

import base64
import hashlib
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from kblab.backend import AgentNotRunning, BackendError, Boot, Firewall, Nic, Vnet

BOOT_FINISHED = "/var/lib/cloud/instance/boot-finished"
HOST_KEY = "/etc/ssh/ssh_host_ed25519_key.pub"
IMAGE_SIZE = 3 << 30


class NoVmBackend:
    """Guests are a few files and a clock. Tests may read and change the public attributes."""

    def __init__(self, boot_time: float = 0.0) -> None:
        self.boot_time = boot_time  # from power on until the guest agent answers
        self.images: dict[str, bytes] = {}  # what a URL serves; by default, its own text
        self.checksums: dict[str, str] = {}  # a URL's checksum, whatever it serves
        self.files: dict[int, dict[str, bytes]] = defaultdict(dict)
        self.ignores_shutdown: set[int] = set()
        self.without_agent: set[int] = set()
        self.on_start: list[Callable[[Boot], object]] = []
        self.boots: dict[int, Boot] = {}
        self.links: dict[int, dict[str, Nic]] = {}
        self.disks: dict[int, int] = {}  # vmid -> size
        self.downloads: set[str] = set()
        self.vnets: dict[str, Sequence[Vnet]] = {}  # by node
        self.firewalls: dict[str, Firewall] = {}
        self._powered_since: dict[int, float] = {}
        self._open_files: dict[int, tuple[str, int]] = {}  # handle -> path, position
        self._handles = itertools.count(1000)

    def host_key(self, vmid: int) -> str:
        return " ".join(self.files[vmid][HOST_KEY].decode().split()[:2])

    def set_host_key(self, vmid: int, line: str) -> None:
        """Holds until cloud-init sees a new instance. Set before the first boot, it survives that one."""
        self.files[vmid][HOST_KEY] = f"{line}\n".encode()

    def download(self, url: str, volume: str, algorithm: str) -> str:
        self.downloads.add(volume)
        content = self.images.get(url, url.encode())
        return self.checksums.get(url) or hashlib.new(algorithm, content).hexdigest()

    def delete_volume(self, volume: str) -> None:
        self.downloads.discard(volume)

    def import_disk(self, vmid: int, volume: str) -> int:
        self.disks[vmid] = IMAGE_SIZE
        return IMAGE_SIZE

    def clone_disk(self, source: int, vmid: int, *, linked: bool) -> None:
        self.disks[vmid] = self.disks[source]

    def resize_disk(self, vmid: int, size: int) -> None:
        self.disks[vmid] = size

    def delete_disk(self, vmid: int) -> None:
        for table in (self.disks, self.files, self.boots, self.links):
            table.pop(vmid, None)

    def start(self, boot: Boot) -> None:
        files, previous = self.files[boot.vmid], self.boots.get(boot.vmid)
        new_instance = previous and previous.cloud_init.get("meta-data") != boot.cloud_init.get("meta-data")
        if new_instance or HOST_KEY not in files:
            key = Ed25519PrivateKey.generate().public_key()
            text = key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
            self.set_host_key(boot.vmid, f"{text} root@{boot.name}")
        if boot.cloud_init:
            files[BOOT_FINISHED] = f"{self.boot_time:.2f} - {time.asctime()}\n".encode()
        self.boots[boot.vmid] = boot
        self.links[boot.vmid] = {nic.name: nic for nic in boot.nics}
        for hook in self.on_start:
            hook(boot)
        self._powered_since[boot.vmid] = time.monotonic()

    def stop(self, vmid: int) -> None:
        self._powered_since.pop(vmid, None)

    def press_power_button(self, vmid: int) -> None:
        if vmid not in self.ignores_shutdown:
            self.stop(vmid)

    def is_running(self, vmid: int) -> bool:
        return vmid in self._powered_since

    def set_link(self, vmid: int, nic: Nic) -> None:
        self.links[vmid][nic.name] = nic

    def agent(self, vmid: int, command: str, arguments: Mapping[str, Any]) -> Any:
        since = self._powered_since.get(vmid)
        booted = since is not None and time.monotonic() - since >= self.boot_time
        if not booted or vmid in self.without_agent or not self.boots[vmid].agent:
            raise AgentNotRunning
        if command == "guest-ping":
            return {}
        if command == "guest-network-get-interfaces":
            nics = enumerate(self.links[vmid].values())
            return [{"name": f"eth{number}", "hardware-address": nic.mac.lower()} for number, nic in nics]
        if command.startswith("guest-file-"):
            return self._file_command(self.files[vmid], command.removeprefix("guest-file-"), arguments)
        raise BackendError(f"Command {command} has been disabled")

    def _file_command(self, files: dict[str, bytes], action: str, arguments: Mapping[str, Any]) -> Any:
        if action == "open":
            path, mode = arguments["path"], arguments.get("mode", "r")
            if mode.startswith("w"):
                files[path] = b""
            if path not in files:
                raise BackendError(
                    f"failed to open file '{path}' (mode: '{mode}'): No such file or directory"
                )
            handle = next(self._handles)
            self._open_files[handle] = (path, 0)
            return handle
        handle = arguments["handle"]
        path, position = self._open_files[handle]
        if action == "read":
            chunk = files[path][position : position + arguments["count"]]
            self._open_files[handle] = (path, position + len(chunk))
            at_end = len(chunk) < arguments["count"]
            return {"count": len(chunk), "buf-b64": base64.b64encode(chunk).decode(), "eof": at_end}
        if action == "write":
            files[path] += base64.b64decode(arguments["buf-b64"])
        elif action == "seek":
            self._open_files[handle] = (path, arguments["offset"])
        elif action == "close":
            del self._open_files[handle]
        return {}

    def apply_network(self, node: str, vnets: Sequence[Vnet]) -> None:
        self.vnets[node] = vnets

    def apply_firewall(self, node: str, firewall: Firewall) -> None:
        self.firewalls[node] = firewall
