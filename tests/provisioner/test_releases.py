"""A fleet that another release of kbfleet wrote last."""

import json

import pytest

from kbfleet.errors import KbfleetError, PreflightError
from kbwire import __version__


def stored(cluster):
    return json.loads(cluster.nodes["pve"].states["studio"])


def store(cluster, state):
    cluster.nodes["pve"].states["studio"] = json.dumps(state)


def test_a_kbfleet_older_than_the_one_that_wrote_the_state_is_refused(cluster):
    assert stored(cluster)["release"] == __version__
    store(cluster, stored(cluster) | {"release": "0.100.0", "a_later_key": 1})
    cluster.set("workspaces.labo.agents.dan", {})
    with pytest.raises(KbfleetError, match=r"by kbfleet 0\.100\.0.*Upgrade kbfleet on this computer"):
        cluster.apply()
    assert cluster.writes == []


def test_the_first_releases_state_is_upgraded_by_an_apply_of_the_whole_fleet(cluster):
    state = stored(cluster) | {"version": 1, "applied_from": "0123456789ab", "added_at": {"ba9876543210": 3}}
    del state["release"]
    state["nodes"]["pve"]["software"] = "0123456789ab"
    store(cluster, state)
    cluster.nodes["pve"].has_filter_tools = False  # so even a narrow plan has a step for the node
    fleet = cluster.fleet()
    with pytest.raises(PreflightError, match=r"pve still runs an earlier release.*`kbfleet apply`"):
        fleet.add_agent("labo", "dan")
    assert cluster.writes == []

    assert [outcome.subject for outcome in fleet.apply().outcomes] == ["node pve"]

    # The first releases refuse any other version, and would ignore `release`.
    assert (stored(cluster)["version"], stored(cluster)["release"]) == (2, __version__)
    assert stored(cluster)["workspaces"] == state["workspaces"]
    assert fleet.add_agent("labo", "dan").changed
