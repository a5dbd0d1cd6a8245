"""A fleet that an earlier release built and that is in use, after an apply by this checkout."""

import json
import os
import subprocess
import sys
import tarfile
from types import SimpleNamespace

import pytest

from kbfleet.demo import lab
from kblab.vms import addresses
from kbwire.keeper import backup_format
from tests.compatibility.test_stored import assert_whole
from tests.support.live import eventually

NOTES = {
    "fixes/délai NFS.md": "# Délai NFS\n\nAttendre la période de grâce.\n",
    "projects/apollo.md": "# Apollo\n\n## Current state\n\nLaunched.\n",
}
CHECKSUMS = (
    "cd /home/agent/kb; find . -name '[._]?*' -prune -o -type f -print0 | sort -z | xargs -0 sha256sum"
)


ASK_THE_MODEL = """curl -sSf -d '{"messages": []}' $ANTHROPIC_BASE_URL/v1/messages >&2; echo Terminé"""


def kbfleet(*arguments, release=False, input=""):
    environment = os.environ | ({"PYTHONPATH": os.environ["KBFLEET_RELEASED"]} if release else {})
    command = [sys.executable, "-m", "kbfleet", *arguments, "--json"]
    return subprocess.run(command, env=environment, input=input, capture_output=True, text=True)


def ask(*arguments, **options):
    """Run this checkout's `kbfleet`, or with `release` the release's own, and return its JSON."""
    done = kbfleet(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def has_gateway(fleet):
    return bool(fleet.config.services)


def observe(fleet, machines, *, release):
    workspace, state = machines[0].workspace, fleet.state()
    records = {machine.key: state.agent(machine.key) for machine in machines}
    report = ask("vault", "report", workspace, release=release)
    stored = {
        "history": ask("vault", "log", workspace, release=release)["versions"],
        "quarantine": ask("vault", "quarantine", workspace, release=release)["items"],
        "task history": machines[0].out("cat /home/agent/kb/_workspace/task-history.md"),
        "reads": {note["path"]: note["reads"] for note in report["notes_by_reads"] if note["reads"]},
    }
    if has_gateway(fleet):
        stored["tasks"] = ask("task", "list", workspace, release=release)
        stored["tokens"] = ask("usage", workspace, release=release)
    return SimpleNamespace(
        vms={key: (one.vmid, one.uid, one.address, one.host_key) for key, one in records.items()},
        boots={machine.key: machine.out("cat /proc/sys/kernel/random/boot_id") for machine in machines},
        notes={machine.key: machine.out(CHECKSUMS) for machine in machines},
        stored=stored,
        versions={agent.version for each in fleet.status().workspaces for agent in each.agents},
        has_internet=machines[0].guest.reaches(str(addresses.WEB), 80),
    )


@pytest.fixture(scope="module")
def upgrade(fleet, alice, bob, carol, tmp_path_factory):
    workspace, machines = alice.workspace, (alice, bob, carol)
    with alice.guest.mcp() as session:
        for path, content in NOTES.items():
            assert not session.call("write_note", path=path, content=content).is_error
        assert not bob.call("read_note", path="projects/apollo.md").is_error
        assert not bob.call("write_note", path="memories/gone.md", content="Deleted later.").is_error
        assert not carol.call("write_note", path="memories/labo.md", content="Au labo.").is_error
        bob.run("echo refused > /home/agent/kb/run.sh", check=False)
        eventually(lambda: ask("vault", "quarantine", workspace, release=True)["items"])
        assert not bob.call("delete_note", path="memories/gone.md").is_error
        ask("task", "start", workspace, "alice", "Avant la mise à jour", "--id", "before", release=True)
        if has_gateway(fleet):
            ask("secret", "set", "anthropic", release=True, input=lab.new_model_key())
            assert ask("task", "run", workspace, "bob", ASK_THE_MODEL, "--id", "run", release=True)["tokens"]
        before, plan = observe(fleet, machines, release=True), fleet.plan()
        too_early = kbfleet("vault", "log", workspace), kbfleet("agent", "add", f"{workspace}/eve", "--yes")
        backup = fleet.vaults.backup(workspace, tmp_path_factory.mktemp("backup") / "before.tar")
        fleet.apply()
        after = observe(fleet, machines, release=False)
        yield SimpleNamespace(
            session=session, plan=plan, before=before, after=after, too_early=too_early, backup=backup
        )


def test_every_machine_gets_the_new_version_and_no_drift_is_left(fleet, upgrade):
    status = fleet.status()
    assert upgrade.after.versions == {status.version} != upgrade.before.versions
    assert any("upgrade to" in detail for step in upgrade.plan.steps for detail in step.details)
    assert (status.drift, status.healthy) == ((), True)


def test_no_vm_is_rebuilt_or_restarted(upgrade):
    assert not [step.subject for step in upgrade.plan.steps if step.destroys or step.restarts]
    assert (upgrade.after.vms, upgrade.after.boots) == (upgrade.before.vms, upgrade.before.boots)


def test_notes_history_quarantine_tasks_and_usage_are_whole(upgrade):
    before, after = upgrade.before, upgrade.after
    assert all(before.notes.values()) and all(before.stored.values())
    assert after.notes == before.notes
    assert_whole(after.stored, before.stored)


def test_the_first_plan_shows_the_new_defaults_and_the_apply_brings_them(fleet, upgrade, alice):
    details = {step.subject: "; ".join(step.details) for step in upgrade.plan.steps}
    assert "no longer reaches the internet" in details[f"vm {alice.key}"]
    assert "backup" in details[f"keeper {alice.workspace}"]
    assert (upgrade.before.has_internet, upgrade.after.has_internet) == (True, False)
    eventually(lambda: fleet.vaults.backups(alice.workspace))


def test_before_the_apply_a_backup_works_and_other_commands_say_what_to_do(upgrade):
    with tarfile.open(upgrade.backup.file) as tar:
        for path, content in NOTES.items():
            assert content.split()[-1] in tar.extractfile(backup_format.NOTES + path).read().decode()
    assert [(done.returncode, "`kbfleet apply`" in done.stderr) for done in upgrade.too_early] == [
        (1, True)
    ] * 2


def test_the_session_that_was_open_goes_on(upgrade, bob):
    assert "fixes/délai NFS.md" in upgrade.session.call("search_notes", query="periode de grace").text
    assert not upgrade.session.call("write_note", path="memories/after.md", content="Upgraded.").is_error
    eventually(lambda: "Upgraded." in bob.call("read_note", path="memories/after.md").text)


def test_what_the_release_recorded_can_be_taken_up(fleet, upgrade, alice):
    assert fleet.tasks.finish(alice.workspace, "before").title == "Avant la mise à jour"
    assert fleet.vaults.restore_deleted(alice.workspace).written == ("memories/gone.md",)
    if has_gateway(fleet):
        assert fleet.tasks.wait(alice.workspace, "run").answer == "Terminé"
        assert fleet.tasks.run(alice.workspace, "bob", ASK_THE_MODEL).outcome == "done"


def test_the_releases_own_command_is_refused(upgrade):
    done = kbfleet("apply", "--yes", release=True)
    assert (done.returncode, "Upgrade kbfleet" in done.stderr) == (1, True)


def test_verify_holds(fleet, upgrade):
    assert {verdict.name: verdict.breaches for verdict in fleet.verify() if not verdict.held} == {}
