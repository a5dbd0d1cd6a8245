"""Things that go wrong on a real cluster, on demand."""

import re
from collections.abc import Callable
from typing import Any

from kblab.api.model import lifecycle
from kblab.api.model.cluster import Cluster
from kblab.api.model.daemons import FirewallDaemon


class Faults:
    """`path` is a regular expression searched in the request's path. `times=None` means every time."""

    def __init__(
        self, cluster: Cluster, firewall_daemon: FirewallDaemon, recount: Callable[[], None]
    ) -> None:
        self._cluster = cluster
        self._firewall_daemon = firewall_daemon
        self._recount = recount
        self._turn = cluster.scheduler.turn

    def _arm(self, kind: str, pattern: str, value: Any, times: int | None) -> None:
        with self._turn:
            self._cluster.triggers.arm(kind, pattern, value, times)

    @property
    def unfired(self) -> list[str]:
        """Counted faults that never met their occasion. A test asserts that there are none."""
        with self._turn:
            return self._cluster.triggers.unfired()

    def refuse(self, method: str, path: str, status: int, reason: str, *, times: int | None = 1) -> None:
        """Answer with an error and do nothing."""
        self._arm(f"refusal {method.upper()}", path, (status, reason), times)

    def lose_reply(self, method: str, path: str, *, times: int | None = 1) -> None:
        """Act, then answer 596."""
        self._arm(f"lost reply {method.upper()}", path, True, times)

    def delay(self, method: str, path: str, seconds: float, *, times: int | None = 1) -> None:
        """Act, then hold the reply back."""
        self._arm(f"delay {method.upper()}", path, seconds, times)

    def take_vmid(self, *, in_task: bool = False, times: int | None = 1) -> None:
        """Another tool takes the id just before a create or clone call, or just before a clone's task."""
        self._arm("vmid taken in task" if in_task else "vmid taken", "", True, times)

    def storage_lock_timeout(self, *, times: int | None = 1) -> None:
        """A clone does not get its storage's lock."""
        self._arm("storage lock", "", True, times)

    def user_config_lock_timeout(self, *, times: int | None = 1) -> None:
        """A destroy does not get the lock of user.cfg. The VM is left with no disk, and `lock: destroyed`."""
        self._arm("user.cfg lock", "", True, times)

    def task_warning(self, kind: str, text: str = "something was amiss", *, times: int | None = 1) -> None:
        self._arm("task warning", f"^{re.escape(kind)}$", text, times)

    def task_failure(self, kind: str, text: str, *, times: int | None = 1) -> None:
        self._arm("task failure", f"^{re.escape(kind)}$", text, times)

    def kill_task(self, kind: str, *, times: int | None = 1) -> None:
        """The worker dies halfway. A clone is left locked, outside its pool."""
        self._arm("task death", f"^{re.escape(kind)}$", True, times)

    def reuse_vmid(self, vmid: int, name: str = "other", pool: str | None = None) -> None:
        """Someone replaces the VM with their own. The cluster list shows the old one until a refresh."""
        cluster = self._cluster
        with self._turn, cluster.lock_vm(vmid):
            vm = cluster.vms[vmid]
            cluster.refresh_statistics()
            cluster.frozen_statistics[vmid] = cluster.statistics[vmid]
            lifecycle.power_off(cluster, vm)
            lifecycle.remove(cluster, vm, lifecycle.volumes_of(cluster, vm))
            cluster.add_foreign_vm(vmid, vm.node, name)
            if pool:
                cluster.access.pool_of[vmid] = pool
            cluster.writes += 1

    def keep_disk(self, storage: str, vmid: int) -> str:
        """Someone has kept a disk of a deleted VM that had this id. Returns its volume id."""
        with self._turn:
            holder = self._cluster.storage(self._cluster.local_node.name, storage)
            return holder.volid(holder.add_disk(vmid, 1 << 30))

    def take_storage_offline(self, name: str) -> None:
        for storage in self._cluster.storages_named(name):
            storage.online = False

    def put_under_ha(self, vmid: int) -> None:
        self._cluster.vms[vmid].under_ha = True

    def drop_privilege(self, privilege: str) -> None:
        """No token holds it any more, on any path."""
        if privilege not in self._cluster.access.privileges:
            raise ValueError(f"Proxmox VE {self._cluster.version} has no privilege {privilege!r}")
        self._cluster.access.withheld.add(privilege)

    def restore_privilege(self, privilege: str) -> None:
        self._cluster.access.withheld.discard(privilege)

    def lose_quorum(self) -> None:
        """On every node, though each of them answers."""
        with self._turn:
            self._cluster.quorum_withheld = True
            self._recount()

    def regain_quorum(self) -> None:
        with self._turn:
            self._cluster.quorum_withheld = False
            self._recount()

    def stall_firewall(self, *nodes: str) -> None:
        """From now on firewall writes succeed and read back, but take no effect on these nodes, or on any."""
        with self._turn:
            self._firewall_daemon.catch_up()
            self._firewall_daemon.stalled.update(nodes or self._cluster.nodes)

    def resume_firewall(self) -> None:
        with self._turn:
            self._firewall_daemon.stalled.clear()
            self._cluster.writes += 1

    def pending_sdn_edit(self, zone: str = "other") -> None:
        """Someone has added a zone and not applied it."""
        with self._turn:
            self._cluster.sdn.edited["zone"][zone] = {"type": "simple"}
