"""The task service and the workers on lab VMs. The program of atelier is `bash`, so a prompt is a script."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from kblab import lifecycle
from tests.support.checkouts import commit, tree
from tests.support.live import declare, eventually


def test_a_repository_goes_in_and_its_patch_is_read_with_the_vm_killed(fleet, bob, word, tmp_path):
    def shell(line):
        command = ["bash", "-o", "pipefail", "-c", line.replace("kbfleet", f"{sys.executable} -m kbfleet")]
        environment = os.environ | {"KBFLEET_FILE": str(fleet.path)}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, check=True
        ).stdout

    commit(tmp_path, {"a.txt": "one\n", "old": "x"})
    work = "git mv old new; git commit -qm Rename; echo two >> a.txt; printf '\\0' | tee b.bin $KB_OUT/c; "
    work += "setsid sleep 777 >/dev/null 2>&1 &"
    assert shell(f"kbfleet task run atelier bob --repo . --id {word} {shlex.quote(work)}") == b"\0"
    eventually(lambda: not bob.succeeds("pgrep -fx 'sleep 777'"))
    lifecycle.kill_vm(fleet.state().agent(bob.key).vmid)
    bob.guest.close()

    shell(f"kbfleet task get atelier {word} --patch --out saved | git apply")
    contents = {name: content for name, (content, _) in tree(tmp_path).items()}
    assert contents == {"a.txt": b"one\ntwo\n", "new": b"x", "b.bin": b"\0", "saved/c": b"\0"}
    for task_id in ("dropped", "kept"):
        fleet.tasks.run("atelier", "bob", "ls", task_id=f"{word}-{task_id}", resume=word, detach=True)
    assert fleet.tasks.cancel("atelier", f"{word}-dropped").outcome == "cancelled"
    assert (
        'kbfleet_tasks_waiting{fleet="lab",workspace="atelier"} 1\n'
        in shell("kbfleet status --prometheus || true").decode()
    )
    fleet.apply()
    assert fleet.tasks.wait("atelier", f"{word}-kept").answer.split() == ["a.txt", "b.bin", "new"]


@pytest.mark.timeout(300)
def test_a_timer_queues_a_schedules_task_and_goes_with_it(fleet, node, word):
    def apply(schedules):
        declare(fleet, {"workspaces.atelier.schedules": schedules})
        fleet.apply("atelier")

    apply({"tick": {"calendar": "*:*:0/20", "agent": "alice", "prompt": f"echo {word}"}})
    events = (event for event in fleet.tasks.events("atelier", follow=True) if event.id.startswith("tick-"))
    assert next(events).state == "queued"
    assert next(events).state == "running"
    assert (ended := next(events)).state == "done"
    apply({})
    assert fleet.tasks.get("atelier", ended.id).answer == f"{word}\n"
    assert (
        node.out("ls /etc/systemd/system/{,timers.target.wants} | grep -c 'kb-schedule@.*timer'", check=False)
        == "0"
    )


@pytest.mark.timeout(300)
def test_a_stopped_worker_with_no_settings_is_drift_and_a_deep_apply_repairs_it(fleet, alice, word):
    alice.run("systemctl disable --now kb-worker; rm /etc/kbvault/program.json")
    task = fleet.tasks.run("atelier", "alice", f"echo {word}", detach=True)
    assert fleet.status().drift == (f"agent {alice.key}: repair its task worker, check that MCP answers",)
    fleet.apply(deep=True)
    assert (fleet.tasks.wait("atelier", task.id).answer, fleet.status().drift) == (f"{word}\n", ())


def test_the_task_service_sees_no_key_and_no_vault_and_serves_no_stranger(fleet, node, carol):
    inside = (
        "nsenter --mount --target $(systemctl show -P MainPID kb-tasks@lab) --setuid 69999 --setgid 69999"
    )
    seen = node.out(
        f"{inside} find /etc/kbfleet /data/vaults /var/lib/kbfleet /var/lib/kb-gateway/lab -type f",
        check=False,
    )
    assert sorted(seen.split()) == [f"/etc/kbfleet/services/lab/tasks{end}.json" for end in ("", "/atelier")]
    as_service = "setpriv --reuid 69999 --regid 69999 --clear-groups kb keeper call atelier backup </dev/null"
    assert json.loads(node.out(as_service))["error"] == "This key is not allowed to do that."
    assert not carol.guest.reaches(node.address, 7782)
