"""Reading, making, moving and destroying single VMs. Every write looks first, so it can be repeated."""

import threading
from collections.abc import Callable
from dataclasses import replace

from kbfleet.config.agent_key import AgentKey
from kbfleet.domain.marks import Mark, read_mark
from kbfleet.domain.observed import Vm
from kbfleet.domain.property_strings import is_on
from kbfleet.domain.vm_spec import nic_text
from kbfleet.errors import KbfleetError, Problem, ProxmoxError
from kbfleet.proxmox.client import Api, TransientError
from kbfleet.proxmox.firewall import read_firewall

SHUTDOWN_SECONDS = 60
ID_ATTEMPTS = 20
DESTROYED = "destroyed"


def read_vm(api: Api, node: str, vmid: int, fleet: str, running: bool | None = None) -> Vm | None:
    """Read a VM. Returns None if it is gone, out of the token's sight, or without the fleet's mark."""
    path = f"/nodes/{node}/qemu/{vmid}"
    try:
        entries = api.get(f"{path}/pending")
        config = {
            entry["key"]: str(entry.get("pending", entry.get("value", "")))
            for entry in entries
            if not entry.get("delete")
        }
        mark = read_mark(config.get("description", ""))
        if mark is None or mark.fleet != fleet:
            return None
        if running is None:
            running = api.get(f"{path}/status/current")["status"] == "running"
        pending = frozenset(entry["key"] for entry in entries if "pending" in entry or entry.get("delete"))
        return Vm(vmid, node, mark, running, config, pending, read_firewall(api, path))
    except ProxmoxError as error:
        if _is_gone(error):
            return None
        raise


def is_half_destroyed(api: Api, node: str, vmid: int) -> bool:
    """Check for what a destroy task leaves if it fails at its end, as it does when user.cfg is busy.

    The disks and the mark are gone by then. The id stays taken, under a lock that only root can pass.
    """

    def is_locked() -> bool:
        try:
            return bool(api.get(f"/nodes/{node}/qemu/{vmid}/config").get("lock") == DESTROYED)
        except ProxmoxError as error:
            if _is_gone(error):
                return False
            raise

    if not is_locked():
        return False
    api.wait_idle(node, [vmid])  # a task that succeeds passes through the same lock
    return is_locked()


def half_destroyed_problem(node: str, vmid: int) -> Problem:
    return Problem(
        f"Proxmox deleted the disks of VM {vmid}, but left the VM itself, with `lock: {DESTROYED}`.",
        f"No token can remove it. As root on {node}, run `qm destroy {vmid} --skiplock --purge`.",
    )


def _is_gone(error: ProxmoxError) -> bool:
    return error.status == 403 or "does not exist" in error.message


