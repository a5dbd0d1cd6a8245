"""The VM that plays a Proxmox node's operating system."""

import base64
import logging
import shlex
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from kblab.backend import NO_FIREWALL, BackendError, Firewall, Nic, Vnet
from kblab.vms import addresses
from kblab.vms.channel import Channel
from kblab.vms.commands import run
from kblab.vms.images import Images
from kblab.vms.machine import AGENT_PORT, Card, Hardware, Machine
from kblab.vms.nftables import layer2_chains, node_port
from kblab.vms.switch import Switch

log = logging.getLogger(__name__)

MEMORY_MIB = 2048
THIN_POOL_SIZE = "64G"
MOST_VNETS = 3
GUESTS_PORT = "pve.guests"
COMMANDS_PORT = "pve.commands"
FILES_PORT = "pve.files"
SCRIPT_TIMEOUT = 600


class Node:
    """Has a card on vmbr0, and spare cards that each join the bridge of a vnet."""

    def __init__(self, identity: addresses.NodeIdentity, folder: Path, logs: Path, images: Images) -> None:
        self.identity = identity
        self.console = logs / f"{identity.label}.log"
        self.switch = Switch()
        self._firewall = NO_FIREWALL
        self._firewall_lock = threading.Lock()
        self._machine: Machine | None = None
        self._lock = threading.RLock()
        self._vnets: list[Vnet | None] = [None] * MOST_VNETS
        self._ports: list[str] = []
        self._guest_ports: dict[int, list[str]] = {}
        self._cards = [Card(f"node{n}", f"{identity.card_prefix}:{n:02x}") for n in range(1 + MOST_VNETS)]
        # The port of a firewall bridge, for each of the cards above. recipes/node.sh knows their MACs.
        self._bypasses = [Card(f"fwbr{n}", f"{identity.card_prefix}:f{n}") for n in range(1 + MOST_VNETS)]
        self._written = self._ports_file()
        disk, pool = folder / f"{identity.label}.qcow2", folder / f"{identity.label}-pool.qcow2"
        run("qemu-img", "create", "-f", "qcow2", "-F", "qcow2", "-b", images.nodes[identity], disk)
        run("qemu-img", "create", "-f", "qcow2", pool, THIN_POOL_SIZE)
        cards, ports = [*self._cards, *self._bypasses], (AGENT_PORT, GUESTS_PORT, COMMANDS_PORT, FILES_PORT)
        self._hardware = Hardware(images.kernel, 1, MEMORY_MIB, disk, cards, pool, ports)

    @property
    def is_running(self) -> bool:
        return self._machine is not None and self._machine.is_running

    @property
    def addresses(self) -> list[str]:
        gateways = [vnet.gateway.partition("/")[0] for vnet in self._vnets if vnet and vnet.gateway]
        return [self.identity.address, *gateways]

    def isolates(self, bridge: str) -> bool:
        return any(vnet and vnet.name == bridge and vnet.isolate_ports for vnet in self._vnets)

    def power_on(
        self,
        on_request: Callable[[str], None],
        on_command: Callable[[list[str]], str],
        on_file: Callable[[str], str],
    ) -> None:
        """`on_request` hears "start" and "stop" from pve-guests.service.

        `on_command` is pvesh and pveum, and `on_file` answers a line about /etc/pve.
        """
        with self._lock:
            self._machine = Machine(self._hardware, self.switch.namespace, self.console)
            self._ports = [card.port for card in self._cards]
            self._guest_ports.clear()
            self._plug_cards()
            self._machine.command("cont")
            ports = self._machine.ports

        def command(argv: list[str]) -> str:
            own: dict[str, Callable[..., str]] = {
                "conntrack": self.switch.conntrack,
                "ebtables": self._ebtables,
            }
            return own[argv[0]](*argv[1:]) if argv[0] in own else on_command(argv)

        threading.Thread(target=_serve_requests, args=(ports[GUESTS_PORT], on_request), daemon=True).start()
        threading.Thread(target=_serve_commands, args=(ports[COMMANDS_PORT], command), daemon=True).start()
        threading.Thread(target=_serve_files, args=(ports[FILES_PORT], on_file), daemon=True).start()

    def power_off(self) -> None:
        if self._machine:
            self._machine.kill()

    def apply_firewall(self, firewall: Firewall) -> None:
        with self._firewall_lock:
            self.switch.filter(firewall, self.addresses)
            self._firewall = firewall

    def apply_network(self, vnets: Sequence[Vnet]) -> None:
        self._set_vnets(vnets)
        # The host's rules guard each of its addresses, new gateways too.
        with self._firewall_lock:
            self.switch.filter(self._firewall, self.addresses)

    def _set_vnets(self, vnets: Sequence[Vnet]) -> None:
        if len(vnets) > MOST_VNETS:
            raise BackendError(f"the lab's node has room for {MOST_VNETS} vnets")
        with self._lock:
            wanted = {vnet.name: vnet for vnet in vnets}
            for name in self.switch.bridges - wanted.keys() - {addresses.BRIDGE}:
                self.switch.remove_bridge(name)
            for name in wanted:
                self.switch.add_bridge(name)
            self._vnets = [wanted.pop(vnet.name, None) if vnet else None for vnet in self._vnets]
            for vnet in wanted.values():
                self._vnets[self._vnets.index(None)] = vnet
            if not self.is_running:
                return
            self._plug_cards()
            if (text := self._ports_file()) != self._written:
                self.run("cat > /etc/network/ports; sync /etc/network/ports; /usr/lib/kblab/network", text)
                self._written = text

    def run(self, script: str, text: str = "") -> str:
        """Run a shell script as root, by a way that no firewall or SSH setting can close."""
        agent = self._agent()
        request = {"path": "/bin/sh", "arg": ["-ec", script], "capture-output": True}
        if text:
            request["input-data"] = base64.b64encode(text.encode()).decode()
        deadline = time.monotonic() + SCRIPT_TIMEOUT
        try:
            process = agent.execute("guest-exec", request, SCRIPT_TIMEOUT)
            while not (result := agent.execute("guest-exec-status", process, deadline - time.monotonic()))[
                "exited"
            ]:
                time.sleep(0.2)
        except (OSError, ValueError) as error:
            raise BackendError("the node does not answer") from error
        output, errors = (base64.b64decode(result.get(f"{name}-data", "")) for name in ("out", "err"))
        if result.get("exitcode") != 0:
            raise BackendError(f"command failed on the node: {errors.decode(errors='replace')}")
        return output.decode(errors="replace")

    def add_guest_ports(self, vmid: int, nics: Sequence[Nic]) -> None:
        """Give each vnet a port with a random MAC for a guest that starts. No traffic crosses it."""
        self.remove_guest_ports(vmid)  # those of a guest that halted itself
        ports = {f"fwpr{vmid}p{nic.name.removeprefix('net')}": nic.bridge for nic in nics}
        ports = {name: bridge for name, bridge in ports.items() if bridge != addresses.BRIDGE}
        self._guest_ports[vmid] = list(ports)
        for name, bridge in ports.items():
            self.run(shlex.join(["ip", "link", "add", name, "master", bridge, "type", "dummy"]))

    def remove_guest_ports(self, vmid: int) -> None:
        for name in self._guest_ports.pop(vmid, ()):
            with suppress(BackendError):  # the node is going down, and takes its ports with it
                self.run(f"ip link delete {name}")

    def _ebtables(self, *arguments: str) -> str:
        if len(arguments) != 2 or arguments[0] != "-L":
            raise BackendError("the lab knows only: ebtables -L CHAIN")
        if arguments[1] not in layer2_chains(self._firewall):
            raise BackendError(f"Chain '{arguments[1]}' doesn't exist.")
        return f"Bridge table: filter\n\nBridge chain: {arguments[1]}\n"

    def _agent(self) -> Channel:
        if not self._machine or not self._machine.agent:
            raise BackendError("the node has no power")
        return self._machine.agent

    def _plug_cards(self) -> None:
        bridges = [addresses.BRIDGE, *(vnet.name if vnet else None for vnet in self._vnets)]
        for number, bridge in enumerate(bridges):
            # A port is named after its bridge, for the host rules that name an interface.
            name = node_port(bridge) if bridge else self._cards[number].port
            if name != self._ports[number]:
                self.switch.namespace.ip(f"link set {self._ports[number]} down name {name}")
                self._ports[number] = name
            if bridge:
                for port in (name, self._bypasses[number].port):
                    self.switch.plug(port, bridge)
                    self.switch.set_port(port, up=True)

    def _ports_file(self) -> str:
        lines = [f"{self._cards[0].mac} {addresses.BRIDGE} {self.identity.address}/24 0"]
        for card, vnet in zip(self._cards[1:], self._vnets, strict=True):
            if vnet:
                lines.append(
                    f"{card.mac} {vnet.name} {vnet.gateway or '-'} {int(vnet.snat and bool(vnet.gateway))}"
                )
            else:
                lines.append(f"{card.mac} - - 0")
        return "\n".join(lines) + "\n"


def _serve_requests(port: socket.socket, on_request: Callable[[str], None]) -> None:
    with suppress(OSError), port.makefile("r") as requests:
        for line in requests:
            try:
                on_request(line.strip())
            except Exception:
                log.exception("pve-guests.service: %s failed", line.strip())
                port.sendall(b"failed\n")
            else:
                port.sendall(b"done\n")


def _serve_commands(port: socket.socket, on_command: Callable[[list[str]], str]) -> None:
    with suppress(OSError), port.makefile("r") as requests:
        for line in requests:
            try:
                status, printed = 0, on_command(base64.b64decode(line).decode().split("\0")[:-1])
            except Exception as error:
                status, printed = 255, f"{error}\n"
            port.sendall(b"%d %s\n" % (status, base64.b64encode(printed.encode())))


def _serve_files(port: socket.socket, on_file: Callable[[str], str]) -> None:
    with suppress(OSError), port.makefile("r") as requests:
        for line in requests:
            port.sendall(on_file(line).encode())
