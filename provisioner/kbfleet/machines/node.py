"""A node's operating system: its locks, state, network, volumes, exports and keepers."""

import json
import os
import re
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import PurePosixPath

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.backings import LocalBacking, parse_backing
from kbfleet.domain.firewall import Flow
from kbfleet.domain.observed import NodeFacts, PoolHealth, Space
from kbfleet.domain.paths import (
    ARCHIVE,
    bridge_pin_path,
    condition_path,
    description_path,
    export_path,
    history_path,
    services_path,
    vault_path,
)
from kbfleet.domain.service_files import no_service_files
from kbfleet.domain.state import WorkspaceRecord
from kbfleet.errors import CommandError
from kbfleet.machines.filter_files import FILTER_PROGRAM, filter_files
from kbfleet.machines.node_locks import HoldLocks, node_locks
from kbfleet.machines.queue_command import queue_command
from kbfleet.machines.scripts import backing_script, node_module, python_script, saving_settings, script
from kbfleet.machines.ssh.connection import SshConnection
from kbfleet.machines.state_files import ConnectedStateFiles
from kbfleet.resources import render
from kbfleet.util.clock import Clock
from kbfleet.util.text import printable
from kbwire.codec import decode_reply, encode_request
from kbwire.errors import WireError
from kbwire.requests import Reply
from kbwire.tasks.messages import GetFigures, PauseAgents, QueueFigures, QueueRequest

POOL_SECONDS = 15  # after which Ceph counts as stalled


