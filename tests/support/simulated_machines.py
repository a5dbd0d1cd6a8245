"""Nodes and guests in memory, standing on the lab's API server with no VMs behind it."""

import json
import re
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

from kbfleet.ansible.variables import node_variables
from kbfleet.config.backings import parse_backing
from kbfleet.domain.exports import clients_in
from kbfleet.domain.observed import GuestFacts, NodeFacts, PoolHealth, Space
from kbfleet.domain.paths import ARCHIVE, history_path
from kbfleet.domain.service_files import no_service_files
from kbfleet.errors import CommandError, HostKeyError, SshError
from kbfleet.machines.filter_files import filter_files
from kbfleet.machines.scripts.forged_frames import BYPASS
from kbwire.tasks.messages import QueueFigures
from tests.support.packets import lets_out
from tests.support.simulated_state import SimulatedStateFiles, forget_state

LOCKING = threading.Lock()


@dataclass
class CephSystem:
    """One pool, which all the nodes of a cluster reach as `rbd:ceph`."""

    health: PoolHealth = field(default_factory=lambda: PoolHealth(size=3, min_size=2, free=1 << 42))
    volumes: dict = field(default_factory=dict)  # the size of each
    state_sizes: dict = field(default_factory=dict)
    holders: dict = field(default_factory=dict)  # volume -> the node that has it mapped
    fenced: set = field(default_factory=set)  # IP addresses

    def is_fenced(self, system):
        return any(address.partition("/")[0] in self.fenced for address in system.addresses)


@dataclass
class NodeSystem:
    """What a node's disks hold. Tests change it to make drift."""

    name: str
    reachable: bool = True
    states: dict = field(default_factory=dict)  # its state.json, by fleet
    package: str = ""
    nfs_running: bool = False
    nfsv3: bool = False
    other_exports: bool = False
    addresses: dict = field(default_factory=lambda: {"192.0.2.10/24": "vmbr0"})
    uplink: str = "vmbr0"
    forwarding: set = field(default_factory=lambda: {"vmbr0"})
    stable_macs: set = field(default_factory=lambda: {"vmbr0"})
    pinned_bridges: set = field(default_factory=set)
    nat_rules: str = ""
    checks_sources: bool = True
    has_filter_tools: bool = False
    filter_files: dict = field(default_factory=dict)
    filtered_subnets: set = field(default_factory=set)
    unlisted_clients: set = field(default_factory=set)
    connections: dict = field(default_factory=dict)  # a set of flows, by the address that opened them
    free: dict = field(default_factory=lambda: {"loop": 1 << 42, "lvm-thin:pve/data": 1 << 42})
    volumes: dict = field(default_factory=dict)
    ceph: CephSystem = field(default_factory=CephSystem)
    pool_problem: str = ""
    rbd_vaults: dict = field(default_factory=dict)  # workspace -> volume
    stalled: set = field(default_factory=set)
    mounted: dict = field(default_factory=dict)  # workspace -> volume
    histories: dict = field(default_factory=dict)  # path -> the workspace that it was started for
    export_files: dict = field(default_factory=dict)
    exported: dict = field(default_factory=dict)
    exported_elsewhere: dict = field(default_factory=dict)  # workspace -> clients, in a file not ours
    descriptions: dict = field(default_factory=dict)
    keepers: set = field(default_factory=set)
    installed_services: set = field(default_factory=set)
    running_services: set = field(default_factory=set)
    service_files: dict = field(default_factory=dict)
    keys: dict = field(default_factory=dict)
    key_ages: dict = field(default_factory=dict)
    tokens_today: dict = field(default_factory=dict)
    conditions: dict = field(default_factory=dict)
    reports: dict = field(default_factory=dict)  # what each keeper adds to its status
    tasks: dict = field(default_factory=dict)  # workspace -> {id: agent}
    paused: set = field(default_factory=set)  # the agents that were to get no task for a while
    queues: dict = field(default_factory=dict)  # the figures of each workspace's
    locks: dict = field(default_factory=dict)  # the names that each operation holds


@dataclass
class GuestSystem:
    package: str
    source: str = ""
    service: bool = True
    hangs: bool = False
    host_key: str = ""
    settings: object = None
    program_setups: int = 0
    takes_tasks: bool = False
    host_name: str = ""


