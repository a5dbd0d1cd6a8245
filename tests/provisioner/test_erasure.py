"""Erasing one workspace, and no other."""

import pytest

from kbfleet.errors import KbfleetError, NotFoundError, PreflightError, UsageError


def traces(cluster, name):
    places = vars(cluster.nodes["pve"]) | {"vms": cluster.names(), "file": cluster.path.read_text()}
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
