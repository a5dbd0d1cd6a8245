"""The API that scripts call."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from kbfleet.config.edit import remove_agent, set_value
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


def copy_of(cluster, name="old.yml"):
    return shutil.copy(cluster.path, cluster.path.with_name(name))


@pytest.mark.parametrize("own_edit", [None, ["workspaces", "atelier", "description"]])
def test_an_old_copy_needs_a_consent_to_destroy_what_was_added_by_hand(cluster, own_edit):
    old = copy_of(cluster)
    cluster.set("workspaces.labo.agents.dan", {})
    cluster.set("workspaces.vide", {})
    cluster.apply()
    if own_edit:
        old.write_text(set_value(old.read_text(), own_edit, "Mine"))
    fleet = cluster.fleet(old)
    fleet.restart_agent("alice")  # harmless, and must not make the copy the current one
    cluster.writes.clear()
    for call in (
        fleet.apply,
        fleet.destroy,
        lambda: fleet.apply("vide"),
        lambda: fleet.rebuild_agent("bob"),
        lambda: fleet.remove_workspace("labo"),
        *([lambda: fleet.add_agent("atelier", "eve")] if own_edit else []),
    ):
        with pytest.raises(ConsentError, match=r"(?s)kbfleet pull.*--allow stale-file"):
            call()
    assert cluster.writes == []
    fleet.apply(allow=["stale-file"])
    assert "labo-dan" not in cluster.names()


def test_a_removal_by_hand_from_the_current_file_needs_no_consent(cluster):
    cluster.set("workspaces.labo.agents.dan", {})
    cluster.apply()
    cluster.declare(TWO_WORKSPACES + "      eve: {}\n")  # in place of the agent that came last
    cluster.apply()
    colleagues = copy_of(cluster)
    colleagues.write_text(remove_agent(colleagues.read_text(), "atelier", "bob"))
    cluster.fleet(colleagues).apply()
    assert cluster.names() == ["atelier-alice", "labo-carol", "labo-eve", "studio-template"]


def test_a_state_without_the_newer_keys_still_knows_its_earlier_files(cluster):
    old = copy_of(cluster)
    cluster.set("workspaces.labo.agents.dan", {})
    cluster.apply()
    states = cluster.nodes["pve"].states
    stored = json.loads(states["studio"])
    for key in ("applied_from", "added_at", "moves"):
        del stored[key]
    states["studio"] = json.dumps(stored)
    assert list(cluster.fleet(old).plan().consents) == ["stale-file"]
    cluster.path.write_text(remove_agent(cluster.path.read_text(), "atelier", "bob"))
    assert cluster.apply().changed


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