class SimulatedMachines:
    """One operator's connections. `cluster.wrote` hears of each write, and may raise to stop it there."""

    def __init__(self, cluster, fleet):
        self.cluster, self.fleet = cluster, fleet

    def node(self, node):
        return SimulatedNode(self.cluster, self.cluster.nodes.get(node) or NodeSystem(node), self.fleet)

    def guest(self, node, name, address, host_key):
        return SimulatedGuest(self.cluster, node, name, address, host_key)

    def own_keys(self):
        return frozenset([self.cluster.own_key])

    def play_node(self, config, node, *, disable_nfsv3):
        system = self.cluster.nodes[node]
        with self.cluster.writing("play", node):
            assert disable_nfsv3 or not (system.nfsv3 and system.other_exports)
            system.package, system.nfs_running, system.nfsv3 = (
                self.cluster.package("node"),
                True,
                False,
            )
            system.has_filter_tools = True
            system.installed_services |= set(node_variables(config, node)["kbfleet_node_services"])

    def play_template(self, config, node, address, host_key):
        with self.cluster.writing("play", "template"):
            self.cluster.baked_package = self.cluster.package()

    def play_agent(self, config, state, key, *, from_template):
        with self.cluster.writing("play", key):
            assert config.declares(key)
            if key in self.cluster.failing_plays:
                raise CommandError(f"The playbook failed on {key}.")
            if not from_template:
                inside = self.cluster.inside(state.agent(key).vmid)
                inside.package, inside.service = self.cluster.package(), True

    def close(self):
        """There is no connection to close."""


