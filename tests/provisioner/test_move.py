"""`workspace move` checks both ends first, and is finished by running it again."""

import itertools
import json
import os
import shutil
import tarfile
from contextlib import ExitStack, suppress

import pytest

from kbfleet import changes
from kbfleet.errors import ApplyError, ConsentError, KbfleetError, PreflightError, UsageError
from kbfleet.vaults import BackupResult, Vaults
from kblab.api import NodeSpec
from tests.support.keeper import SocketShell, running_keeper
from tests.support.simulated_cluster import Cluster

NODES = (NodeSpec("a"), NodeSpec("b"), NodeSpec("tiny", memory_mib=1024))


class Notes:
    """Stands in for the keepers: each volume's notes, backed up and restored by their rules."""

    def __init__(self, cluster):
        self.cluster, self.by_volume = cluster, {}

    def live(self, workspace="labo"):
        (system,) = (node for node in self.cluster.nodes.values() if workspace in node.mounted)
        assert workspace in system.keepers
        return self.by_volume.setdefault(system.mounted[workspace], [])

    def backup(self, workspace, file, *, overwrite=False):
        assert overwrite or not file.exists()
        with self.cluster.writing("backup", workspace):
            file.write_text(json.dumps(self.live(workspace)))

    def restore_backup(self, workspace, file, *, replace=False, release_tasks=False):
        assert release_tasks
        notes = self.live(workspace)
        if notes and not replace:
            raise UsageError("The vault already has notes.")
        notes.clear()
        for note in json.loads(file.read_text()):
            with self.cluster.writing("restore", note):
                notes.append(note)
        return BackupResult(file, len(notes), "")


class Keepers:
    """A real keeper for the volume that is mounted now, with that volume's own folders."""

    def __init__(self, cluster):
        self.cluster, self.volume, self.running = cluster, "", ExitStack()

    def live(self):
        (system,) = (node for node in self.cluster.nodes.values() if "labo" in node.keepers)
        if system.mounted["labo"] != self.volume:
            self.running.close()
            self.volume = system.mounted["labo"]
            folder = self.cluster.path.with_name(self.volume)
            self.site = self.running.enter_context(running_keeper(folder, name="labo"))
        return self.site

    def host_of(self, workspace):
        self.live()
        return SocketShell()


class Site(Cluster):
    def __init__(self, folder, agents, **options):
        super().__init__(folder, **options)
        self.labo = {"labo": {"node": "a", "agents": agents}}

    def __enter__(self):
        super().__enter__().declare(f"workspaces: {json.dumps(self.labo)}\n")
        self.apply()
        self.notes, self.backup = Notes(self), self.path.with_name("labo moved.tar")
        self.notes.live().extend(["un", "deux"])
        self.writes.clear()
        return self

    def move(self, node="b", path=None, allow=("destroy",), **options):
        fleet = self.fleet(path)
        fleet.vaults = self.notes
        return fleet.move_workspace("labo", node, self.backup, allow=allow, **options)

    def stop_when(self, condition):
        def kill():
            if condition():
                self.after_write.clear()
                self.kill_after(0)

        self.after_write.append(kill)
        with pytest.raises((KbfleetError, RuntimeError)):
            self.move()
        assert self.revive()


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path, ["carol"], nodes=NODES) as site:
        yield site


@pytest.fixture
def keepers(site):
    real = Keepers(site)
    site.notes = Vaults(real.host_of, lambda: "test")
    with real.running:
        real.live().write("Leçons/été.md", b"\xef\xbb\xbfun\r\n")
        real.live().write("Leçons/été.md", b"\xef\xbb\xbfun\r\ndeux\r\n", agent="beta")
        real.live().tasks.start("labo", "alpha", "Première tâche", task_id="first")
        yield real


def held_by(keeper):
    return keeper.notes(), keeper.vaults.log("labo"), keeper.tasks.list("labo")


def test_notes_history_and_tasks_arrive_at_a_real_keeper(site, keepers):
    before, old_volume = held_by(keepers.live()), keepers.volume
    site.events.clear()
    report = site.move()
    assert (held_by(keepers.live()), report.warnings) == (before, ())
    assert (keepers.volume != old_volume, site.vm("labo-carol").node, site.plan()) == (True, "b", {})
    assert [event.kind for event in site.events].count("planned") == 1


def test_what_a_real_keeper_was_given_before_the_restore_is_kept_aside(site, keepers):
    before = held_by(keepers.live())
    site.stop_when(lambda: site.nodes["b"].keepers)
    keepers.live().write("early.md", "written too soon\n")
    (warning,) = site.move().warnings
    (aside,) = site.backup.parent.glob("*-replaced-*.tar")
    with tarfile.open(aside) as kept:
        assert kept.extractfile("notes/early.md").read() == b"written too soon\n"
    assert (held_by(keepers.live()), str(aside) in warning) == (before, True)


