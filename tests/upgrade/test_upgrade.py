"""A fleet that the last release built and that is in use, after an apply by this checkout."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support.live import eventually

NOTES = {
    "fixes/délai NFS.md": "# Délai NFS\n\nAttendre la période de grâce.\n",
    "projects/apollo.md": "# Apollo\n\n## Current state\n\nLaunched.\n",
}
CHECKSUMS = (
    "cd /home/agent/kb; find . -name '[._]?*' -prune -o -type f -print0 | sort -z | xargs -0 sha256sum"
)


def released(*arguments):
    """Run the release's own `kbfleet`, and return its JSON."""
    environment = os.environ | {"PYTHONPATH": os.environ["KBFLEET_RELEASED"]}
    command = [sys.executable, "-m", "kbfleet", *arguments, "--json"]
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def observe(fleet, machines):
    workspace, state = machines[0].workspace, fleet.state()
    records = {machine.key: state.agent(machine.key) for machine in machines}
    return SimpleNamespace(
        vms={key: (one.vmid, one.uid, one.address, one.host_key) for key, one in records.items()},
        boots={machine.key: machine.out("cat /proc/sys/kernel/random/boot_id") for machine in machines},
        notes={machine.key: machine.out(CHECKSUMS) for machine in machines},
        history=fleet.vaults.log(workspace),
        quarantine=fleet.vaults.quarantine(workspace),
        versions={agent.version for each in fleet.status().workspaces for agent in each.agents},
    )


@pytest.fixture(scope="module")
def upgrade(fleet, alice, bob, carol):
    with alice.guest.mcp() as session:
        for path, content in NOTES.items():
            assert not session.call("write_note", path=path, content=content).is_error
        assert not bob.call("write_note", path="memories/gone.md", content="Deleted later.").is_error
        assert not carol.call("write_note", path="memories/labo.md", content="Au labo.").is_error
        bob.run("echo refused > /home/agent/kb/run.sh", check=False)
        eventually(lambda: fleet.vaults.quarantine(alice.workspace))
        assert not bob.call("delete_note", path="memories/gone.md").is_error
        released("task", "start", alice.workspace, "alice", "Avant la mise à jour", "--id", "before")
        before, plan = observe(fleet, (alice, bob, carol)), fleet.plan()
        fleet.apply()
        yield SimpleNamespace(
            session=session, plan=plan, before=before, after=observe(fleet, (alice, bob, carol))
        )


def test_every_machine_gets_the_new_version_and_no_drift_is_left(fleet, upgrade):
    status = fleet.status()
    assert upgrade.after.versions == {status.version} != upgrade.before.versions
    assert any("upgrade to" in detail for step in upgrade.plan.steps for detail in step.details)
    assert (status.drift, status.healthy) == ((), True)


def test_no_vm_is_rebuilt_or_restarted(upgrade):
    assert not [step.subject for step in upgrade.plan.steps if step.destroys or step.restarts]
    assert (upgrade.after.vms, upgrade.after.boots) == (upgrade.before.vms, upgrade.before.boots)


def test_the_notes_their_history_and_the_quarantine_are_whole(upgrade):
    before, after = upgrade.before, upgrade.after
    assert all(before.notes.values()) and before.history and before.quarantine
    assert (after.notes, after.history, after.quarantine) == (before.notes, before.history, before.quarantine)


def test_the_session_that_was_open_goes_on(upgrade, bob):
    assert "fixes/délai NFS.md" in upgrade.session.call("search_notes", query="periode de grace").text
    assert not upgrade.session.call("write_note", path="memories/after.md", content="Upgraded.").is_error
    eventually(lambda: "Upgraded." in bob.call("read_note", path="memories/after.md").text)


def test_what_the_release_recorded_can_be_taken_up(fleet, upgrade, alice):
    assert fleet.tasks.finish(alice.workspace, "before").title == "Avant la mise à jour"
    assert fleet.vaults.restore_deleted(alice.workspace).written == ("memories/gone.md",)


def test_the_releases_own_command_still_talks_to_the_keeper(fleet, upgrade, alice):
    versions = released("vault", "log", alice.workspace)["versions"]
    assert [version["id"] for version in versions] == [
        version.id for version in fleet.vaults.log(alice.workspace)
    ]


def test_verify_holds(fleet, upgrade):
    assert {verdict.name: verdict.breaches for verdict in fleet.verify() if not verdict.held} == {}