class SimulatedNode:
    def __init__(self, cluster, system, fleet):
        self.cluster, self.system, self.fleet = cluster, system, fleet
        self.state_files = SimulatedStateFiles(cluster, system, fleet)

    @property
    def shell(self):
        return self.system

    @contextmanager
    def locks(self):
        table, me = self.system.locks, object()

        def hold(names):
            with LOCKING:
                others = {name for holder, held in table.items() if holder is not me for name in held}
                if names and others and ("*" in {*names, *others} or others & set(names)):
                    return "held by another"
                table[me] = set(names)
                return ""

        try:
            yield hold
        finally:
            with LOCKING:
                table.pop(me, None)

    def facts(self, backings):
        system, now = self.system, time.time()
        pools = {one: self.pool_health(one) for one in backings if parse_backing(one).is_shared}
        free = system.free | {one: pool.free for one, pool in pools.items() if pool.free is not None}
        sizes = system.ceph.volumes | system.volumes
        return NodeFacts(
            time=now,
            package=system.package,
            addresses=dict(system.addresses),
            uplink=system.uplink,
            forwarding=frozenset(system.forwarding),
            stable_macs=frozenset(system.stable_macs),
            pinned_bridges=frozenset(system.pinned_bridges),
            checks_sources=system.checks_sources,
            has_filter_tools=system.has_filter_tools,
            filter_files=dict(system.filter_files),
            filtered_subnets=frozenset(system.filtered_subnets),
            unlisted_clients=frozenset(system.unlisted_clients),
            nfs_running=system.nfs_running,
            nfsv3=system.nfsv3,
            other_exports=system.other_exports,
            nfs_clients=frozenset(self.cluster.mounting_addresses()),
            export_files=dict(system.export_files),
            exported={name: dict(clients) for name, clients in system.exported.items()},
            descriptions=dict(system.descriptions),
            mounted={name: Space(*[sizes.get(volume, 0)] * 2) for name, volume in system.mounted.items()},
            keepers=frozenset(system.keepers),
            keeper_reports={name: {"updated": now} | system.reports.get(name, {}) for name in system.keepers},
            free={backing: free[backing] for backing in backings if backing in free},
            pools=pools,
            rbd_vaults={name: system.ceph.state_sizes.get(one, 0) for name, one in system.rbd_vaults.items()},
            stalled=frozenset(system.stalled),
            installed_services=frozenset(system.installed_services),
            running_services=frozenset(system.running_services),
            service_files=dict(system.service_files),
            keys={name: now - system.key_ages.get(name, 0) for name in system.keys},
            tokens_today=dict(system.tokens_today),
            conditions=dict(system.conditions),
            other_fleets=frozenset(system.states) - {self.fleet},
            lock_holder="another@laptop" if any(list(system.locks.values())) else "",
        )

    def nat_rules(self):
        return self.system.nat_rules

    def pin_bridge_mac(self, bridge):
        with self.cluster.writing("pin", bridge):
            self.system.stable_macs.add(bridge)
            self.system.pinned_bridges.add(bridge)

    def unpin_bridge_mac(self, bridge):
        with self.cluster.writing("unpin", bridge):
            self.system.pinned_bridges.discard(bridge)

    def enable_forwarding(self, interface):
        with self.cluster.writing("forward", interface):
            self.system.forwarding.add(interface)

    def drop_repeated_nat(self, subnet):
        with self.cluster.writing("nat", subnet):
            self.system.nat_rules = "".join(dict.fromkeys(self.system.nat_rules.splitlines(keepends=True)))

    def set_up_filter(self):
        system = self.system
        with self.cluster.writing("filter", system.name):
            assert system.has_filter_tools
            system.filter_files = filter_files()
            system.filtered_subnets = {json.loads(text).get("subnet") for text in system.states.values()}

    def connections(self, address):
        assert self.system.has_filter_tools
        return set(self.system.connections.get(address, ()))

    def end_connections(self, address, flows):
        """Each is busy, so it comes back at once if the rules in force let its next packet out."""
        firewall, holders = self.cluster.api_server.firewall_in_force, self.cluster.holders(address)
        with self.cluster.writing("end connections", address):
            for flow in flows:
                place = flow.address, flow.port, {6: "tcp", 17: "udp"}.get(flow.protocol, "other")
                if not any(lets_out(firewall, vmid, *place) for vmid in holders):
                    self.system.connections[address].discard(flow)

    def drop_tagged_frames(self, vmid):
        files, path = self.cluster.etc_pve(self.system.name), f"/etc/pve/firewall/{vmid}.fw"
        with self.cluster.writing("layer2", path):
            text = files.read_text(path)
            files.write_text(path, text.replace("[OPTIONS]\n", "[OPTIONS]\nlayer2_protocols: ARP\n"))

    def has_rules_of(self, vmid, *, nftables):
        return vmid in self.cluster.api_server.firewall_on(self.system.name).guests

    def vm_files(self, node, ids):
        files = self.cluster.etc_pve(self.system.name)
        names = files.listdir(folder := f"/etc/pve/nodes/{node}/qemu-server")
        return {vmid: files.read_text(f"{folder}/{vmid}.conf") for vmid in ids if f"{vmid}.conf" in names}

    def take_vm(self, vmid, dead_node, node):
        with self.cluster.writing("take", vmid):
            if not self.vm_files(node, [vmid]):
                paths = (f"/etc/pve/nodes/{one}/qemu-server/{vmid}.conf" for one in (dead_node, node))
                self.cluster.etc_pve(self.system.name).rename(*paths)
            self.cluster.api_server._cluster.vms[vmid].config.pop("lock", None)

    def pool_health(self, backing):
        if backing != "rbd:ceph":
            return PoolHealth(f"Proxmox has no storage {parse_backing(backing).place} of type rbd.")
        if self.system.ceph.is_fenced(self.system):
            return PoolHealth("Ceph has fenced this node.")
        return PoolHealth(self.system.pool_problem) if self.system.pool_problem else self.system.ceph.health

    def take_down(self, workspace):
        system = self.system
        with self.cluster.writing("down", workspace):
            if (volume := system.rbd_vaults.pop(workspace, None)) is None:
                return
            if system.ceph.holders.get(volume) == system.name:
                del system.ceph.holders[volume]
            for table in (system.export_files, system.exported):
                table.pop(workspace, None)
            self._set_service_files(no_service_files(workspace))
            self._stop_keeper_and_unmount(workspace)

    def holders(self, record):
        holder = self.system.ceph.holders.get(record.volume)
        return {next(iter(self.cluster.nodes[holder].addresses)).partition("/")[0]} if holder else set()

    def fence(self, address):
        with self.cluster.writing("fence", address):
            self._require_quorum()
            if any(own.partition("/")[0] == address for own in self.system.addresses):
                raise CommandError(f"{address} is an address of this very node.")
            self.system.ceph.fenced.add(address)

    def unfence(self, address):
        with self.cluster.writing("unfence", address):
            self._require_quorum()
            self.system.ceph.fenced.discard(address)

    def copy_to_rbd(self, workspace, record, backing, state_size):
        self.export(workspace, "", ())
        self.set_up_services(no_service_files(workspace))
        self.mount_vault(workspace, record, record.size)
        ceph = self.system.ceph
        with self.cluster.writing("copy", workspace):
            assert not (self.pool_health(backing).problem or record.volume in ceph.holders)
            ceph.volumes[record.volume], ceph.state_sizes[record.volume] = record.size, state_size
        self.unmount_vault(workspace, history_path(workspace))

    def _require_quorum(self):
        if not self.cluster.has_quorum(self.system.name):
            raise CommandError("This node has no quorum.")

    def _map(self, workspace, record):
        system, ceph = self.system, self.system.ceph
        assert system.package
        self._require_quorum()
        path = f"/etc/pve/priv/kbfleet/{self.fleet}/workspaces/{workspace}.json"
        placed = json.loads(self.cluster.node_files.get(path, "{}"))
        wanted = {"node": system.name, "volume": record.volume, "backing": record.backing}
        if any(placed.get(key) != value for key, value in wanted.items()):
            raise CommandError(f"The cluster has not placed {record.volume} on this node.")
        assert record.volume in ceph.volumes or not record.size
        assert all(name == workspace for name, volume in system.rbd_vaults.items() if volume == record.volume)
        if problem := self.pool_health(record.backing).problem:
            raise CommandError(problem)
        if (name := ceph.holders.get(record.volume, system.name)) != system.name:
            holder = self.cluster.nodes[name]
            if holder.reachable and not ceph.is_fenced(holder):
                raise CommandError(f"{record.volume} is in use on {name}, which is alive.")
        ceph.holders[record.volume] = system.name
        system.rbd_vaults[workspace] = system.mounted[workspace] = record.volume

    def mount_vault(self, workspace, record, size, state_size=0):
        with self.cluster.writing("mount", workspace):
            if parse_backing(record.backing).is_shared:
                self._map(workspace, record)
                sizes = self.system.ceph.state_sizes
                self.system.ceph.volumes[record.volume] = size
                sizes[record.volume] = max(state_size, sizes.get(record.volume, 0))
                return
            assert record.volume in self.system.volumes or not record.size
            self.system.volumes[record.volume] = size
            self.system.mounted[workspace] = record.volume

    def unmount_vault(self, workspace, keep_history_as):
        system = self.system
        with self.cluster.writing("unmount", workspace):
            assert not system.exported.get(workspace) and workspace not in system.rbd_vaults
            self._stop_keeper_and_unmount(workspace)
            if history_path(workspace) in system.histories:
                system.histories[keep_history_as] = system.histories.pop(history_path(workspace))

    def _stop_keeper_and_unmount(self, workspace):
        system = self.system
        system.keepers.discard(workspace)
        system.paused = {key for key in system.paused if not key.startswith(f"{workspace}/")}
        for key in [key for key in system.conditions if key.workspace == workspace]:
            del system.conditions[key]
        system.mounted.pop(workspace, None)
        system.descriptions.pop(workspace, None)

    def delete_volume(self, backing, volume):
        with self.cluster.writing("delete", volume):
            if parse_backing(backing).is_shared:
                ceph = self.system.ceph
                assert volume not in ceph.holders
                for table in (ceph.volumes, ceph.state_sizes):
                    table.pop(volume, None)
                return
            assert volume not in self.system.mounted.values() or volume in self.system.rbd_vaults.values()
            self.system.volumes.pop(volume, None)
            self.system.histories.pop(f"{ARCHIVE}/{volume}", None)

    def erase_backups(self, workspace, volume, others):
        with self.cluster.writing("erase backups", workspace, volume, others):
            return []

    def set_up_keeper(self, workspace, description):
        with self.cluster.writing("keeper", workspace):
            assert self.system.package and workspace in self.system.mounted
            self.system.descriptions[workspace] = json.loads(description)
            if workspace not in self.system.rbd_vaults:
                self.system.histories.setdefault(history_path(workspace), workspace)
            self.system.keepers.add(workspace)

    def show_condition(self, key, condition):
        with self.cluster.writing("condition", key):
            self.system.conditions.pop(key, None)
            self.system.conditions.update({key: condition} if condition else {})

    def unfinished_tasks(self, workspace, pausing=()):
        self.system.paused |= {f"{workspace}/{agent}" for agent in pausing}
        return dict(self.system.tasks.get(workspace, {}))

    def queue_figures(self):
        names = (path[6:-5] for path in self.system.service_files if path.startswith("tasks/"))
        return {name: self.system.queues.get(name, QueueFigures({}, 0, 0)) for name in names}

    def uninstall(self):
        system = self.system
        with self.cluster.writing("uninstall", system.name):
            system.states.pop(self.fleet, None)
            forget_state(self.cluster, self.fleet)
            system.keys.clear()
            if not system.states:
                assert not (system.volumes or system.keepers or system.exported)
                system.package, system.nfs_running = "", system.other_exports
                system.filter_files, system.filtered_subnets = {}, set()

    def set_up_services(self, files):
        with self.cluster.writing("services", *files):
            self._set_service_files(files)

    def _set_service_files(self, files):
        system = self.system
        kept = {path: text for path, text in (system.service_files | files).items() if text}
        system.running_services = {path.partition("/")[0] for path in kept if "/" in path}
        assert system.running_services <= system.installed_services
        running = tuple(system.running_services)
        system.service_files = {path: text for path, text in kept.items() if path.startswith(running)}

    def set_key(self, name, key):
        with self.cluster.writing("key", name):
            self.system.keys[name] = key
            self.system.key_ages.pop(name, None)

    def move_key(self, name, new_name):
        with self.cluster.writing("key", name):
            if (key := self.system.keys.pop(name, None)) and new_name:
                self.system.keys.setdefault(new_name, key)

    def read_export(self, workspace):
        return self.system.export_files.get(workspace, "")

    def export(self, workspace, text, clients):
        system = self.system
        with self.cluster.writing("export", workspace):
            system.export_files.pop(workspace, None)
            system.exported.pop(workspace, None)
            if text:
                system.export_files[workspace] = text
                system.exported[workspace] = {key: ",".join(value) for key, value in clients_in(text).items()}
            if unexpected_clients := system.exported_elsewhere.get(workspace):
                system.exported.setdefault(workspace, {}).update(dict.fromkeys(unexpected_clients, "rw"))
                raise CommandError(f"Another exports file gives {', '.join(unexpected_clients)} access.")


