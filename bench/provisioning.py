"""Plan and apply for large fleets, on the lab's API with no VM behind it.

The API server runs in this process, so its work counts against us.
"""

import argparse
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

from kbfleet.domain.firewall import FIREWALL_DELAY
from kbfleet.engine.apply import firewall_timer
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
        fleet = cluster.fleet()
        for workspace in fleet.config.workspaces:  # all at once, their threads would starve the API's
            fleet.apply(workspace, allow=CONSENTS)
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
        server.clear_log()
        cluster.fleet().add_agent("w0", "new")
        for_one = len(server.requests)
    print(f"plan, {agents} agents: {seconds:.1f} s, {requests} requests, peak {peak / 1e6:.1f} MB")
    print(f"one more agent among {agents}: {for_one} requests")


def creation_seconds(agents: int, scale: float, *, one_at_a_time: bool = False, delay: bool = True) -> float:
    """Simulated seconds. Our own CPU time is not scaled, so it weighs 1/scale times too much."""
    timing = (REALISTIC if delay else replace(REALISTIC, firewall_cycle=0)).scaled(scale)
    with (
        large_cluster(timing=timing, pace=scale, boot_time=BOOT_SECONDS * scale) as cluster,
        mock.patch.object(firewall_timer, "FIREWALL_DELAY", FIREWALL_DELAY if delay else 0),
    ):
        cluster.declare(workspaces(agents), limits="{overcommit: 100}")
        fleet = cluster.fleet()
        fleet.apply("w0/a0", allow=CONSENTS)  # network, node and template are not what is measured
        fleet.remove_agent("w0/a0")
        cluster.declare(f"revision: 1\n{workspaces(agents)}", limits="{overcommit: 100}")
        began = time.monotonic()
        for only in fleet.config.agent_keys if one_at_a_time else [""]:
            fleet.apply(only)
        return (time.monotonic() - began) / scale


def measure_sign_ups(count: int) -> None:
    """In real time: on a faster clock, our own CPU time would hide the waits."""
    with large_cluster(timing=REALISTIC, pace=1, boot_time=BOOT_SECONDS) as cluster:
        cluster.declare("workspaces: {first: {agents: [a0]}}", limits="{overcommit: 100}")
        cluster.apply()
        cluster.api_server.before.append(lambda _: time.sleep(LATENCY))

        def seconds(names: list[str]) -> float:
            began = time.monotonic()
            with ThreadPoolExecutor(len(names)) as pool:
                list(pool.map(lambda name: cluster.fleet().create_workspace(name, agents=["a0"]), names))
            return time.monotonic() - began

        one, many = seconds(["alone"]), seconds([f"w{number}" for number in range(count)])
    print(f"one sign-up: {one:.0f} s; {count} at once: {many:.0f} s ({many / one:.2f} times)")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("scripts/bench provisioning", description=__doc__)
    parser.add_argument("--plan", type=int, nargs="*", default=[50, 500], help="fleet sizes to plan")
    parser.add_argument("--create", type=int, default=50, help="agents to create")
    parser.add_argument("--scale", type=float, default=0.1, help="real seconds in one simulated second")
    parser.add_argument("--sign-ups", type=int, default=10, help="workspaces to create at once")
    options = parser.parse_args(argv)
    for agents in options.plan:
        measure_plan(agents)
    if options.sign_ups:
        measure_sign_ups(options.sign_ups)
    if options.create:
        together = creation_seconds(options.create, options.scale)
        undelayed = creation_seconds(options.create, options.scale, delay=False)
        print(
            f"create {options.create} agents: {together:.0f} s, or {undelayed:.0f} s with no firewall delay"
        )
        apart = creation_seconds(options.create, options.scale, one_at_a_time=True)
        print(f"one at a time: {apart:.0f} s, {apart / together:.1f} times as long")
    return 0