class NodeMachine:
    """A node. Every write can be repeated."""

    def __init__(self, shell: SshConnection, fleet: str, clock: Clock) -> None:
        self.shell = shell
        self.state_files = ConnectedStateFiles(shell, fleet)
        self._fleet = fleet
        self._clock = clock

    def locks(self) -> AbstractContextManager[HoldLocks]:
        """Open the fleet's locks. All are let go when the block ends, or when the connection does."""
        return node_locks(self.shell, self._fleet, self._clock.patience)

    def facts(self, backings: Collection[str]) -> NodeFacts:
        kinds = {text: parse_backing(text) for text in backings}
        free_space = {
            text: backing_script(backing, "free_space", backing.place)
            for text, backing in kinds.items()
            if isinstance(backing, LocalBacking)
        }
        command = python_script("node_facts", self._fleet)
        found = json.loads(self.shell.run(command, input=json.dumps(free_space).encode()).stdout)
        found["mounted"] = {name: Space(**space) for name, space in found["mounted"].items()}
        found |= {key: frozenset(value) for key, value in found.items() if isinstance(value, list)}
        pools = {text: self.pool_health(text) for text, backing in kinds.items() if backing.is_shared}
        found["free"] |= {text: pool.free for text, pool in pools.items() if pool.free is not None}
        return NodeFacts(**found, pools=pools)

    def pool_health(self, backing: str) -> PoolHealth:
        """Ask Ceph from this node, which need not have `kb` yet."""
        seconds = str(POOL_SECONDS * self._clock.patience)
        done = self.shell.run(node_module("rbd/pool", parse_backing(backing).place, seconds))
        return PoolHealth(**json.loads(done.stdout))

    def nat_rules(self) -> str:
        """Return the node's NAT rules, as iptables-save and nft print them."""
        return self.shell.run(script("nat_rules")).stdout.decode(errors="replace")

    def pin_bridge_mac(self, bridge: str) -> None:
        """Keep the MAC address that the bridge has now, across reboots too."""
        spare_mac = (b"\x02" + os.urandom(5)).hex(":")
        self.shell.run(script("pin_bridge_mac", bridge, bridge_pin_path(bridge), spare_mac))

    def unpin_bridge_mac(self, bridge: str) -> None:
        self.shell.run(script("remove", bridge_pin_path(bridge)))

    def enable_forwarding(self, interface: str) -> None:
        self.shell.run(script("enable_forwarding", interface))

    def drop_repeated_nat(self, subnet: str) -> None:
        """Leave one copy of SDN's NAT rules for a subnet, since its removal deletes only one."""
        self.shell.run(script("drop_repeated_nat", subnet))

    def set_up_filter(self) -> None:
        """Install and load the packet filter, for every fleet whose state is on the node."""
        for path, text in filter_files().items():
            self._write(path, text)
        self.shell.run(script("start_filter", FILTER_PROGRAM))

    def connections(self, address: str) -> set[Flow]:
        """List the connections that were opened from this address."""
        lines = self.shell.run(script("list_connections", address)).stdout.decode().splitlines()
        return {
            Flow(int(protocol), to, int(port), answered == "1")
            for protocol, to, port, answered in map(str.split, lines)
        }

    def end_connections(self, address: str, flows: Collection[Flow]) -> None:
        places = "".join(f"{flow.protocol} {flow.address} {flow.port}\n" for flow in flows)
        self.shell.run(script("end_connections", address), input=places.encode(), timeout=600)

    def drop_tagged_frames(self, vmid: int) -> None:
        """Add `layer2_protocols: ARP` to the VM's firewall file, which must already have options."""
        self.shell.run(script("drop_tagged_frames", vmid))

    def has_rules_of(self, vmid: int, *, nftables: bool) -> bool:
        """Check whether Proxmox has loaded a VM's firewall here. The older daemon loads ebtables last."""
        newer = ["nft", "list", "chain", "bridge", "proxmox-firewall-guests", f"guest-{vmid}-out"]
        command = newer if nftables else ["ebtables", "-L", f"tap{vmid}i0-OUT"]
        return self.shell.run(command, check=False).status == 0

    def vm_files(self, node: str, ids: Collection[int]) -> dict[int, str]:
        """Read the configuration files of VMs on any node of the cluster."""
        found = json.loads(self.shell.run(python_script("vm_files", node, *map(str, ids))).stdout)
        return {int(vmid): text for vmid, text in found.items()}

    def take_vm(self, vmid: int, dead_node: str, node: str) -> None:
        """Make a VM another node's. Nothing here keeps the old one from running it too."""
        self.shell.run(script("take_vm", vmid, dead_node, node))

    def mount_vault(self, workspace: str, record: WorkspaceRecord, size: int, state_size: int = 0) -> None:
        """Make the volume unless the record says it exists, grow it to `size`, and mount it.

        On RBD, the filesystem for its state grows to `state_size`.
        """
        backing = parse_backing(record.backing)
        if not isinstance(backing, LocalBacking):
            options = ["--size", size, "--state-size", state_size, *([] if record.size else ["--create"])]
            self._rbd("mount", self._fleet, workspace, record.volume, *options)
            return
        device, path = backing.device(record.volume), vault_path(workspace)
        unit = render("host/vault.mount.j2", workspace=workspace, device=device, path=path, backing=backing)
        may_create = "no" if record.size else "yes"
        arguments = (backing.place, device, size, may_create, path, _mount_unit(workspace), unit)
        self.shell.run(backing_script(backing, "mount_vault", *arguments), timeout=600)

    def take_down(self, workspace: str) -> None:
        """Stop serving a vault on RBD, and unmap it. All that belongs to it stays in its images."""
        self._rbd("down", workspace)

    def holders(self, record: WorkspaceRecord) -> set[str]:
        """List the IP addresses that hold a lock on the images of a vault on RBD."""
        storage = parse_backing(record.backing).place
        return set(self._rbd("holders", self._fleet, storage, record.volume).split())

    def fence(self, address: str) -> None:
        """Shut every client at an IP address out of Ceph, until `unfence`."""
        self._rbd("fence", address)

    def unfence(self, address: str) -> None:
        self._rbd("unfence", address)

    def copy_to_rbd(self, workspace: str, record: WorkspaceRecord, backing: str, state_size: int) -> None:
        """Take a vault out of service, and copy all of it to new images. The old volume stays as it is."""
        self.export(workspace, "", ())
        self.set_up_services(no_service_files(workspace))
        self.mount_vault(workspace, record, record.size)
        place = (self._fleet, workspace, record.volume, parse_backing(backing).place)
        self._rbd("copy", *place, "--size", record.size, "--state-size", state_size, timeout=6 * 3600)
        self.unmount_vault(workspace, history_path(workspace))

    def unmount_vault(self, workspace: str, keep_history_as: str) -> None:
        """Stop the keeper, unmount, and move the history to a path under /var/lib/kbfleet."""
        places = (vault_path(workspace), _mount_unit(workspace), description_path(workspace))
        command = script("unmount_vault", workspace, *places, history_path(workspace), keep_history_as)
        self.shell.run(command, timeout=300)

    def delete_volume(self, backing: str, volume: str) -> None:
        """Delete a volume, with the history that was archived beside it, its counts and its queue."""
        parsed = parse_backing(backing)
        if not isinstance(parsed, LocalBacking):
            self._rbd("delete", self._fleet, parsed.place, volume)
            return
        folders = (
            f"{ARCHIVE}/{volume}",
            *(f"/var/lib/kb-{service}/{self._fleet}/{volume}" for service in ("gateway", "tasks")),
        )
        self.shell.run(backing_script(parsed, "delete_volume", parsed.device(volume), *folders), timeout=300)

    def erase_backups(self, workspace: str, volume: str, others: Collection[str] | None) -> list[str]:
        """Delete a vault's daily backups, and return warnings.

        Given `others`, the volumes that stay, also warn of what lost vaults of that name have left.
        """
        kept = None if others is None else sorted(others)
        request = json.dumps({"fleet": self._fleet, "volume": volume, "others": kept})
        done = self.shell.run(script("erase_backups", workspace), input=request.encode(), timeout=600)
        return [printable(line) for line in done.stdout.decode(errors="replace").splitlines()]

    def set_up_keeper(self, workspace: str, description: str) -> None:
        self._write(description_path(workspace), description)
        self.shell.run(saving_settings([workspace], script("set_up_keeper", workspace)), timeout=300)

    def show_condition(self, key: AgentKey, condition: str) -> None:
        """Have agents.md show an agent as building, stopped or quarantined. Empty for none of these."""
        path = condition_path(key.workspace, key.name)
        if condition:
            self._write(path, condition)
        else:
            self.shell.run(script("remove", path))

    def unfinished_tasks(self, workspace: str, pausing: Collection[str] = ()) -> dict[str, str]:
        """Return the agent of each running task, by its id. Those in `pausing` get no new one for a while."""
        with suppress(WireError):
            return self._ask_queue(PauseAgents(workspace, tuple(pausing)))
        done = self.shell.run(python_script("unfinished_tasks", history_path(workspace)))
        return dict(json.loads(done.stdout))

    def queue_figures(self) -> dict[str, QueueFigures]:
        """Sum up each workspace's queue. Empty if the task service does not answer."""
        with suppress(WireError):
            return self._ask_queue(GetFigures(""))
        return {}

    def uninstall(self) -> None:
        """Delete the fleet's state and keys, and all of kbfleet if no other fleet uses the node."""
        self.shell.run(script("uninstall", self._fleet), timeout=300)

    def set_up_services(self, files: Mapping[str, str]) -> None:
        """Write files for the node's services, and run each only if a workspace has one there.

        An empty text removes a file.
        """
        # The timers first: the plan sees only the files.
        for path, text in files.items():
            if path.startswith("tasks/"):
                self._set_timers(PurePosixPath(path).stem, json.loads(text or "{}").get("schedules", {}))
        command = python_script("set_up_services", self._fleet, services_path(self._fleet))
        workspaces = {PurePosixPath(path).stem for path in files if "/" in path}
        self.shell.run(saving_settings(workspaces, command), input=json.dumps(files).encode(), timeout=300)

    def set_key(self, name: str, key: str) -> None:
        self.shell.run(script("set_key", services_path(self._fleet), name, len(key)), input=key.encode())

    def move_key(self, name: str, new_name: str) -> None:
        """Rename a key's file if it is there. With no new name, delete it."""
        self.shell.run(script("move_key", services_path(self._fleet), name, new_name))

    def read_export(self, workspace: str) -> str:
        return self._read(export_path(workspace))

    def export(self, workspace: str, text: str, clients: Collection[str]) -> None:
        """Install an exports file, and check that it leaves exactly `clients` with access."""
        done = self.shell.run(saving_settings([workspace], script("export", export_path(workspace), text)))
        table = done.stdout.decode(errors="replace")
        admitted = set(re.findall(rf"^{re.escape(vault_path(workspace))}\s+(\S*)\(", table, re.MULTILINE))
        if unexpected := sorted(admitted - set(clients)):
            raise CommandError(
                f"Another exports file gives {', '.join(unexpected)} access to {vault_path(workspace)}.",
                f"Remove that line from /etc/exports or /etc/exports.d on {self.shell.target.label}.",
            )
        if set(clients) - admitted:
            raise CommandError(f"{vault_path(workspace)} was not exported: {printable(done.stderr)}")

    def _rbd(self, *arguments: object, timeout: int = 900) -> str:
        return self.shell.run(script("rbd", *arguments), timeout=timeout).stdout.decode()

    def _ask_queue(self, request: QueueRequest[Reply]) -> Reply:
        command = queue_command(self._fleet, request)
        done = self.shell.run(command, input=encode_request(request), timeout=180, check=False)
        return decode_reply(request, done.stdout)

    def _set_timers(self, workspace: str, schedules: Mapping[str, Mapping[str, str]]) -> None:
        calendars = json.dumps({name: schedule["calendar"] for name, schedule in schedules.items()})
        self.shell.run(python_script("schedules", self._fleet, workspace), input=calendars.encode())

    def _read(self, path: str) -> str:
        """Empty if there is no such file."""
        return self.shell.run(script("read", path)).stdout.decode(errors="replace")

    def _write(self, path: str, text: str) -> None:
        data = text.encode()
        self.shell.run(script("write", path, len(data)), input=data)


def _mount_unit(workspace: str) -> str:
    return "data-vaults-" + workspace.replace("-", r"\x2d") + ".mount"