class SimulatedGuest:
    def __init__(self, cluster, node, name, address, host_key):
        self.through = node
        self.cluster, self.name, self.address, self.pinned = cluster, name, address, host_key

    def greet(self):
        inside = self._inside()
        if self.pinned and self.pinned != inside.host_key:
            raise HostKeyError(f"The SSH host key of {self.name} is not the pinned one.")
        return inside.host_key

    def await_cloud_init(self):
        self.greet()

    def os_release(self):
        return self.cluster.os_release

    def mirror_obstacle(self, wait):
        return self.cluster.mirror_obstacle

    def reaches(self, address, port):
        return lets_out(self.cluster.api_server.firewall_in_force, self._vmid(), address, port)

    def forged_frames(self, node, unused, wait):
        if self.cluster.api_server.filtered_addresses(self._vmid()) is None:
            return ["forged ARP"]
        return [] if self.cluster.nodes[self.cluster.node_of(self._vmid())].filtered_subnets else [BYPASS]

    def set_host_name(self, name):
        with self.cluster.writing("host name", self.name):
            self._inside().host_name = name

    def mount(self, source):
        with self.cluster.writing("guest mount", self.name):
            self._check_exported(source)
            self._inside().source = source

    def write_settings(self, settings):
        with self.cluster.writing("guest settings", self.name):
            self._inside().settings, self._inside().takes_tasks = settings, False

    def set_up_program(self):
        with self.cluster.writing("program", self.name):
            self._inside().program_setups += 1

    def start_worker(self):
        with self.cluster.writing("worker", self.name):
            self._inside().takes_tasks = True

    def facts(self, source):
        self.greet()
        inside = self._inside()
        if inside.hangs:
            self.cluster.closing.wait()
        worker = inside.settings.program_checksum if inside.takes_tasks else ""
        return GuestFacts(inside.source == source, inside.package, inside.service, worker)

    def probe(self):
        inside = self._inside()
        self._check_exported(inside.source)
        if not inside.service:
            raise CommandError("The service is not running.")

    def seal(self):
        with self.cluster.writing("seal", self.name):
            self.greet()

    def close(self):
        """There is no connection to close."""

    def _vmid(self):
        holders = self.cluster.holders(self.address)
        holders = [vmid for vmid in holders if self.cluster.node_of(vmid) == self.through]
        if not holders or not self.cluster.nodes[self.through].reachable:
            raise SshError(f"No root SSH to {self.name}.")
        assert len(holders) == 1, f"two VMs hold {self.address}"
        return holders[0]

    def _inside(self):
        return self.cluster.inside(self._vmid())

    def _check_exported(self, source):
        workspace = source.rpartition("/")[2]
        system = self.cluster.nodes[self.cluster.node_of(self._vmid())]
        if self.address not in system.exported.get(workspace, ()) or workspace not in system.mounted:
            raise CommandError("access denied by server")


def address_of(boot):
    return re.search(r"address: '?([\d.]+)", boot.cloud_init["network-config"])[1]
