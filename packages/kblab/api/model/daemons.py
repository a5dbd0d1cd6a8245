"""What runs on a timer: the firewall daemon and the statistics daemon."""

import logging
import threading
import time
from collections.abc import Callable

from kblab.api.model import firewall_files
from kblab.api.model.cluster import Cluster, Node
from kblab.backend import Firewall

log = logging.getLogger(__name__)

_SHORTEST_CYCLE = 0.2


class FirewallDaemon:
    """Each node's, which compiles the rules of that node's VMs only. Callers hold the scheduler's turn."""

    def __init__(self, cluster: Cluster) -> None:
        self.stalled: set[str] = set()  # on these nodes
        self._cluster = cluster
        self._seen = (0, 0)

    def catch_up(self) -> None:
        """With no cycle, writes count as in force at once, but are compiled only when someone looks."""
        cluster = self._cluster
        progress = (cluster.writes, cluster.tasks.finished)
        if cluster.timing.firewall_cycle == 0 and (progress != self._seen or cluster.firewall_trial_ends):
            self.cycle()
            self._seen = progress

    def cycle(self, only_on: Node | None = None) -> None:
        cluster = self._cluster
        with cluster.scheduler.lock("the firewall daemon is busy", 3600):
            if cluster.firewall_trial_ends and time.monotonic() > cluster.firewall_trial_ends:
                cluster.firewall.options["enable"], cluster.firewall_trial_ends = 0, None
            for node in [only_on] if only_on else cluster.nodes.values():
                # A node that is cut off hears of no change.
                if node.online and node.name not in self.stalled:
                    self._apply(node)

    def _apply(self, node: Node) -> None:
        cluster, groups = self._cluster, self._cluster.security_groups
        vms = [vm for vm in cluster.vms.values() if vm.node == node.name]
        for vm in vms:
            firewall_files.load(cluster, vm)
        wanted = Firewall(
            cluster=cluster.firewall.compile(groups),
            node=node.firewall.compile(groups),
            guests={vm.vmid: vm.firewall.compile(groups) for vm in vms},
            nics={vm.vmid: vm.nics for vm in vms},
        )
        if wanted != node.firewall_in_force:
            with cluster.machines() as backend:
                backend.apply_firewall(node.name, wanted)
            node.firewall_in_force = wanted


def start_daemons(cluster: Cluster, firewall: FirewallDaemon) -> list[threading.Thread]:
    timing = cluster.timing
    jobs = [
        (timing.firewall_cycle, firewall.cycle if timing.firewall_cycle else firewall.catch_up),
        (timing.statistics_cycle, cluster.refresh_statistics),
    ]
    threads = [threading.Thread(target=_repeat, args=(cluster, *job), daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    return threads


def _repeat(cluster: Cluster, seconds: float, job: Callable[[], None]) -> None:
    period = seconds or _SHORTEST_CYCLE
    due = time.monotonic() + period
    while not cluster.scheduler.closing.wait(max(0, due - time.monotonic())):
        due = time.monotonic() + period  # the time that the job takes is part of its cycle
        try:
            with cluster.scheduler.turn:
                job()
        except Exception:  # as on Proxmox, nobody is told, and the next cycle tries again
            log.exception("%s failed", job.__qualname__)
