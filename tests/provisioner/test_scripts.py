"""The API that scripts call."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from kbfleet import changes
from kbfleet.errors import (
    AlreadyExistsError,
    ConsentError,
    FleetFileError,
    NotFoundError,
    StaleFleetFileError,
    UsageError,
)
from tests.support.simulated_cluster import TWO_WORKSPACES


def test_a_change_keeps_comments_and_applies_nothing_else(cluster):
    cluster.set("workspaces.atelier.agents.bob.cores", 8)
    cluster.set("workspaces.atelier.agents.eve", {})
    cluster.as_admin("POST", "labo-carol", "/status/stop")
    report = cluster.fleet().add_agent("atelier", "dan", memory="1G")
    assert [outcome.subject for outcome in report.outcomes] == [
        "keeper atelier",
        "vm atelier/dan",
        "agent atelier/dan",
    ]
    assert "# the first team" in cluster.path.read_text()
    assert {"vm atelier/bob", "vm atelier/eve", "vm labo/carol"} <= cluster.plan().keys()
    assert [event.kind for event in cluster.events if event.subject == "vm atelier/dan"][-1] == "done"


@pytest.mark.parametrize("own_copies", [False, True])
def test_ten_calls_at_once_all_succeed(cluster, own_copies):
    names = [f"client-{number}" for number in range(10)]
    paths = [
        shutil.copy(cluster.path, cluster.path.with_stem(name)) if own_copies else None for name in names
    ]
    with ThreadPoolExecutor(10) as pool:
        list(
            pool.map(
                lambda name, path: cluster.fleet(path).create_workspace(name, agents=["a"]), names, paths
            )
        )
    cluster.fleet().pull()
    assert set(names) < cluster.fleet().config.workspaces.keys()
    assert len({cluster.address(f"{name}-a") for name in names}) == 10
    assert cluster.plan() == {}


def test_an_old_copy_cannot_remove_what_a_script_added(cluster):
    old = cluster.path.with_name("old.yml")
    old.write_text(cluster.path.read_text() + "# my own edit\n")
    cluster.fleet().add_agent("labo", "dan")
    cluster.writes.clear()
    for call in (lambda fleet: fleet.apply(), lambda fleet: fleet.add_agent("labo", "eve")):
        with pytest.raises(StaleFleetFileError, match="kbfleet pull"):
            call(cluster.fleet(old))
    assert cluster.writes == []
    assert cluster.fleet(old).status().healthy

    assert "# my own edit" in cluster.fleet(old).pull().read_text()
    assert not cluster.fleet(old).apply().changed


def test_a_copy_that_may_be_an_undo_is_not_brought_up_to_date_in_silence(cluster):
    def is_told(report):
        return any("meant to undo" in notice for notice in report.notices)

    before = cluster.path.read_text()
    cluster.set("workspaces.labo.agents.carol.cores", 3)
    cluster.apply()
    other = shutil.copy(cluster.path, cluster.path.with_name("other.yml"))
    cluster.path.write_text(before)
    assert not is_told(cluster.fleet().plan())  # an apply does undo it
    assert is_told(cluster.fleet().fill_spares())
    assert is_told(cluster.fleet().add_agent("labo", "dan"))
    assert not is_told(cluster.fleet(other).add_agent("labo", "eve"))  # it only missed a command's edit


def test_a_refusal_is_typed_and_changes_nothing(cluster):
    fleet = cluster.fleet()
    fleet.add_agent("labo", "alice")
    before = cluster.path.read_bytes()
    cluster.writes.clear()
    for error, words, call in [
        (AlreadyExistsError, "atelier", lambda: fleet.create_workspace("atelier")),
        (FleetFileError, "Not_A_Host", lambda: fleet.create_workspace("Not_A_Host")),
        (FleetFileError, "memory", lambda: fleet.add_agent("labo", "dan", memroy="1G")),
        (NotFoundError, "atelier", lambda: fleet.add_agent("atelir", "dan")),
        (NotFoundError, "no agent zoe", lambda: fleet.remove_agent("zoe")),
        (UsageError, "atelier/alice, labo/alice", lambda: fleet.remove_agent("alice")),
        (NotFoundError, "Did you mean labo", lambda: fleet.apply("labi")),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert (cluster.path.read_bytes(), cluster.writes) == (before, [])


def test_an_open_fleet_follows_a_node_that_is_added_to_its_file(cluster, monkeypatch):
    opened_for, machines = [], cluster.machines
    monkeypatch.setattr(
        cluster,
        "machines",
        lambda config, clock: opened_for.append(list(config.nodes)) or machines(config, clock),
    )
    fleet = cluster.fleet()
    fleet.state()
    cluster.declare(TWO_WORKSPACES, nodes="[pve, second]")
    fleet.state()
    fleet.host_of("labo")
    assert opened_for == [["pve"], ["pve", "second"]]


def test_a_release_that_is_refused_leaves_the_agent_in_quarantine(cluster):
    fleet = cluster.fleet()
    fleet.quarantine_agent("carol")
    cluster.api_server.call("PUT", "/cluster/firewall/options", enable=0)
    cluster.writes.clear()
    with pytest.raises(ConsentError, match="Nothing was changed"):
        fleet.release_agent("carol")
    assert cluster.writes == []
    fleet.release_agent("carol", allow=["firewall"])
    assert cluster.exported("labo") == {cluster.address("labo-carol")}


def test_a_script_can_list_rehearse_and_remove_what_may_be_gone(cluster):
    fleet = cluster.fleet()
    assert [agent["name"] for agent in fleet.list_agents("atelier")] == ["alice", "bob"]
    found = fleet.dry_run(changes.remove_agent("atelier/bob"))
    assert (found.changed, "-      bob: {}" in found.edit, cluster.writes) == (True, True, [])
    assert not fleet.dry_run(changes.apply()).changed

    assert [fleet.remove_agent("atelier/bob", missing_ok=True).changed for _ in range(2)] == [True, False]
    assert [fleet.remove_workspace("labo", missing_ok=True).changed for _ in range(2)] == [True, False]
    assert [workspace["name"] for workspace in fleet.list_workspaces()] == ["atelier"]
    assert [archive["workspace"] for archive in fleet.list_archives()] == ["labo"]
    assert fleet.remove_workspace("labo", delete_vault=True, missing_ok=True).changed
    assert fleet.list_archives() == []
