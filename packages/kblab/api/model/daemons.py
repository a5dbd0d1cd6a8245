"""What runs on a timer: the firewall daemon and the statistics daemon."""

import logging
import threading
import time
from collections.abc import Callable

from kblab.api.model import firewall_files
from kblab.api.model.cluster import Cluster
from kblab.backend import Firewall, FirewallFile

log = logging.getLogger(__name__)

_SHORTEST_CYCLE = 0.2


class FirewallDaemon:
    """Callers hold the scheduler's turn."""

    def __init__(self, cluster: Cluster) -> None:
        self.in_force = Firewall(FirewallFile(), FirewallFile(), {}, {})
        self.stalled = False
        self._cluster = cluster
        self._seen = (0, 0)

    def catch_up(self) -> None:
        """With no cycle, writes count as in force at once, but are compiled only when someone looks."""
        cluster = self._cluster
        progress = (cluster.writes, cluster.tasks.finished)
        if cluster.timing.firewall_cycle == 0 and (progress != self._seen or cluster.firewall_trial_ends):
            self.cycle()
            self._seen = progress

    def cycle(self, *, force: bool = False) -> None:
        cluster = self._cluster
        with cluster.scheduler.lock("the firewall daemon is busy", 3600):
            if cluster.firewall_trial_ends and time.monotonic() > cluster.firewall_trial_ends:
                cluster.firewall.options["enable"], cluster.firewall_trial_ends = 0, None
            if self.stalled:
                return
            for vm in list(cluster.vms.values()):
                firewall_files.load(cluster, vm)
            groups = cluster.security_groups
            wanted = Firewall(
                cluster=cluster.firewall.compile(groups),
                node=cluster.local_node.firewall.compile(groups),
                guests={vmid: vm.firewall.compile(groups) for vmid, vm in cluster.vms.items()},
                nics={vmid: vm.nics for vmid, vm in cluster.vms.items()},
            )
            if force or wanted != self.in_force:
                with cluster.machines() as backend:
                    backend.apply_firewall(wanted)
                self.in_force = wanted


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
