"""What the keeper records of the queue, and how a backup carries it."""

import json
import shutil
import tarfile
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from kbfleet.errors import UsageError
from kbfleet.machines.scripts.unfinished_tasks import unfinished
from kbfleet.machines.ssh import Result
from kbfleet.util.digests import digest_of
from kbnode.keeper.sandbox.publish.publisher import Publisher
from kbnode.tasks import daemon
from kbvault.errors import OperationFailed
from kbwire.keeper import backup_format
from tests.support.backups import backup_node
from tests.support.keeper import running_keeper, socket_folder, tasks_through, wait_until
from tests.support.task_runs import local_node, running_site

HISTORY = "_workspace/task-history.md"


def test_a_task_ends_with_the_keeper_down_and_is_recorded_once_it_is_back(tmp_path, monkeypatch):
    monkeypatch.setattr(daemon, "TICK_SECONDS", 0.05)
    with socket_folder(), local_node() as node:
        node.start()
        with running_keeper(tmp_path) as site:
            site.shell.places = node.places
            site.tasks.run("lab", "Go.", detach=True, task_id="job")
        node.finish(node.take(), answer=b"Fait.")
        assert site.tasks.wait("lab", "job").answer == "Fait."
        node.stop()
        node.start()
        with running_keeper(tmp_path):
            wait_until(lambda: "Fait." in (site.root / HISTORY).read_text())
            assert [entry["event"] for entry in map(json.loads, (site.state / "tasks.jsonl").open())] == [
                "start",
                "finish",
            ]
        node.stop()


def test_a_full_vault_stops_no_task(site, node, tasks, queue, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Publisher, "publish", full)
        queue("job")
        order = node.take()
        wait_until(lambda: unfinished(site.state / "tasks.jsonl") == {"job": "alpha"})
        node.finish(order, answer=b"Fait.")
        assert (tasks.wait("lab", "job").outcome, unfinished(site.state / "tasks.jsonl")) == ("done", {})
    site.keeper.tasks.publish()
    assert "Fait." in (site.root / HISTORY).read_text()