def test_both_ends_and_any_quarantine_are_checked_before_the_first_write(site):
    before = site.path.read_text()
    with pytest.raises(PreflightError, match=r"(?s)Nothing was changed.*memory.*tiny"):
        site.move("tiny")
    with pytest.raises(ConsentError, match=r"(?s)disks of labo/carol.*`--allow destroy`"):
        site.move(allow=[])
    site.nodes["b"].nfsv3 = site.nodes["b"].other_exports = True
    with pytest.raises(ConsentError, match="--allow nfsv3"):
        site.move()
    site.backup.write_text("someone's file")
    with pytest.raises(PreflightError, match="exists already"):
        site.move(allow=["nfsv3"])
    with pytest.raises(UsageError, match="on a already"):
        site.move("a")
    steps = {step.subject: step.destroys for step in site.fleet().plan_move("labo", "b").steps}
    assert {
        "agent labo/carol on a": True,
        "vault labo on a": False,
        "vm labo/carol": False,
    }.items() <= steps.items()
    assert (site.writes, site.path.read_text()) == ([], before)

    site.fleet().quarantine_agent("carol")
    site.writes.clear()
    with pytest.raises(PreflightError, match="kbfleet agent release labo/carol"):
        site.move()
    assert site.writes == []


def test_a_failure_names_the_move_and_its_backup(site):
    site.api_server.faults.task_failure("qmdestroy", "the storage is busy")
    with pytest.raises(ApplyError) as failure:
        site.move()
    assert f"`kbfleet workspace move labo b --backup '{site.backup}' --allow destroy`" in failure.value.hint
    assert "kbfleet destroy" not in str(failure.value)

    site.after_write.append(lambda: site.backup.exists() and site.nodes["b"].free.update(loop=0))
    with pytest.raises(ApplyError, match=f"safe in {site.backup}") as failure:
        site.move()
    assert "Nothing was changed" not in str(failure.value)


def test_a_half_moved_workspace_is_left_to_the_move_and_takes_only_its_own_backup(site):
    site.stop_when(lambda: site.writes[-1] == ("unmount", "labo"))
    with pytest.raises(PreflightError, match="kbfleet workspace move labo b"):
        site.apply()
    copy = shutil.copy(site.backup, site.backup.with_name("copy.tar"))
    site.backup.write_text("[]")
    with pytest.raises(PreflightError, match="not the backup that this move wrote"):
        site.move()
    site.backup = copy
    site.move("a")  # back to where it was, as when the other node is lost
    assert (site.notes.live(), site.vm("labo-carol").node, site.plan()) == (["un", "deux"], "a", {})


def test_the_new_vault_is_as_large_as_the_old_and_nobody_syncs_during_the_move(site):
    site.fleet().carry_out(changes.grow_vault("labo", "3G"))
    site.set("workspaces.labo.vault_size", "1G")
    site.set("workspaces.labo.people", {"zoe": site.own_key})
    site.apply()
    people = []
    site.after_write.append(
        lambda: (
            site.writes[-1][0] in ("backup", "restore")
            and people.extend(
                node.descriptions["labo"]["people"] for node in site.nodes.values() if node.keepers
            )
        )
    )
    site.move()
    assert (people, list(site.nodes["b"].volumes.values())) == ([[], [], []], [3 << 30])
    assert len(site.nodes["b"].descriptions["labo"]["people"]) == 1


def test_an_earlier_copy_of_the_file_catches_up_and_moves_every_agent(site):
    earlier = shutil.copy(site.path, site.path.with_name("earlier.yml"))
    site.fleet().add_agent("labo", "dan")
    site.move(path=earlier)
    assert (site.vm("labo-dan").node, site.fleet(earlier).plan().steps) == ("b", ())


def test_a_move_killed_after_a_write_is_finished_by_the_same_command(tmp_path):
    """One fleet moves back and forth. KBFLEET_EVERY_WRITE=1 tries each write, with a VM, in two minutes."""
    thorough = bool(os.environ.get("KBFLEET_EVERY_WRITE"))
    with Site(tmp_path, nodes=NODES[:2], agents=["carol"] if thorough else []) as site:
        site.move()  # both nodes are set up from here on
        expected = ["un", "deux"]
        for moves, node in enumerate(itertools.cycle("ab"), 2):
            count = (moves - 1) * (1 if thorough else 3)
            site.backup = tmp_path / f"{count}.tar"
            site.kill_after(count)
            with suppress(KbfleetError, RuntimeError):
                site.move(node)
            if not site.revive():
                break
            if "labo" in site.nodes["b" if node == "a" else "a"].keepers:
                expected.append(f"written after kill {count}")
                site.notes.live().append(expected[-1])
            site.move(node)
            state, where = site.fleet().state(), f"killed after write {count}"
            assert (site.notes.live(), state.node_of("labo")) == (expected, node), where
            assert (site.plan(), state.moves, len(state.archives)) == ({}, {}, moves), where
        assert count > 20


def test_the_queue_is_there_but_closed_for_the_backup_and_the_restore(site):
    site.set("workspaces.labo.defaults", {"program": {"command": "run"}})
    site.apply()
    is_open = {}

    def look():
        for node in site.nodes.values():
            if text := node.service_files.get("tasks/labo.json"):
                is_open[site.writes[-1][0], node.name] = json.loads(text)["is_open"]

    site.after_write.append(look)
    site.move()
    assert (is_open["backup", "a"], is_open["restore", "b"], is_open["worker", "b"]) == (False, False, True)
    assert "tasks/labo.json" not in site.nodes["a"].service_files
