"""One virtual machine's configuration."""

import functools
import hashlib
import uuid
from dataclasses import dataclass, field
from typing import Any

from kblab.api.errors import failure
from kblab.api.formats import parse_options, parse_size
from kblab.api.model import devices
from kblab.api.model.firewall import FirewallConfig
from kblab.api.model.vm_keys import AGENT_OPTIONS, MEMORY_OPTIONS
from kblab.backend import Nic


@dataclass
class Vm:
    vmid: int
    node: str
    config: dict[str, Any]  # in force
    pending: dict[str, Any] = field(default_factory=dict)  # None stands for a deletion
    firewall: FirewallConfig = field(default_factory=FirewallConfig)
    firewall_file: str = ""  # its text when it was last read or written
    started: float = 0
    under_ha: bool = False

    @property
    def name(self) -> str:
        return str(self.config.get("name", f"VM {self.vmid}"))

    @property
    def is_template(self) -> bool:
        return bool(self.config.get("template"))

    @property
    def cores(self) -> int:
        return int(self.config.get("cores", 1) * self.config.get("sockets", 1))

    @property
    def memory_mib(self) -> int:
        return _memory_mib(self.config.get("memory", "512"))

    @property
    def has_agent(self) -> bool:
        return bool(parse_options(self.config.get("agent", "0"), AGENT_OPTIONS, "enabled")["enabled"])

    @property
    def nics(self) -> tuple[Nic, ...]:
        return tuple(_nic(key, self.config[key]) for key in sorted(filter(devices.is_nic, self.config)))

    @property
    def drives(self) -> dict[str, dict[str, Any]]:
        return {key: devices.parse_drive(self.config[key]) for key in filter(devices.is_drive, self.config)}

    @property
    def disk_size(self) -> int:
        sizes = (_disk_size(self.config[key]) for key in ("scsi0", "virtio0", "sata0") if key in self.config)
        return next(sizes, 0)

    @property
    def digest(self) -> str:
        return hashlib.sha1(
            repr((sorted(self.config.items()), sorted(self.pending.items()))).encode()
        ).hexdigest()

    def with_pending(self) -> dict[str, Any]:
        return {key: value for key, value in (self.config | self.pending).items() if value is not None}

    def apply_pending(self) -> None:
        self.config, self.pending = self.with_pending(), {}

    def give_new_identity(self) -> None:
        self.config |= {"smbios1": f"uuid={uuid.uuid4()}", "vmgenid": str(uuid.uuid4())}

    def require_unlocked(self) -> None:
        if "lock" in self.config:
            raise failure(f"VM is locked ({self.config['lock']})")

    def require_digest(self, digest: str | None) -> None:
        if digest and digest != self.digest:
            raise failure("checksum mismatch (file change by other user?)")


# Listings and the firewall read these for every VM, over and over.
@functools.lru_cache(maxsize=4096)
def _nic(key: str, text: str) -> Nic:
    nic = devices.parse_nic(text)
    return Nic(
        key, nic["macaddr"], nic.get("bridge", ""), bool(nic.get("firewall")), bool(nic.get("link_down"))
    )


@functools.lru_cache(maxsize=4096)
def _disk_size(text: str) -> int:
    return parse_size(devices.parse_drive(text).get("size", "0"))


@functools.lru_cache(maxsize=64)
def _memory_mib(text: str) -> int:
    return int(parse_options(text, MEMORY_OPTIONS, "current")["current"])
