"""The state in the cluster filesystem: quorum, narrow changes, and the way from earlier formats."""

import itertools
import json
import random
from contextlib import suppress

import pytest

from kbfleet.domain.state import AgentRecord, Archive, State, WorkspaceRecord
from kbfleet.domain.state_layout import WHOLE, StateScope, files_of, state_in
from kbfleet.errors import KbfleetError, PreflightError
from kblab.api import NodeSpec
from tests.support.simulated_cluster import Cluster
from tests.support.simulated_state import (
    LARGEST_FILE,
    SimulatedStateFiles,
    as_format_2,
    store_files,
    stored_files,
)

PLACED = "workspaces:\n  atelier: {node: a, agents: [alice]}\n  labo: {node: b, agents: [carol]}\n"


@pytest.fixture(scope="module")
def applied(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("three"), nodes="abc") as cluster:
        cluster.declare(PLACED)
        cluster.apply()
    return cluster


@pytest.fixture
def three(tmp_path, applied):
    with Cluster(tmp_path, nodes="abc") as cluster:
        cluster.copy_from(applied)
        yield cluster


@pytest.fixture
def touched(monkeypatch):
    """The records that are read or written from now on."""
    paths, read, commit = set(), SimulatedStateFiles.read, SimulatedStateFiles.commit

    def note(files):
        paths.update(path for path in files if path.startswith(("workspaces/", "archives/")))
        return files

    def noted_read(*given):
        current, files = read(*given)
        return current, note(files)

    monkeypatch.setattr(SimulatedStateFiles, "read", noted_read)
    monkeypatch.setattr(
        SimulatedStateFiles, "commit", lambda me, after, files: commit(me, after, note(files))
    )
    return paths


def versions(cluster):
    return [json.loads(system.states["studio"])["version"] for system in cluster.nodes.values()]


def test_a_change_reads_and_writes_only_its_own_records(cluster, touched):
    fleet = cluster.fleet()
    fleet.create_workspace("acme", agents=["dan", "eve"])
    fleet.remove_agent("acme/eve")
    fleet.set_secret("openai", "not-a-real-key", workspace="acme")
    fleet.host_of("acme")
    fleet.plan("acme")
    fleet.remove_workspace("acme")
    assert touched == {"workspaces/acme.json", "archives/acme.json"}


def test_an_address_of_a_record_that_was_not_read_is_not_given_again(cluster):
    head = json.loads(stored_files(cluster)["fleet.json"])
    store_files(cluster, {"fleet.json": json.dumps(head | {"last_address": ""})})  # as after a whole round
    cluster.fleet().create_workspace("acme", agents=["dan"])
    assert len({agent.address for agent in cluster.fleet().state().agents().values()}) == 4


def test_a_lost_vms_id_that_another_workspace_has_got_is_left_to_it(cluster):
    lost = cluster.vm("labo-carol").vmid
    cluster.as_admin("POST", "labo-carol", "/status/stop")
    cluster.api_server.wait_for_tasks()
    cluster.as_admin("DELETE", "labo-carol")
    cluster.api_server.wait_for_tasks()
    cluster.fleet().create_workspace("acme", agents=["carol"])
    assert cluster.vm("acme-carol").vmid == lost
    cluster.apply("labo")
    assert (cluster.vm("acme-carol").vmid, cluster.plan()) == (lost, {})


def test_a_sign_up_that_ends_while_another_observes_counts_against_its_memory(tmp_path):
    with Cluster(tmp_path, nodes=[NodeSpec("pve", memory_mib=32 << 10)]) as cluster:
        cluster.declare("workspaces: {first: {agents: [a]}}\n")
        cluster.apply()
        large, rivals = {"dan": {"memory": "16G"}}, ["brio"]

        def overtake(request):
            if request.path == "/access/permissions" and rivals:
                cluster.fleet().create_workspace(rivals.pop(), agents=large)

        cluster.api_server.before.append(overtake)
        with pytest.raises(PreflightError, match="Not enough memory"):
            cluster.fleet().create_workspace("acme", agents=large)


def random_state(rng):
    state, addresses = State(), (f"10.77.{n // 256}.{n % 256}" for n in rng.sample(range(1024), 60))
    for name in rng.sample([f"w{number}" for number in range(20)], rng.randrange(20)):
        mounts = rng.choices(["", f"n:/data/vaults/{name}"], [1, 5], k=rng.randrange(3))
        agents = {
            f"a{n}": AgentRecord(uid=n, address=next(addresses), mount=one) for n, one in enumerate(mounts)
        }
        place = {"node": "a", "backing": "loop", "volume": name}
        state.workspaces[name] = WorkspaceRecord(**place, gid=1, size=1, agents=agents)
        state.archives += [Archive(**place, workspace=name, archived=name)] * rng.randrange(2)
    state.archives.sort(key=lambda archive: archive.archived)
    return state


