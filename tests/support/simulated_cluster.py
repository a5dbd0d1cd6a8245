"""A whole simulated Proxmox with a fleet file for it: the real API server, and machines in memory."""

import copy
import hashlib
import json
import shutil
import threading
from contextlib import contextmanager

from kbfleet.ansible import variables
from kbfleet.config.edit import set_value
from kbfleet.domain.privileges import pveum_commands
from kbfleet.engine.connections import Connector
from kbfleet.fleet import Fleet
from kbfleet.util.clock import Clock
from kblab.api import INSTANT, STOCK_STORAGES, ApiServer, Hangup, NodeSpec, StorageSpec
from kblab.novm import NoVmBackend
from tests.support.cluster_files import StoredTexts
from tests.support.fleet_text import fleet_text, public_key
from tests.support.simulated_machines import (
    CephSystem,
    GuestSystem,
    NodeSystem,
    SimulatedMachines,
    address_of,
)
from tests.support.simulated_state import store_files, stored_files

IMAGE = "https://images.example.org/debian.qcow2"
CONSENTS = ("firewall", "sdn")
TWO_WORKSPACES = """\
workspaces:
  atelier:  # the first team
    agents:
      alice: {}
      bob: {}
  labo:
    agents:
      carol: {}
"""
CEPH_NODES = tuple(
    NodeSpec(name, address=f"192.0.2.{number}", storages=(*STOCK_STORAGES, StorageSpec("ceph", "rbd")))
    for number, name in enumerate(("a", "b", "c"), 10)
)


