"""scripts/test --proxmox leaves nothing behind, and nothing private in its report."""

import functools
import sys

import pytest

from kbfleet import Fleet
from tests.runners import proxmox


@pytest.mark.parametrize("passes", [True, False])
def test_the_scratch_pool_goes_and_the_fleet_stays(cluster, tmp_path, monkeypatch, passes):
    admin, before = cluster.api_server.admin_token, cluster.names()
    monkeypatch.setenv("KBFLEET_TOKEN", f"{admin.id}={admin.secret}")
    monkeypatch.setattr(sys, "argv", ["test", str(cluster.path), "--allow", "sdn"])
    monkeypatch.setattr(Fleet, "open", functools.partial(Fleet, connector=cluster))
    monkeypatch.setattr(proxmox, "REPORT", tmp_path / "report.txt")

    def molecule(scenario, file, *, token, output):
        assert len(cluster.names()) == len(before) + 4
        print(f"asked {cluster.api_server.url} with {token}", file=output)
        return passes

    monkeypatch.setattr(proxmox, "run_scenario", molecule)
    with pytest.raises(SystemExit) as ended:
        proxmox.main()
    assert bool(ended.value.code) is not passes
    assert "asked https://PROXMOX with USER!" in proxmox.REPORT.read_text()
    assert admin.secret not in proxmox.REPORT.read_text()
    assert cluster.names() == before
    assert [pool["poolid"] for pool in cluster.api_server.call("GET", "/pools")] == ["studio"]
    assert (sorted(cluster.nodes["pve"].mounted), len(cluster.nodes["pve"].volumes)) == (
        ["atelier", "labo"],
        2,
    )