def test_the_tasks_of_the_first_release_still_open_and_never_run_again(tmp_path):
    start = {"version": 1, "event": "start", "time": 1, "agent": "alpha", "title": "Go.", "timeout": 60}
    start["digest"] = digest_of("Go.", "")
    end = start | {
        "id": "long",
        "event": "finish",
        "outcome": "done",
        "summary": "x" * 3999 + "…",
        "timeout": 0,
    }
    (tmp_path / "state").mkdir()
    lines = [start | {"id": "long"}, end, start | {"id": "cut-off"}]
    (tmp_path / "state/tasks.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    vm = SimpleNamespace(run=lambda argv, check: Result(0, argv[-1].rpartition("/")[2].encode(), ""))
    with running_site(tmp_path) as site:
        tasks = tasks_through(site.shell, lambda _: nullcontext(SimpleNamespace(shell=vm)))
        assert (tasks.wait("lab", "long").answer, list(tasks.logs("lab", "long"))) == ("answer", ["log"])
        assert tasks.run("lab", "alpha", "Go.", task_id="cut-off").outcome == "interrupted"
        assert tasks.run("lab", "Go on.", resume="cut-off", detach=True).agent == "alpha"
        assert site.node.take()["resume"] == "cut-off"


@pytest.fixture
def backup(tmp_path):
    (tmp_path / "input").write_bytes(b"\0input")
    with running_site(tmp_path / "old") as site:
        for task_id in ("ended", "running", "waiting", "last"):
            site.tasks.run("lab", "Go.", detach=True, task_id=task_id, files=[tmp_path / "input"])
        site.node.finish(site.node.take(), answer=b"\xff", patch=bytes(512))
        site.node.call("POST", f"/tasks/{site.node.take()['key']}/log?offset=0", b"So far.")
        wait_until(lambda: unfinished(site.state / "tasks.jsonl"))
        for name in ("backup.tar", "again.tar"):
            site.vaults.backup("lab", tmp_path / name)
    return tmp_path / "backup.tar"


def test_a_restore_brings_the_results_and_holds_what_may_have_run_since(tmp_path, backup):
    manifests = [backup_format.verify(file.open("rb")) for file in (backup, tmp_path / "again.tar")]
    assert backup_format.work_in(manifests[0]) == backup_format.work_in(manifests[1])
    with running_site(tmp_path / "new") as site:
        tasks, node = site.tasks, site.node
        assert site.vaults.restore_backup("lab", backup).held_tasks == 2
        assert [task.outcome for task in tasks.list("lab")] == ["held", "held", "interrupted", "done"]
        assert (tasks.read("lab", "ended", "answer"), tasks.read("lab", "running", "log")) == (
            b"\xff",
            b"So far.",
        )
        told = [event.state for event in tasks.events("lab") if event.id == "running"]
        assert told == ["queued", "running", "interrupted"]
        assert (unfinished(site.state / "tasks.jsonl"), tasks.release("lab")) == ({}, 2)
        order = node.take()
        assert (order["id"], b"\0input" in node.call("GET", f"/tasks/{order['key']}/files")[1]) == (
            "waiting",
            True,
        )
        node.finish(order)
        assert site.vaults.restore_backup("lab", backup, replace=True).held_tasks == 0
        assert (tasks.get("lab", "waiting").outcome, node.take()["id"]) == ("done", "last")


def test_a_move_closes_the_queue_and_carries_it_on_unheld(tmp_path, backup):
    with running_site(tmp_path / "new", is_open=False) as site:
        with pytest.raises(UsageError, match="being moved"):
            site.tasks.run("lab", "Too early.")
        assert site.vaults.restore_backup("lab", backup, release_tasks=True).held_tasks == 0
        site.node.describe()
        assert site.node.take()["id"] == "waiting"


def test_a_workspace_with_no_queue_gets_the_rest_and_is_told(tmp_path, backup):
    with tarfile.open(backup) as tar, tarfile.open(fileobj=tar.extractfile("queue.tar")) as queue:
        assert sum(name.endswith("/task.json") for name in queue.getnames()) == 4
    with running_keeper(tmp_path / "new") as site:
        (left_out,) = site.vaults.restore_backup("lab", backup).left_out
        assert (left_out.path, site.tasks.get("lab", "ended").outcome) == ("queue.tar", "done")


def test_a_renamed_workspace_keeps_its_queue(node, tasks, queue):
    queue("job")
    (node.places.descriptions / "lab.json").unlink()
    node.describe("atelier", volume="kb-lab")
    assert (tasks.get("atelier", "job").outcome, node.take()["id"]) == ("queued", "job")


def test_the_daily_backup_holds_the_queue_and_still_the_notes_if_the_service_is_down(tmp_path, monkeypatch):
    with backup_node(tmp_path) as host, host.keeper(volume="kb-lab") as site, local_node(site) as node:
        monkeypatch.setenv("KBFLEET_ROOT", node.environment["KBFLEET_ROOT"])

        def members():
            with tarfile.open(host.stored()[-1]) as tar:
                return {"notes/a.md", "queue.tar"}.intersection(tar.getnames())

        node.start()
        site.tasks.run("lab", "Go.", detach=True)
        site.back_up()
        assert members() == {"queue.tar"}
        node.stop()
        shutil.rmtree(node.places.socket.parent)
        site.write("a.md", "Kept.")
        with pytest.raises(OperationFailed):
            site.back_up()
        assert members() == {"notes/a.md"}
        assert "holds the notes, but not the tasks' queue" in site.status()["backup"]["error"]


def test_a_task_that_left_only_empty_results_is_read_and_backed_up_after_a_restart(
    site, node, tasks, queue, tmp_path
):
    queue("silent")
    key = node.take()["key"]
    node.call("PUT", f"/tasks/{key}/answer")
    node.call("POST", f"/tasks/{key}/end", {"outcome": "done", "notices": ["Of no concern to its log."]})
    node.stop()
    node.start()
    assert (tasks.read("lab", "silent", "answer"), list(tasks.logs("lab", "silent"))) == (b"", [])
    site.vaults.backup("lab", tmp_path / "backup.tar")
    assert site.vaults.restore_backup("lab", tmp_path / "backup.tar", replace=True).left_out == ()
