"""Erasing one workspace, and no other."""

from contextlib import suppress

import pytest

from kbfleet.config.agent_key import AgentKey
from kbfleet.domain.marks import Mark
from kbfleet.errors import KbfleetError, NotFoundError, PreflightError, UsageError
from tests.support.simulated_machines import SimulatedNode


def traces(cluster, name):
    places = vars(cluster.nodes["pve"]) | {"vms": cluster.names(), "file": cluster.path.read_text()}
    places["/etc/pve"] = cluster.node_files
    return [place for place, content in places.items() if name in str(content)]


@pytest.fixture
def twice_made(cluster):
    """labo has an archive, a vault, a VM and a key."""
    fleet = cluster.fleet()
    fleet.remove_workspace("labo")
    fleet.create_workspace("labo", agents=["dan"], services=["openai"])
    fleet.set_secret("openai", "not-a-real-key", workspace="labo")
    return cluster


@pytest.mark.parametrize("writes", [1, 3, 5, 8, 11, 13, 999])
def test_nothing_is_left_even_after_a_kill_and_the_others_are_untouched(twice_made, writes):
    cluster, before = twice_made, twice_made.fleet().state().workspaces["atelier"]
    cluster.kill_after(writes)
    try:
        cluster.fleet().remove_workspace("labo", delete_vault=True)
    except (KbfleetError, RuntimeError):
        assert cluster.revive()
        cluster.fleet().remove_workspace("labo", delete_vault=True)
    assert traces(cluster, "labo") == []
    assert (cluster.fleet().state().workspaces, cluster.plan()) == ({"atelier": before}, {})


def test_purge_erases_the_archives_and_spares_a_workspace_of_the_same_name(twice_made):
    fleet = twice_made.fleet()
    live = fleet.state().workspaces
    fleet.purge_workspace("labo")
    assert (fleet.state().archives, fleet.state().workspaces) == ([], live)
    assert set(twice_made.nodes["pve"].volumes) == {record.volume for record in live.values()}
    with pytest.raises(PreflightError, match="labo has no archive"):
        fleet.purge_workspace("labo")


@pytest.mark.parametrize(
    ("name", "error"), [("", UsageError), ("labo/carol", UsageError), ("lab", NotFoundError)]
)
def test_what_names_no_workspace_erases_nothing(cluster, name, error):
    with pytest.raises(error):
        cluster.fleet().remove_workspace(name, delete_vault=True)
    assert cluster.writes == []


def test_each_erasure_reaches_the_backups_and_only_the_last_looks_for_those_of_lost_vaults(twice_made):
    fleet, state = twice_made.fleet(), twice_made.fleet().state()
    (archive,), live, other = state.archives, state.workspaces["labo"], state.workspaces["atelier"]
    fleet.purge_workspace("labo")
    fleet.remove_workspace("labo", delete_vault=True)
    fleet.destroy(delete_vaults=["atelier"])
    assert [write[1:] for write in twice_made.writes if write[0] == "erase backups"] == [
        ("labo", archive.volume, None),
        ("labo", live.volume, {other.volume}),
        ("atelier", other.volume, set()),
    ]


def test_a_key_is_refused_from_a_copy_of_the_file_that_has_an_erased_workspace(twice_made, tmp_path):
    (copy := tmp_path / "copy.yml").write_text(twice_made.path.read_text())
    twice_made.fleet().remove_workspace("labo", delete_vault=True)
    with pytest.raises(NotFoundError, match="no workspace labo on the nodes"):
        twice_made.fleet(copy).set_secret("openai", "not-a-real-key", workspace="labo")
    assert twice_made.nodes["pve"].keys == {}


def test_a_key_that_is_set_once_the_erasure_is_planned_goes_too(twice_made):
    fleet, other = twice_made.fleet(), twice_made.fleet()
    fleet.progress = lambda event: event.plan and other.set_secret("gemini", "a-late-key", workspace="labo")
    fleet.remove_workspace("labo", delete_vault=True)
    assert twice_made.nodes["pve"].keys == {}


def test_a_key_that_is_overtaken_by_the_whole_erasure_is_taken_back(twice_made, monkeypatch):
    set_key = SimulatedNode.set_key

    def slowly(*arguments):
        twice_made.fleet().remove_workspace("labo", delete_vault=True)
        set_key(*arguments)

    monkeypatch.setattr(SimulatedNode, "set_key", slowly)
    with pytest.raises(NotFoundError):
        twice_made.fleet().set_secret("openai", "a-late-key", workspace="labo")
    assert twice_made.nodes["pve"].keys == {}


def test_a_key_is_refused_until_the_vault_is_made_since_that_step_would_delete_it(cluster):
    cluster.kill_after(1)
    with suppress(KbfleetError, RuntimeError):
        cluster.fleet().create_workspace("acme")
    assert (cluster.revive(), cluster.fleet().state().workspaces["acme"].size) == (True, 0)
    with pytest.raises(NotFoundError, match="run `kbfleet apply` first"):
        cluster.fleet().set_secret("openai", "not-a-real-key", workspace="acme")


def test_destroy_deletes_the_keys_of_the_vaults_that_it_erases_and_no_other(twice_made):
    twice_made.fleet().set_secret("openai", "another-key", workspace="atelier")
    twice_made.fleet().destroy(delete_vaults=["labo"])
    assert list(twice_made.nodes["pve"].keys) == ["openai@atelier"]


@pytest.mark.parametrize("by_rename", [False, True])
def test_a_key_left_on_a_node_does_not_pass_to_the_next_workspace_of_that_name(cluster, by_rename):
    keys = cluster.nodes["pve"].keys
    keys["openai@neuf"] = "the-first-owners"
    if by_rename:
        cluster.fleet().set_secret("openai", "its-own-key", workspace="labo")
        cluster.path.write_text(
            cluster.path.read_text().replace("  labo:", "  neuf:\n    renamed_from: labo")
        )
        report = cluster.apply()
    else:
        report = cluster.fleet().create_workspace("neuf")
    assert keys == ({"openai@neuf": "its-own-key"} if by_rename else {})
    assert "secret set openai --workspace neuf" in "".join(report.warnings)


def test_it_takes_an_orphan_that_bears_the_workspaces_name(cluster):
    mark = Mark("studio", 900, "digest", AgentKey("labo/carol"))
    cluster.as_admin("POST", "studio-template", "/clone", newid=900, pool="studio", description=str(mark))
    cluster.api_server.wait_for_tasks()
    cluster.fleet().remove_workspace("labo", delete_vault=True)
    assert cluster.names() == ["atelier-alice", "atelier-bob", "studio-template"]
