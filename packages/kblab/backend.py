"""What the API server asks of whatever stands behind it: real VMs, or nothing at all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol


class BackendError(Exception):
    """A failure whose text the API passes on as Proxmox would."""


class AgentNotRunning(BackendError):
    """The guest agent did not answer its ping."""


@dataclass(frozen=True)
class Nic:
    name: str  # net0
    mac: str
    bridge: str
    firewall: bool
    link_down: bool


@dataclass(frozen=True)
class Devices:
    """The virtual hardware that a VM's configuration names, in Proxmox's words."""

    firmware: str  # seabios
    cpu: str  # x86-64-v2-AES
    display: str  # std
    has_serial_port: bool
    scsi_controller: str  # virtio-scsi-single
    disk_slot: str | None  # scsi0
    cloud_init_slot: str | None  # ide2
    boot_order: Sequence[str]


@dataclass(frozen=True)
class Boot:
    """Everything that is fixed when a VM starts."""

    vmid: int
    name: str
    cores: int
    memory_mib: int
    agent: bool
    nics: Sequence[Nic]
    cloud_init: Mapping[str, str]  # file name on the NoCloud disc -> text; empty with no cloud-init drive
    node: str
    devices: Devices | None = None


@dataclass(frozen=True)
class Vnet:
    name: str
    gateway: str | None  # with its prefix length: 10.77.0.1/24
    snat: bool
    isolate_ports: bool


@dataclass(frozen=True)
class FirewallFile:
    """One firewall configuration, with keys and values as the API lists them."""

    options: Mapping[str, Any] = field(default_factory=dict)
    rules: Sequence[Mapping[str, Any]] = ()
    ipsets: Mapping[str, Sequence[Mapping[str, Any]]] = field(default_factory=dict)


@dataclass(frozen=True)
class Firewall:
    """What a node's firewall daemon applies on one of its cycles. It knows only that node's guests."""

    cluster: FirewallFile
    node: FirewallFile
    guests: Mapping[int, FirewallFile]
    nics: Mapping[int, Sequence[Nic]]


NO_FIREWALL = Firewall(FirewallFile(), FirewallFile(), {}, {})


class Backend(Protocol):
    """Calls block, come from many threads, and raise BackendError. A VM has one disk."""

    def download(self, url: str, volume: str, algorithm: str) -> str:
        """Fetch `url` as the node would, keep it as `volume`, and return its hex checksum."""

    def delete_volume(self, volume: str) -> None: ...

    def import_disk(self, vmid: int, volume: str) -> int:
        """Give the VM a copy of a downloaded image, and return its size in bytes."""

    def clone_disk(self, source: int, vmid: int, *, linked: bool) -> None: ...

    def resize_disk(self, vmid: int, size: int) -> None: ...

    def delete_disk(self, vmid: int) -> None: ...

    def start(self, boot: Boot) -> None:
        """Return once the machine has power, not once it has booted."""

    def stop(self, vmid: int) -> None: ...

    def press_power_button(self, vmid: int) -> None:
        """Ask the guest to shut down, and return at once."""

    def is_running(self, vmid: int) -> bool: ...

    def set_link(self, vmid: int, nic: Nic) -> None:
        """Apply a changed `link_down` to a running VM."""

    def agent(self, vmid: int, command: str, arguments: Mapping[str, Any]) -> Any:
        """Run one QEMU guest agent command, such as guest-file-open, and return its result."""

    def apply_network(self, node: str, vnets: Sequence[Vnet]) -> None: ...

    def apply_firewall(self, node: str, firewall: Firewall) -> None: ...