class Cluster(Connector):
    def __init__(
        self, folder, version="9", nodes=("pve",), *, timing=INSTANT, pace=0.002, boot_time=0, **options
    ):
        specs = [node if isinstance(node, NodeSpec) else NodeSpec(node) for node in nodes]
        self.backend = NoVmBackend(boot_time)
        self.api_server = ApiServer(self.backend, version, nodes=specs, timing=timing, **options)
        self.node_files = StoredTexts(self.api_server)
        self.version, self.pace = version, pace
        self._vm_storage = "ceph" if tuple(nodes) == CEPH_NODES else "local-lvm"
        ceph = CephSystem()
        self.nodes = {spec.name: NodeSystem(spec.name, ceph=ceph) for spec in specs}
        for spec in specs if self._vm_storage == "ceph" else ():
            self.nodes[spec.name].addresses = {f"{spec.address}/24": "vmbr0"}
        self.path = folder / "fleet.yml"
        self.own_key = public_key(1)
        self.baked_package = ""
        self.os_release = {"ID": "debian", "VERSION_ID": "13"}
        self.mirror_obstacle = ""
        self.failing_plays = set()
        self.writes = []  # to Proxmox and to machines, in order
        self.after_write = []
        self.events = []
        self.refills = []
        self.closing = threading.Event()
        self._guests = {}
        self._clocks = []
        self._kill_at = None
        self._dead = False
        self._writing = threading.RLock()

    def __enter__(self):
        server = self.api_server.__enter__()
        for command in pveum_commands(
            self.version, "studio", self._vm_storage, "local", nodes=len(self.nodes)
        ):
            server.pveum(command)
        token_id = "kbfleet-studio@pve!apply"
        self.secret = server.tokens[token_id]
        (self.path.parent / "token").write_text(f"{token_id}={self.secret}\n")
        server.before.append(self._before_request)
        server.after.append(self._after_request)
        self.backend.on_start.append(self._powered)
        self.declare(TWO_WORKSPACES)
        return self

    def __exit__(self, *error):
        self.closing.set()
        return self.api_server.__exit__(*error)

    def copy_from(self, other):
        """Become what another cluster of the same nodes is, with an empty record of writes and requests."""
        ours, theirs = self.api_server._cluster, other.api_server._cluster
        # All but the threads, locks and hooks that tie each of the two to its own server.
        own = {"backend", "scheduler", "tasks", "timing", "triggers", "on_start", "_handles"}
        with ours.scheduler.turn, theirs.scheduler.turn:
            for new, old in ((ours, theirs), (self.backend, other.backend)):
                values = {key: value for key, value in vars(old).items() if key not in own}
                vars(new).update(copy.deepcopy(values))
        self.nodes, self._guests = copy.deepcopy((other.nodes, other._guests))
        self.baked_package, self.secret = other.baked_package, other.secret
        self.api_server.admin_token = other.api_server.admin_token
        shutil.copy(other.path.with_name("token"), self.path.with_name("token"))

        def readdressed(text):
            text = text.replace(other.api_server.url, self.api_server.url)
            return text.replace(other.api_server.fingerprint, self.api_server.fingerprint)

        self.path.write_text(readdressed(other.path.read_text()))
        store_files(self, {path: readdressed(text) for path, text in stored_files(self).items()})

    # The fleet's side

    def declare(self, rest, **sections):
        proxmox = {
            "url": self.api_server.url,
            "fingerprint": self.api_server.fingerprint,
            "token_file": "token",
        }
        image = {"url": IMAGE, "checksum": hashlib.sha256(IMAGE.encode()).hexdigest()}
        base = {
            "proxmox": json.dumps(proxmox),
            "image": json.dumps(image),
            "nodes": json.dumps(list(self.nodes)),
        }
        if self._vm_storage != "local-lvm":
            base["storage"] = json.dumps({"vms": self._vm_storage})
        self.path.write_text(fleet_text(rest, **(base | sections)))

    def set(self, dotted, value):
        self.path.write_text(set_value(self.path.read_text(), dotted.split("."), value))

    def fleet(self, path=None):
        return Fleet(path or self.path, progress=self.events.append, connector=self)

    def apply(self, *arguments, **options):
        return self.fleet().apply(*arguments, **{"allow": CONSENTS, **options})

    def plan(self, **options):
        """The steps' details by subject."""
        return {step.subject: "; ".join(step.details) for step in self.fleet().plan(**options).steps}

    def clock(self, config):
        self._clocks.append(Clock(config.limits.patience, self.pace))
        return self._clocks[-1]

    def machines(self, config, clock):
        return SimulatedMachines(self, config.name)

    def replace_spares(self, fleet_file):
        self.refills.append(fleet_file)

    @contextmanager
    def locked(self, *names):
        """Another operator holds these locks."""
        with self.machines(self.fleet().config, None).node("pve").locks() as hold:
            assert hold(names) == ""
            yield

    def package(self, kind="guest"):
        return variables.package_digest(kind)

    # Nodes

    def etc_pve(self, node=None):
        return self.api_server.etc_pve(node)

    def has_quorum(self, node):
        model = self.api_server._cluster
        return model.is_quorate(model.nodes.get(node, model.local_node))

    def power_off(self, node):
        """Its VMs and its SSH connections die. The API is silent if this is the node that answers."""
        self.nodes[node].reachable = False
        self.nodes[node].locks.clear()
        self.api_server.power_loss(node)

    def power_on(self, node):
        self.api_server.start_voting(node)
        self.nodes[node].reachable = True
        for workspace in list(self.nodes[node].rbd_vaults):  # it brings up only what is still its own
            record = json.loads(stored_files(self).get(f"workspaces/{workspace}.json", "{}"))
            if record.get("node") != node:
                SimulatedMachines(self, "studio").node(node).take_down(workspace)
        self.api_server.power_on(node)

    def cut_off(self, node, *, ssh=False):
        """The other nodes lose it, and its VMs run on. With `ssh`, the operator still reaches it."""
        self.api_server.set_online(node, False)
        self.nodes[node].reachable = ssh

    def reconnect(self, node):
        self.api_server.set_online(node, True)
        self.nodes[node].reachable = True

    # Writes, and dying after one

    def kill_after(self, count):
        self._kill_at = len(self.writes) + count

    def revive(self):
        """Whether it had been killed."""
        was_dead, self._dead, self._kill_at = self._dead, False, None
        return was_dead

    @contextmanager
    def writing(self, *what):
        with self._writing:
            if self._dead:
                raise RuntimeError("killed")
            yield
            self._wrote(what)

    def _wrote(self, what):
        self.writes.append(what)
        for check in self.after_write:
            check()
        if len(self.writes) == self._kill_at:
            self._dead = True
            for clock in self._clocks:
                clock.cancelled.set()

    def _before_request(self, request):
        if self._dead:
            raise Hangup

    def _after_request(self, request):
        if request.is_write:
            with self._writing:
                self._wrote((request.method, request.path))

    # What exists

    def vms(self):
        return self.api_server.vms()

    def vm(self, name):
        (found,) = (vm for vm in self.vms().values() if vm.config.get("name") == name)
        return found

    def names(self):
        return sorted(vm.config["name"] for vm in self.vms().values())

    def as_admin(self, method, name, tail="", /, **params):
        vm = self.vm(name)
        return self.api_server.call(method, f"/nodes/{vm.node}/qemu/{vm.vmid}{tail}", **params)

    def node_of(self, vmid):
        return self._guests[vmid][2]

    def inside(self, vmid):
        system = self._guests[vmid][1]
        system.host_key = system.host_key or self.backend.host_key(vmid)
        return system

    def holders(self, address):
        """The running VMs that have this address, with their link up."""
        return [
            vmid
            for vmid, (held, *_) in list(self._guests.items())
            if held == address
            and self.backend.is_running(vmid)
            and not self.backend.links[vmid]["net0"].link_down
        ]

    def mounting_addresses(self):
        guests = list(self._guests.items())
        return {
            address
            for vmid, (address, inside, *_) in guests
            if inside.source and self.backend.is_running(vmid)
        }

    def exported(self, workspace, node="pve"):
        return set(self.nodes[node].exported.get(workspace, ()))

    def address(self, name):
        return self.vm(name).config["ipconfig0"].partition("=")[2].partition("/")[0]

    def _powered(self, boot):
        mac, known = boot.nics[0].mac, self._guests.get(boot.vmid)
        inside = known[1] if known and known[3] == mac else GuestSystem(self.baked_package)
        self._guests[boot.vmid] = (address_of(boot), inside, boot.node, mac)

    def check_exports_are_guarded(self):
        """Every exported address belongs to one VM, which can use no other."""
        vms = self.vms()
        for system in (system for system in self.nodes.values() if system.reachable):
            for address in [address for clients in list(system.exported.values()) for address in clients]:
                holders = [
                    vmid for vmid, vm in vms.items() if f"ip={address}/" in vm.config.get("ipconfig0", "")
                ]
                assert len(holders) == 1, f"{address} is exported, and held by {holders}"
                assert self.api_server.filtered_addresses(holders[0]) == {address}
