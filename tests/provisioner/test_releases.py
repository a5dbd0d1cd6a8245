"""A fleet that another release of kbfleet wrote last."""

import json

import pytest

from kbfleet.errors import KbfleetError, PreflightError
from kbwire import __version__
from tests.support.simulated_state import as_format_2, store_files, stored_files


def head(cluster):
    return json.loads(stored_files(cluster)["fleet.json"])


def test_a_kbfleet_older_than_the_one_that_wrote_the_state_is_refused(cluster):
    assert head(cluster)["release"] == __version__
    store_files(cluster, {"fleet.json": json.dumps(head(cluster) | {"release": "0.100.0", "a_later_key": 1})})
    cluster.set("workspaces.labo.agents.dan", {})
    with pytest.raises(KbfleetError, match=r"by kbfleet 0\.100\.0.*Upgrade kbfleet on this computer"):
        cluster.apply()
    assert cluster.writes == []


def test_the_first_releases_state_is_upgraded_by_an_apply_of_the_whole_fleet(cluster):
    state = as_format_2(cluster).model_dump(exclude={"release", "awaited"})
    state |= {"version": 1, "applied_from": "0123456789ab", "added_at": {"ba9876543210": 3}}
    state["nodes"]["pve"]["software"] = "0123456789ab"
    cluster.nodes["pve"].states["studio"] = json.dumps(state)
    cluster.nodes["pve"].has_filter_tools = False  # so even a narrow plan has a step for the node
    fleet = cluster.fleet()
    with pytest.raises(PreflightError, match=r"pve still runs an earlier release.*`kbfleet apply`"):
        fleet.add_agent("labo", "dan")
    assert cluster.writes == []

    assert [outcome.subject for outcome in fleet.apply().outcomes] == ["node pve"]

    # Earlier releases read only this file, and refuse its version.
    assert json.loads(cluster.nodes["pve"].states["studio"]) == {"version": 3, "subnet": state["subnet"]}
    assert (head(cluster)["version"], head(cluster)["release"]) == (3, __version__)
    assert fleet.state().model_dump()["workspaces"] == state["workspaces"]
    assert fleet.add_agent("labo", "dan").changed
