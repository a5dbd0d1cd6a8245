"""Several changes at once, as a platform's sign-up script makes them."""

import copy
import random
import threading
from contextlib import suppress

import pytest

from kbfleet.domain.state import State
from kbfleet.engine.state_store import merge_changes
from kbfleet.errors import AlreadyExistsError, PreflightError
from kblab.api import NodeSpec
from tests.support.simulated_cluster import Cluster
from tests.support.simulated_machines import SimulatedGuest
from tests.support.threads import at_once

NAMES = ["acme", "brio", "cime"]


def sign_up(cluster, name, **options):
    return cluster.fleet().create_workspace(name, agents=["dan"], **options)


def assert_whole(cluster, names):
    cluster.api_server.wait_for_tasks()
    state = cluster.fleet().state()
    records = [state.agent(key) for key in state.agents()]
    for field in ("uid", "address", "vmid"):
        assert len({getattr(record, field) for record in records}) == len(records) == 3 + len(names), field
    assert len({record.gid for record in state.workspaces.values()}) == 2 + len(names)
    assert sorted(cluster.fleet().config.workspaces) == sorted(["atelier", "labo", *names])
    assert (cluster.plan(), len(cluster.vms())) == ({}, 4 + len(names))
    assert [cluster.exported(name) for name in names] == [{cluster.address(f"{name}-dan")} for name in names]


def test_sign_ups_boot_side_by_side_with_no_shared_lock_held(cluster, monkeypatch):
    held, greet = set(), SimulatedGuest.greet
    locks, waiting = cluster.nodes["pve"].locks, set(NAMES)
    all_booting = threading.Barrier(len(NAMES), lambda: held.update(*locks.values()), timeout=60)

    def boot(guest):
        if guest.name.workspace in waiting:
            waiting.remove(guest.name.workspace)
            all_booting.wait()
        return greet(guest)

    monkeypatch.setattr(SimulatedGuest, "greet", boot)
    assert all(report.changed for report in at_once(lambda name: sign_up(cluster, name), NAMES))
    assert {name for name in held if not name.startswith(":vm")} == set(NAMES)
    assert_whole(cluster, NAMES)


def test_the_first_sign_ups_share_one_network_and_one_template(bare):
    bare.declare("workspaces: {}\n")
    reports = at_once(lambda name: sign_up(bare, name, allow=["firewall", "sdn"]), NAMES)
    assert all(report.changed for report in reports)
    assert (bare.names(), bare.plan()) == ([*(f"{name}-dan" for name in NAMES), "studio-template"], {})


def test_the_same_sign_up_twice_makes_one_workspace(cluster):
    results = at_once(lambda name: sign_up(cluster, name), ["acme", "acme"])
    assert sorted(isinstance(result, AlreadyExistsError) for result in results) == [False, True]
    results = at_once(lambda name: sign_up(cluster, name, exist_ok=True), ["brio", "brio"])
    assert sorted(report.changed for report in results) == [False, True]
    assert_whole(cluster, ["acme", "brio"])


def test_a_whole_apply_and_a_removal_among_sign_ups_lose_nothing(cluster):
    sign_up(cluster, "old")
    changes = [
        lambda: sign_up(cluster, "acme"),
        cluster.apply,
        lambda: cluster.fleet().remove_workspace("old"),
        lambda: sign_up(cluster, "brio"),
    ]
    assert [str(one) for one in at_once(lambda change: change(), changes) if isinstance(one, Exception)] == []
    assert_whole(cluster, ["acme", "brio"])
    assert [archive.workspace for archive in cluster.fleet().state().archives] == ["old"]


def test_two_sign_ups_do_not_both_get_the_last_memory(tmp_path):
    with Cluster(tmp_path, nodes=[NodeSpec("pve", memory_mib=32 << 10)]) as cluster:
        cluster.apply()
        large = {"dan": {"memory": "16G"}}
        results = at_once(lambda name: cluster.fleet().create_workspace(name, agents=large), NAMES[:2])
        (refusal,) = (result for result in results if isinstance(result, PreflightError))
        assert ("memory" in str(refusal), len(cluster.fleet().config.workspaces)) == (True, 3)


@pytest.mark.parametrize("writes", range(1, 50, 7))
def test_sign_ups_killed_together_are_finished_by_the_same_calls(cluster, writes):
    unguarded = []

    def look():
        try:
            cluster.check_exports_are_guarded()
        except AssertionError as error:
            unguarded.append(error)

    def dying(name):
        with suppress(RuntimeError):
            sign_up(cluster, name)

    cluster.after_write.append(look)
    cluster.kill_after(writes)
    at_once(dying, NAMES)
    assert cluster.revive()
    results = at_once(lambda name: sign_up(cluster, name, exist_ok=True), NAMES)
    assert ([str(one) for one in results if isinstance(one, Exception)], unguarded) == ([], [])
    assert_whole(cluster, NAMES)


def test_a_change_asks_nothing_about_the_vms_of_other_workspaces(cluster):
    others = [f"/qemu/{cluster.vm(name).vmid}/" for name in ("atelier-alice", "atelier-bob")]
    cluster.api_server.clear_log()
    cluster.fleet().add_agent("labo", "dan")
    paths = [request.path for request in cluster.api_server.requests]
    assert paths and not [path for path in paths if any(other in path for other in others)]


def test_changes_to_different_workspaces_merge_in_any_order(cluster):
    base, rng = cluster.fleet().state().model_dump(), random.Random(16)

    def edited(state, name, seed):
        state, choose = copy.deepcopy(state), random.Random(seed)
        agents = state["workspaces"][name]["agents"]
        first = min(agents)
        if choose.random() < 0.5:
            agents["new"] = agents[first] | {"uid": choose.randrange(1 << 20)}
        agents[first]["roles"] = str(choose.random())
        if choose.random() < 0.3:
            del agents[first]
        if choose.random() < 0.2:
            del state["workspaces"][name]
        return state

    for _ in range(100):
        edits = [(name, rng.random()) for name in rng.sample(["atelier", "labo"], 2)]
        merged, expected = State.model_validate(base), base
        for name, seed in edits:
            merged = merge_changes(base, edited(base, name, seed), merged)
            expected = edited(expected, name, seed)
        assert merged.model_dump() == expected
