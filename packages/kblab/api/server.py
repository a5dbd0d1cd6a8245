"""The server, and the controls that the lab and tests have over it."""

import socket
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from kblab.api.certificates import make_identity
from kblab.api.commands import run_command
from kblab.api.dispatch import Dispatcher, Request
from kblab.api.errors import failure
from kblab.api.faults import Faults
from kblab.api.model import lifecycle
from kblab.api.model.access import ROOT, Token
from kblab.api.model.cluster import Cluster, Node
from kblab.api.model.daemons import FirewallDaemon, start_daemons
from kblab.api.model.filesystem import ClusterFilesystem, keep_copies
from kblab.api.model.firewall import filtered_addresses
from kblab.api.model.storage import Volume
from kblab.api.params import RawParams
from kblab.api.timing import INSTANT, Timing
from kblab.api.topology import NodeSpec
from kblab.api.transport import HttpsServer, as_text
from kblab.backend import Backend, Firewall, FirewallFile

VERSIONS = ("8", "9")


@dataclass(frozen=True)
class VmView:
    vmid: int
    node: str
    config: Mapping[str, Any]  # in force
    pending: Mapping[str, Any]
    running: bool
    pool: str | None
    firewall: FirewallFile  # as written, in force or not


class ApiServer:
    """A Proxmox VE cluster's API on loopback, or on a listening socket that it takes over.

    Clients talk to the first node. Parameters that the lab does not model are refused like unknown ones.
    A `witness` is one more vote, from a machine that is no node and never fails.
    """

    def __init__(
        self,
        backend: Backend,
        version: str = "9",
        *,
        nodes: Sequence[NodeSpec] = (NodeSpec("pve"),),
        witness: bool = False,
        timing: Timing = INSTANT,
        port: int = 0,
        listener: socket.socket | None = None,
        ca_key_usage: bool = True,
        log_limit: int | None = None,
    ) -> None:
        if version not in VERSIONS:
            raise ValueError(f"the lab speaks Proxmox VE {' and '.join(VERSIONS)}, not {version!r}")
        if not nodes or len({node.name for node in nodes}) < len(nodes):
            raise ValueError("a cluster needs at least one node, and a different name for each")
        self.backend = backend
        self.version = version
        self.timing = timing
        self._cluster = Cluster(backend, version, nodes, timing, witness)
        self._turn = self._cluster.scheduler.turn
        self._firewall = FirewallDaemon(self._cluster)
        self._dispatcher = Dispatcher(self._cluster, self._firewall, log_limit)
        self._daemons: list[threading.Thread] = []
        self.before = self._dispatcher.before
        self.after = self._dispatcher.after
        self.faults = Faults(self._cluster, self._firewall, self._recount)
        self.admin_token = Token(ROOT, "lab-admin", privsep=False)
        self._cluster.access.tokens[self.admin_token.id] = self.admin_token

        identity = make_identity(nodes[0], ca_key_usage=ca_key_usage)
        self.ca_pem = identity.ca_pem
        self.fingerprint = identity.fingerprint
        listener = listener or socket.create_server(("127.0.0.1", port), backlog=256)
        self.host: str = listener.getsockname()[0]
        self.port: int = listener.getsockname()[1]
        self.url = f"https://{self.host}:{self.port}"
        self._https = HttpsServer(listener, identity.context, self._dispatcher)

    def start(self) -> Self:
        self._daemons = start_daemons(self._cluster, self._firewall)
        self._https.start()
        return self

    def close(self) -> None:
        """Stop answering and abandon the tasks. The backend's machines are its owner's to stop."""
        self._https.close()
        with self._turn:
            self._cluster.scheduler.closing.set()
            self._cluster.scheduler.wake()
            self._turn.wait_for(lambda: not self._cluster.tasks.running, timeout=10)
        for daemon in self._daemons:
            daemon.join()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.close()
        if (
            self._https.first_crash
        ):  # such as a failed assertion in a hook, which the client saw only as a 500
            raise self._https.first_crash

    # Acting as root on the node

    def pveum(self, argv: Sequence[str], node: str | None = None) -> str:
        """Run a `pveum`, `pvesm` or `pvesh get` command line, and return what it prints."""
        return run_command(argv, partial(self._call_as_root, node))

    def call(self, method: str, path: str, /, **params: Any) -> Any:
        """Make an API call as root, unlogged, and wait for its task if it has one."""
        texts = {name: as_text(value) for name, value in params.items()}
        return self._call_as_root(None, method, path, texts)

    def etc_pve(self, node: str | None = None) -> ClusterFilesystem:
        return ClusterFilesystem(self._cluster, self._node(node))

    def _call_as_root(self, node: str | None, method: str, path: str, params: RawParams) -> Any:
        """On this node, or else on one that is online."""
        tasks, via = self._cluster.tasks, self._node(node)
        with self._turn:
            if node is None and not via.online:
                via = next((other for other in self._cluster.nodes.values() if other.online), via)
            data = self._dispatcher.execute(ROOT, via, method, path, params)
            if isinstance(data, str) and (task := tasks.by_upid.get(data)):
                tasks.wait([task], None)
                if not task.succeeded:
                    raise failure(task.exit_status or "the server was closed")
            return data

    def add_snippet(self, volid: str, text: str, node: str | None = None) -> None:
        """Put a cloud-init snippet in place, which no API call can do."""
        storage, _, name = volid.partition(":")
        with self._turn:
            volumes = self._cluster.storage(self._node(node).name, storage).volumes
            volumes[name] = Volume(name, "snippets", "snippet", len(text.encode()), text=text)

    # Looking at it

    @property
    def tokens(self) -> dict[str, str]:
        with self._turn:
            return {token.id: token.secret for token in self._cluster.access.tokens.values()}

    @property
    def requests(self) -> list[Request]:
        with self._turn:
            return list(self._dispatcher.log)

    @property
    def writes(self) -> list[Request]:
        return [request for request in self.requests if request.is_write]

    def clear_log(self) -> None:
        with self._turn:
            self._dispatcher.log.clear()

    def vms(self) -> dict[int, VmView]:
        cluster = self._cluster
        with self._turn:
            return {
                vmid: VmView(
                    vmid=vmid,
                    node=vm.node,
                    config=dict(vm.config),
                    pending=dict(vm.pending),
                    running=cluster.is_running(vm),
                    pool=cluster.access.pool_of.get(vmid),
                    firewall=vm.firewall.as_written(),
                )
                for vmid, vm in cluster.vms.items()
            }

    def volumes(self) -> set[str]:
        with self._turn:
            storages = [each for node in self._cluster.nodes.values() for each in node.storages.values()]
            return {storage.volid(volume) for storage in storages for volume in storage.volumes.values()}

    def strays(self, node: str) -> set[int]:
        """The VMs that a node still runs, though their configuration has gone to another."""
        with self._turn:
            return set(self._node(node).strays)

    def firewall_on(self, node: str) -> Firewall:
        with self._turn:
            self._firewall.catch_up()
            return self._node(node).firewall_in_force

    @property
    def firewall_in_force(self) -> Firewall:
        """That of the node that clients talk to, with each VM's as its own node has it."""
        with self._turn:
            self._firewall.catch_up()
            found = {vmid: self._node(vm.node).firewall_in_force for vmid, vm in self._cluster.vms.items()}
            return replace(
                self._cluster.local_node.firewall_in_force,
                guests={vmid: there.guests[vmid] for vmid, there in found.items() if vmid in there.guests},
                nics={vmid: there.nics[vmid] for vmid, there in found.items() if vmid in there.nics},
            )

    def filtered_addresses(self, vmid: int) -> set[str] | None:
        """The source addresses that its node's firewall holds net0 to, or None if it can claim any."""
        vm = self._cluster.vms.get(vmid)
        return filtered_addresses(self.firewall_on(vm.node), vmid) if vm else None

    # Moving time on

    def wait_for_tasks(self, timeout: float = 120) -> None:
        tasks = self._cluster.tasks
        with self._turn:
            if not tasks.wait(list(tasks.running.values()), timeout):
                raise TimeoutError(f"still running after {timeout} s: {', '.join(tasks.running)}")

    def cycle_firewall(self, node: str | None = None) -> None:
        """On one node, or on all."""
        with self._turn:
            self._firewall.cycle(self._node(node) if node else None)

    def refresh_statistics(self) -> None:
        with self._turn:
            self._cluster.frozen_statistics.clear()
            self._cluster.refresh_statistics()

    def expire_statistics(self) -> None:
        """As after five minutes: the cluster lists a lost node's VMs with no name and an unknown status."""
        with self._turn:
            self._cluster.statistics.clear()
            self._cluster.refresh_statistics()

    # Nodes

    def _node(self, name: str | None) -> Node:
        return self._cluster.local_node if name is None else self._cluster.nodes[name]

    def answer_from(self, node: str) -> None:
        """From now on clients talk to this node, at the same URL and with the same certificate."""
        with self._turn:
            self._cluster.local_node = self._node(node)

    def set_online(self, node: str, online: bool) -> None:
        """Cut a node off from the others; its VMs run on. Quorum takes more than half the votes."""
        with self._turn:
            self._last_report()
            self._node(node).reachable = online
            self._recount()

    def power_loss(self, node: str | None = None) -> None:
        """The node's tasks die and its VMs stop. If clients talk to it, the API falls silent."""
        cluster, lost = self._cluster, self._node(node)
        with self._turn:
            self._last_report()
            lost.powered = lost.votes = lost.awaits_quorum = False
            self._recount()
            doomed = [task for task in cluster.tasks.running.values() if task.node == lost.name]
            for task in doomed:
                task.killed = True
            cluster.tasks.wait(doomed, 60)
            for vm in list(cluster.vms.values()):
                if vm.node == lost.name:
                    lifecycle.power_off(cluster, vm)
            while lost.strays:
                vmid = lost.strays.pop()
                # The backend has one machine for each id, which a start on another node has taken over.
                if not (vmid in cluster.vms and cluster.vms[vmid].started):
                    with cluster.machines() as backend:
                        backend.stop(vmid)

    def start_voting(self, node: str) -> None:
        """The first half of a boot: the node joins the others, and its /etc/pve catches up with theirs."""
        with self._turn:
            self._node(node).votes = True
            self._recount()

    def power_on(self, node: str | None = None) -> None:
        """Bring back the network and the firewall. With quorum, now or later, `onboot` VMs then start."""
        booted = self._node(node)
        with self._turn:
            booted.powered, booted.votes, booted.booted = True, True, time.time()
            keep_copies(self._cluster)
            self._cluster.reload_network(booted)
            booted.awaits_quorum = True
            self._recount()

    def _last_report(self) -> None:
        self._firewall.catch_up()
        self._cluster.refresh_statistics()

    def _recount(self) -> None:
        """Follow a change in the votes. The caller holds the turn."""
        cluster = self._cluster
        keep_copies(cluster)
        cluster.writes += 1
        for node in cluster.nodes.values():
            if node.awaits_quorum and cluster.is_quorate(node):
                node.awaits_quorum = False
                self._firewall.cycle(node)
                self._start_guests(node)

    def _start_guests(self, node: Node) -> None:
        tasks = self._cluster.tasks
        for vmid, vm in sorted(self._cluster.vms.items()):
            if node.powered and vm.node == node.name and vm.config.get("onboot") and not vm.is_template:
                start = f"/nodes/{vm.node}/qemu/{vmid}/status/start"
                tasks.wait([tasks.by_upid[self._dispatcher.execute(ROOT, node, "POST", start, {})]], None)
