"""Plan and apply for large fleets, on the lab's API with no VM behind it.

The API server runs in this process, so its work counts against us.
"""

import argparse
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kblab.api import REALISTIC, NodeSpec
from tests.support.simulated_cluster import CONSENTS, Cluster

LATENCY = 0.02
BOOT_SECONDS = 15  # an estimate for a clone with KVM
AGENTS_PER_WORKSPACE = 5


def workspaces(agents: int) -> str:
    names = ", ".join(f"a{number}" for number in range(AGENTS_PER_WORKSPACE))
    teams = (f"  w{number}: {{agents: [{names}]}}\n" for number in range(agents // AGENTS_PER_WORKSPACE))
    return "workspaces:\n" + "".join(teams)


@contextmanager
def large_cluster(**options: object) -> Iterator[Cluster]:
    node = NodeSpec("pve", memory_mib=4 << 20)
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder), nodes=[node], **options) as cluster:
        yield cluster


def measure_plan(agents: int) -> None:
    with large_cluster(pace=0.02) as cluster:
        cluster.declare(workspaces(agents), limits="{overcommit: 100}")
        cluster.apply()
        server = cluster.api_server
        server.before.append(lambda _: time.sleep(LATENCY))
        server.clear_log()
        began = time.monotonic()
        assert cluster.plan() == {}
        seconds, requests = time.monotonic() - began, len(server.requests)
        tracemalloc.start()
        cluster.plan()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    print(f"plan, {agents} agents: {seconds:.1f} s, {requests} requests, peak {peak / 1e6:.1f} MB")


def measure_creation(agents: int, scale: float, *, one_at_a_time: bool) -> float:
    """Simulated seconds. Our own CPU time is not scaled, so it weighs 1/scale times too much."""
    with large_cluster(timing=REALISTIC.scaled(scale), pace=scale, boot_time=BOOT_SECONDS * scale) as cluster:
        cluster.declare(workspaces(agents), limits="{overcommit: 100}")
        fleet = cluster.fleet()
        fleet.apply("w0/a0", allow=CONSENTS)  # network, node and template are not what is measured
        fleet.remove_agent("w0/a0")
        cluster.declare(f"revision: 1\n{workspaces(agents)}", limits="{overcommit: 100}")
        waits: list[tuple[float, float]] = []
        waiting: dict[str, float] = {}

        def watch(event) -> None:
            if event.subject in waiting:
                waits.append((waiting.pop(event.subject), time.monotonic()))
            if event.message == "waiting for the firewall":
                waiting[event.subject] = time.monotonic()

        fleet.progress = watch
        began = time.monotonic()
        for only in fleet.config.agent_keys if one_at_a_time else [""]:
            fleet.apply(only)
        seconds = (time.monotonic() - began) / scale
    delay = f"{union(waits) / scale:.0f} s with some VM waiting for the firewall"
    how = "one at a time" if one_at_a_time else "in one apply"
    print(f"create {agents} agents {how}: {seconds:.0f} s; {delay}")
    return seconds


def union(intervals: list[tuple[float, float]]) -> float:
    total = reached = 0.0
    for start, end in sorted(intervals):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("scripts/bench provisioning", description=__doc__)
    parser.add_argument("--plan", type=int, nargs="*", default=[50, 500], help="fleet sizes to plan")
    parser.add_argument("--create", type=int, default=50, help="agents to create")
    parser.add_argument("--scale", type=float, default=0.1, help="real seconds in one simulated second")
    options = parser.parse_args(argv)
    for agents in options.plan:
        measure_plan(agents)
    if options.create:
        together = measure_creation(options.create, options.scale, one_at_a_time=False)
        apart = measure_creation(options.create, options.scale, one_at_a_time=True)
        print(f"one apply is {apart / together:.1f} times faster")
    return 0