class Vms:
    def __init__(
        self,
        api: Api,
        fleet: str,
        patience: float,
        warn: Callable[[str], None],
        reserve: Callable[[str], bool] = lambda _: True,
    ) -> None:
        self._reserve = reserve
        self._api = api
        self._fleet = fleet
        self._shutdown_seconds = int(SHUTDOWN_SECONDS * patience)
        self._warn = warn
        self._choosing = threading.Lock()
        self._highest_chosen = 0

    def read(self, node: str, vmid: int) -> Vm | None:
        """Read a VM of ours.

        Ids are reused, so the mark is checked afresh before anything is done to a VM.
        """
        vm = read_vm(self._api, node, vmid, self._fleet)
        return None if vm is None or vm.is_copy else vm

    def reread(self, vm: Vm) -> Vm:
        if fresh := self.read(vm.node, vm.vmid):
            return fresh
        raise ProxmoxError(f"VM {vm.vmid} has gone, or is no longer ours.", "Run `kbfleet apply` again.")

    def wait_task(self, upid: str, seconds: float = 600) -> None:
        for warning in self._api.wait_task(upid, seconds):
            self._warn(warning)

    def make(
        self, node: str, template: str, agent: AgentKey, begin: Callable[[Mark], str], source: Vm | None
    ) -> Vm:
        """Run `begin`, a create or a clone, with free ids until one is really ours."""
        for _ in range(ID_ATTEMPTS):
            mark = Mark(self._fleet, self._choose_id(), template, agent)
            if vm := self._make_with(node, mark, begin, source):
                return vm
        raise ProxmoxError("Another tool keeps taking the free VM ids.", "Run `kbfleet apply` again.")

    def start(self, vm: Vm) -> None:
        self._unless(vm, lambda now: now.running, lambda: self._api.post(f"{vm.path}/status/start"))

    def shut_down(self, vm: Vm) -> None:
        options = {"forceStop": True, "timeout": self._shutdown_seconds}
        self._unless(
            vm, lambda now: not now.running, lambda: self._api.post(f"{vm.path}/status/shutdown", **options)
        )

    def hold_back(self, vm: Vm) -> None:
        """Unplug a VM that is off, and keep it from starting with its node, until it is configured anew."""

        def attempt() -> None:
            now = self.reread(vm)
            if is_on(now.config.get("onboot")) or not is_on(now.nic.get("link_down")):
                changes = {"onboot": "0", "net0": nic_text(now, "net0", link_down="1")}
                self._api.put(f"{now.path}/config", digest=now.config.get("digest"), **changes)

        self._api.retry(attempt)

    def migrate(self, vm: Vm, node: str) -> None:
        """Move a VM that is off."""

        def attempt() -> None:
            self._api.wait_idle(vm.node, [vm.vmid])
            if self.read(vm.node, vm.vmid):
                self.wait_task(self._api.post(f"{vm.path}/migrate", target=node))

        try:
            self._api.retry(attempt)
        except ProxmoxError as error:
            error.hint = error.hint or f"The log of the migration of VM {vm.vmid} on {vm.node} says why."
            raise
        self.reread(replace(vm, node=node))

    def make_template(self, vm: Vm) -> None:
        self._unless(vm, lambda now: now.is_template, lambda: self._api.post(f"{vm.path}/template"))

    def destroy(self, vm: Vm) -> None:
        def attempt() -> None:
            self._api.wait_idle(vm.node, [vm.vmid])
            now = self.read(vm.node, vm.vmid)
            if now is None and is_half_destroyed(self._api, vm.node, vm.vmid):
                problem = half_destroyed_problem(vm.node, vm.vmid)
                raise ProxmoxError(problem.message, problem.hint)
            if now is None or now.mark != vm.mark:
                return
            if now.quarantined and not vm.quarantined:
                raise KbfleetError(
                    f"VM {vm.vmid} was put in quarantine after the plan was made, so its disk is kept."
                )
            # No shutdown: a guest can ignore one, and hangs in it once its export is gone.
            if now.running:
                self._stop(vm)
            # Never with destroy-unreferenced-disks, which deletes anyone's volumes that bear this id.
            self.wait_task(self._api.delete(vm.path, purge=True))

        self._api.retry(attempt)

    def _stop(self, vm: Vm) -> None:
        try:
            self.wait_task(self._api.post(f"{vm.path}/status/stop", **{"overrule-shutdown": True}))
        except ProxmoxError as error:
            if error.status == 400 and "overrule-shutdown" in error.message:
                error.hint = (
                    f"VM {vm.vmid} is managed by HA, which kbfleet does not support. "
                    f"Run `ha-manager remove vm:{vm.vmid}` on a node."
                )
            raise

    def _unless(self, vm: Vm, done: Callable[[Vm], bool], begin: Callable[[], str]) -> None:
        def attempt() -> None:
            if done(self.reread(vm)):
                return
            try:
                self.wait_task(begin())
            except TransientError:
                self._api.wait_idle(vm.node, [vm.vmid])
                raise

        self._api.retry(attempt)

    def _choose_id(self) -> int:
        """Proxmox reserves nothing, so our own threads and operations must not be offered the same id."""
        with self._choosing:
            vmid = max(int(self._api.get("/cluster/nextid")), self._highest_chosen + 1)
            while not (self._reserve(f":vm {vmid}") and self._api.is_free(vmid)):
                vmid += 1
            self._highest_chosen = vmid
            return vmid

    def _make_with(self, node: str, mark: Mark, begin: Callable[[Mark], str], source: Vm | None) -> Vm | None:
        def attempt() -> Vm | None:
            if not self._api.is_free(mark.vmid):
                return self.read(node, mark.vmid)
            try:
                self.wait_task(begin(mark), seconds=1800)
            except TransientError as error:
                if error.status != 500:  # the reply was lost, and the task may be running
                    self._api.wait_idle(
                        source.node if source else node, [source.vmid if source else mark.vmid]
                    )
                raise
            except ProxmoxError as error:
                if "already exists" in error.message:
                    return None  # not ours, so nothing to clean up
                raise
            if vm := self.read(node, mark.vmid):
                return vm
            raise ProxmoxError(f"The token cannot see VM {mark.vmid}, just made.", "Run `kbfleet doctor`.")

        vm = self._api.retry(attempt)
        return vm if vm and vm.mark == mark else None
