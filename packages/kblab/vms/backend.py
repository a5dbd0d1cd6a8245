"""The API's backend over QEMU."""

import hashlib
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from kblab.backend import AgentNotRunning, BackendError, Boot, Firewall, Nic, Vnet
from kblab.vms.disks import Disks
from kblab.vms.images import Images
from kblab.vms.machine import AGENT_PORT, Card, Hardware, Machine
from kblab.vms.nftables import port_name
from kblab.vms.node import Node
from kblab.vms.world import World

PING_TIMEOUT = 3
# Proxmox allows most commands 5 s, on a CPU that is not emulated.
COMMAND_TIMEOUT = 20


class QemuBackend:
    def __init__(self, folder: Path, logs: Path, images: Images) -> None:
        self._logs = logs
        self._images = images
        self._disks = Disks(folder)
        self._machines: dict[int, Machine] = {}
        self._sizes_due: dict[int, int] = {}
        self._hosts: dict[int, Node] = {}  # where each VM last started
        self.nodes = {identity.name: Node(identity, folder, logs, images) for identity in images.nodes}
        self.world = World([node.switch for node in self.nodes.values()], images)

    def download(self, url: str, volume: str, algorithm: str) -> str:
        checksum = hashlib.new(algorithm)
        self.world.fetch(url, self._disks.volume(volume), checksum.update)
        return checksum.hexdigest()

    def delete_volume(self, volume: str) -> None:
        self._disks.volume(volume).unlink(missing_ok=True)

    def import_disk(self, vmid: int, volume: str) -> int:
        return self._disks.import_volume(vmid, volume)

    def clone_disk(self, source: int, vmid: int, *, linked: bool) -> None:
        self._disks.clone(source, vmid, linked=linked)

    def resize_disk(self, vmid: int, size: int) -> None:
        if not self.is_running(vmid):
            self._disks.resize(vmid, size)
        elif (machine := self._machine(vmid)).hardware.devices:
            machine.command("block_resize", device="root", size=size)
        else:
            self._sizes_due[vmid] = size  # QEMU cannot resize an NVMe disk that is in use

    def delete_disk(self, vmid: int) -> None:
        self._sizes_due.pop(vmid, None)
        self._disks.delete(vmid)

    def start(self, boot: Boot) -> None:
        if not self._disks.disk(boot.vmid).exists():
            raise BackendError("the lab cannot start a VM that has no disk")
        node = self.nodes[boot.node]
        for nic in boot.nics:
            node.switch.require_bridge(nic.bridge)
        self.stop(boot.vmid)  # on whichever node it runs: two machines cannot have one disk file
        self._hosts[boot.vmid] = node
        hardware = Hardware(
            kernel=self._images.kernel,
            cores=boot.cores,
            memory_mib=boot.memory_mib,
            disk=self._disks.disk(boot.vmid),
            cards=[Card(port_name(boot.vmid, nic), nic.mac) for nic in boot.nics],
            second_disk=self._disks.cloud_init_disc(boot.vmid, boot.cloud_init) if boot.cloud_init else None,
            serial_ports=[AGENT_PORT] if boot.agent else [],
            devices=boot.devices if self._disks.has_boot_sector(boot.vmid) else None,
            cpu=boot.devices.cpu if boot.devices else Hardware.cpu,
        )
        machine = Machine(hardware, node.switch.namespace, self._logs / f"vm-{boot.vmid}.log")
        self._machines[boot.vmid] = machine
        try:
            for nic in boot.nics:
                node.switch.plug(port_name(boot.vmid, nic), nic.bridge, isolated=node.isolates(nic.bridge))
                self.set_link(boot.vmid, nic)
            node.add_guest_ports(boot.vmid, boot.nics)
            machine.command("cont")
        except BackendError:
            self.stop(boot.vmid)
            raise

    def stop(self, vmid: int) -> None:
        if machine := self._machines.get(vmid):
            machine.kill()
            self._machines.pop(vmid, None)
            self._hosts[vmid].remove_guest_ports(vmid)
        if size := self._sizes_due.pop(vmid, None):
            self._disks.resize(vmid, size)

    def press_power_button(self, vmid: int) -> None:
        with suppress(BackendError):  # it has just stopped by itself
            self._machine(vmid).command("system_powerdown")

    def is_running(self, vmid: int) -> bool:
        machine = self._machines.get(vmid)
        return machine is not None and machine.is_running

    def set_link(self, vmid: int, nic: Nic) -> None:
        port = port_name(vmid, nic)
        self._hosts[vmid].switch.set_port(port, up=not nic.link_down)
        self._machine(vmid).command("set_link", name=port, up=not nic.link_down)

    def agent(self, vmid: int, command: str, arguments: Mapping[str, Any]) -> Any:
        channel = self._machine(vmid).agent
        if channel is None:
            raise AgentNotRunning("QEMU guest agent is not running")
        is_ping = command == "guest-ping"
        try:
            return channel.execute(command, arguments, PING_TIMEOUT if is_ping else COMMAND_TIMEOUT)
        except OSError as error:
            if is_ping:
                raise AgentNotRunning("QEMU guest agent is not running") from error
            raise BackendError(f"VM {vmid} qga command '{command}' failed - got timeout") from error

    def apply_network(self, node: str, vnets: Sequence[Vnet]) -> None:
        self.nodes[node].apply_network(vnets)

    def apply_firewall(self, node: str, firewall: Firewall) -> None:
        self.nodes[node].apply_firewall(firewall)

    def running(self) -> list[int]:
        return sorted(vmid for vmid in list(self._machines) if self.is_running(vmid))

    def shut_guests_down(self, node: str, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for vmid in self._guests_of(node):
            self.press_power_button(vmid)
        while any(map(self.is_running, self._guests_of(node))) and time.monotonic() < deadline:
            time.sleep(0.2)
        self.kill_guests(node)

    def kill_guests(self, node: str) -> None:
        for vmid in self._guests_of(node):
            self.stop(vmid)

    def _guests_of(self, node: str) -> list[int]:
        return [vmid for vmid in list(self._machines) if self._hosts[vmid] is self.nodes[node]]

    def _machine(self, vmid: int) -> Machine:
        machine = self._machines.get(vmid)
        if machine is None or not machine.is_running:
            raise BackendError(f"VM {vmid} is not running")
        return machine
