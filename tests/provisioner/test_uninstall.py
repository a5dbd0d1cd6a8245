"""`kbfleet destroy --uninstall`."""

import pytest

from kbfleet.errors import PreflightError
from kbfleet.machines.scripts import script

INSTALLED = """
    etc/systemd/system/kb-keeper@.service etc/systemd/system/kb-gateway@.service etc/nfs.conf.d/kbfleet.conf
    opt/kbvault/bin/kb etc/kbfleet/services/studio/gateway.json var/lib/kbfleet/fleets/studio/state.json
    etc/pve/priv/kbfleet/studio/fleet.json etc/pve/priv/kbfleet/studio/commit.1.a
    var/lib/kbfleet/keeper/restic.lock var/lib/systemd/timers/stamp-kb-backup@labo.timer
"""


def test_it_is_refused_while_a_vault_would_be_left(cluster):
    with pytest.raises(PreflightError, match=r"(?s)vaults of labo\..*--delete-vault labo"):
        cluster.fleet().destroy(delete_vaults=["atelier"], uninstall=True)
    assert cluster.writes == []


@pytest.mark.parametrize("others", [{}, {"lycee": "{}"}])
def test_it_comes_last_and_spares_another_fleet(cluster, others):
    system = cluster.nodes["pve"]
    system.states |= others
    cluster.fleet().destroy(delete_vaults=["atelier", "labo"], uninstall=True, allow=["sdn"])
    assert (cluster.writes[-1], cluster.vms()) == (("uninstall", "pve"), {})
    assert (system.states, bool(system.package)) == (others, bool(others))


def files_after(machine, *more):
    for name in ("getent", "userdel"):
        (machine.root / "bin" / name).symlink_to(machine.root / "system_commands.sh")
    paths = [*INSTALLED.split(), *more]
    machine.put(dict.fromkeys(paths, "x"))
    machine.run(script("uninstall", "studio"))
    return [path for path in paths if (machine.root / path).exists()]


def test_the_script_leaves_what_is_not_kbfleets(machine):
    theirs = ["var/lib/nfs/etab", "data/vaults/unknown/note.md", "etc/systemd/system/own.service"]
    assert files_after(machine, *theirs) == theirs
    assert machine.calls("systemctl disable", "userdel") == [
        "systemctl disable --quiet --now kb-gateway@studio.service",
        "userdel kb-gateway",
        "userdel kb-tasks",
    ]


def test_the_script_takes_only_the_fleets_own_files_while_another_is_left(machine):
    other = "var/lib/kbfleet/fleets/lycee/state.json"
    assert files_after(machine, other) == [
        *(path for path in INSTALLED.split() if "studio" not in path),
        other,
    ]
