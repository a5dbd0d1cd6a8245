"""Plan and apply for large fleets, on the lab's API with no VM behind it.

The API server runs in this process, so its work counts against us.
"""

import argparse
import statistics
import tempfile
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any
from unittest import mock

from kbfleet.domain.firewall import FIREWALL_DELAY
from kbfleet.domain.state_layout import TEXT, files_of
from kbfleet.engine.apply import firewall_timer
from kbfleet.engine.revisions import REMEMBERED_FILES
from kbfleet.engine.session import FleetSession
from kbfleet.util.digests import digest_of
from kblab.api import REALISTIC, NodeSpec
from tests.support.simulated_cluster import CONSENTS, Cluster
from tests.support.simulated_state import SimulatedStateFiles, store_files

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


def crowd(cluster: Cluster, count: int) -> None:
    """Apply one workspace of two agents, and copy its record up to `count`. The copies have no VM."""
    settings = {"limits": "{overcommit: 100}", "network": "{subnet: 10.77.0.0/18, nameservers: [192.0.2.1]}"}
    cluster.declare("workspaces:\n  w0: {agents: [a0, a1]}\n", **settings)
    cluster.apply()
    teams = "".join(f"  w{number}: {{agents: [a0, a1]}}\n" for number in range(count))
    cluster.declare(f"workspaces:\n{teams}", **settings)
    state = cluster.fleet().state()
    for name in (f"w{number}" for number in range(1, count)):
        state.workspaces[name] = record = state.workspaces["w0"].model_copy(deep=True)
        record.volume, record.gid = f"kb-{name}-{state.next_id}", state.next_id
        for agent in record.agents.values():
            state.last_address, state.next_id = str(IPv4Address(state.last_address) + 1), state.next_id + 1
            agent.uid, agent.vmid, agent.address = state.next_id, state.next_id, state.last_address
            agent.mount = agent.mount.replace("w0", name)
        state.next_id += 1
    state.fleet_file = cluster.path.read_text()
    state.earlier_files = [digest_of(number) for number in range(min(count, REMEMBERED_FILES))]
    store_files(cluster, files_of(state))


def sign_up_cost(count: int) -> tuple[float, ...]:
    """Return a sign-up's bytes of state and of the fleet file, and its seconds under the lock and in all."""
    moved, locked = Counter[bool](), [0.0]
    read: Callable[..., tuple[str, dict[str, str]]] = SimulatedStateFiles.read
    commit: Callable[..., bool] = SimulatedStateFiles.commit
    transaction = FleetSession.transaction

    def weigh(files: dict[str, str]) -> dict[str, str]:
        for path, text in files.items():
            moved[path.startswith(TEXT)] += len(text.encode())
        return files

    def weighed_read(*arguments: Any) -> tuple[str, dict[str, str]]:
        current, files = read(*arguments)
        return current, weigh(files)

    @contextmanager
    def timed(session: FleetSession) -> Iterator[None]:
        with transaction(session):
            began = time.thread_time()  # a wait for a core is not ours
            yield
            locked[0] += time.thread_time() - began

    costs = []
    with large_cluster() as cluster:
        crowd(cluster, count)
        with (
            mock.patch.object(SimulatedStateFiles, "read", weighed_read),
            mock.patch.object(
                SimulatedStateFiles, "commit", lambda *given: commit(*given[:2], weigh(given[2]))
            ),
            mock.patch.object(FleetSession, "transaction", timed),
        ):
            for number in range(5):
                moved.clear()
                locked[0], began = 0, time.process_time()
                cluster.fleet().create_workspace(f"new{number}", agents=["a0", "a1"])
                costs.append((moved[False], moved[True], locked[0], time.process_time() - began))
    return tuple(map(statistics.median, zip(*costs, strict=True)))


def measure_state(counts: list[int]) -> None:
    costs = {count: sign_up_cost(count) for count in counts}
    for count, (state, text, seconds, cpu) in costs.items():
        least = costs[counts[0]]
        print(
            f"a sign-up among {count}: {state / 1e3:.0f} kB of state ({state / least[0]:.1f} times), "
            f"{seconds * 1e3:.0f} ms under the lock ({seconds / least[2]:.1f} times), "
            f"{text / 1e3:.0f} kB of the fleet file, {cpu:.1f} s of CPU in all"
        )


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("scripts/bench provisioning", description=__doc__)
    parser.add_argument("--plan", type=int, nargs="*", default=[50, 500], help="fleet sizes to plan")
    parser.add_argument("--create", type=int, default=50, help="agents to create")
    parser.add_argument("--scale", type=float, default=0.1, help="real seconds in one simulated second")
    parser.add_argument("--sign-ups", type=int, default=10, help="workspaces to create at once")
    parser.add_argument(
        "--among", type=int, nargs="*", default=[10, 1000], help="workspaces beside a sign-up"
    )
    options = parser.parse_args(argv)
    measure_state(options.among)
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