def test_a_change_to_a_part_leaves_the_files_as_a_change_to_the_whole_would():
    rng = random.Random(26)
    for _ in range(100):
        whole, other = random_state(rng), random_state(rng)
        files, scope = files_of(whole), StateScope.records_of("w1", "w2")
        assert state_in("1", files, WHOLE, "studio") == whole
        read = {path: text for path, text in files.items() if path in scope.paths}
        part = state_in("1", read, scope, "studio")
        for state in (whole, part):
            state.workspaces.pop("w1", None)
            if record := other.workspaces.get("w2"):
                state.workspaces["w2"] = record.model_copy(deep=True)
                for number, agent in enumerate(state.workspaces["w2"].agents.values()):
                    agent.address = f"10.77.9.{number}"
        assert {path: text for path, text in files.items() if path not in read} | files_of(part) == files_of(
            whole
        )


def test_the_largest_fleet_file_fits_the_cluster_filesystem():
    state = State(fleet_file="語é\n😀" * (1 << 19))
    files = files_of(state)
    assert max(len(text.encode()) for text in files.values()) < LARGEST_FILE
    assert state_in("1", files, WHOLE, "studio") == state


@pytest.mark.parametrize("name", ["", "../fleet", "*", "a/b", "é", "\0", "x" * 300])
def test_what_cannot_be_a_workspaces_name_names_no_file(name):
    assert StateScope.records_of(name).paths == StateScope.records_of().paths


def test_with_no_quorum_the_fleet_can_be_read_and_nothing_changes(three):
    three.api_server.faults.lose_quorum()
    fleet, text = three.fleet(), three.path.read_text()
    for change in (
        lambda: fleet.create_workspace("acme"),
        lambda: fleet.start_agent("carol"),  # an edit with no step
        lambda: fleet.remove_workspace("labo"),
        lambda: fleet.set_secret("openai", "not-a-real-key"),
    ):
        with pytest.raises(PreflightError, match="no quorum"):
            change()
    assert (three.writes, three.path.read_text()) == ([], text)
    assert [workspace.name for workspace in fleet.status().workspaces] == ["atelier", "labo"]


def test_a_node_that_answers_but_is_cut_off_from_the_cluster_is_left_alone(three):
    three.cut_off("b", ssh=True)
    with pytest.raises(PreflightError, match="Node b"):
        three.fleet().add_agent("labo", "dan")
    with pytest.raises(KbfleetError, match=r"(?s)on a, c only.*Node b has no quorum"):
        three.fleet().set_secret("openai", "not-a-real-key")
    assert three.fleet().add_agent("atelier", "dan").changed
    assert three.nodes["b"].keys == {}


def test_a_change_that_no_lock_kept_out_is_not_overwritten(cluster):
    def rival(event):
        if event.plan:
            files = SimulatedStateFiles(cluster, cluster.nodes["pve"], "studio")
            files.commit(files.read([])[0], {})

    fleet = cluster.fleet()
    fleet.progress = rival
    with pytest.raises(KbfleetError, match="at the same moment"):
        fleet.create_workspace("acme", agents=["dan"])
    assert ("acme" in fleet.state().workspaces, "acme-dan" in cluster.names()) == (False, False)
    assert cluster.fleet().create_workspace("acme", agents=["dan"], exist_ok=True).changed


def test_an_earlier_format_is_read_as_it_is_and_any_apply_migrates_it_even_if_killed(three):
    for count in itertools.count(1):
        before = as_format_2(three)
        assert (three.plan(), stored_files(three)) == ({}, {})
        three.kill_after(count)
        with suppress(KbfleetError, RuntimeError):
            three.apply()
        was_killed = three.revive()
        assert three.fleet().state().workspaces == before.workspaces
        three.apply()
        state = three.fleet().state()
        assert (state.workspaces, state.fleet_file) == (before.workspaces, before.fleet_file)
        assert (versions(three), state.awaited, "workspaces/labo.json" in stored_files(three)) == (
            [3] * 3,
            [],
            True,
        )
        if not was_killed:
            break
    assert count > 4


def test_a_node_that_was_down_during_the_migration_brings_what_only_it_knew(three):
    as_format_2(three)
    stale = three.nodes["a"].states["studio"]
    three.fleet().add_agent("labo", "dan")
    labo = as_format_2(three).workspaces["labo"]
    three.nodes["a"].states["studio"] = three.nodes["c"].states["studio"] = stale

    three.cut_off("b")
    three.apply()
    assert (versions(three), three.fleet().state().awaited) == ([3, 2, 3], ["b"])

    three.reconnect("b")
    three.apply()
    assert (versions(three), three.fleet().state().workspaces["labo"], three.plan()) == ([3] * 3, labo, {})


@pytest.mark.parametrize("was_down", [False, True])
def test_a_returning_node_takes_nothing_back(three, was_down):
    state = as_format_2(three)
    if was_down:
        three.cut_off("c")
    three.apply()
    three.fleet().add_agent("labo", "dan")
    state.workspaces["labo"].node, state.serial = "c", 999
    three.nodes["c"].states["studio"] = state.model_dump_json()
    three.reconnect("c")
    three.apply()
    assert (three.fleet().state().node_of("labo"), three.plan(), versions(three)) == ("b", {}, [3] * 3)
