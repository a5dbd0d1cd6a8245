"""What apply sets up for tasks: on a simulated cluster, and with the real scripts in a folder."""

import json
import subprocess

import pytest

from kbfleet.domain.guest_settings import GuestSettings
from kbfleet.engine.running_tasks import ask_to_interrupt
from kbfleet.errors import CommandError, PreflightError
from kbfleet.machines.guest import Guest
from kbfleet.machines.node import NodeMachine
from kbfleet.util.clock import Clock
from kbfleet.workflows.metrics import prometheus_text
from kbwire.programs import ProgramSettings
from kbwire.tasks import SERVICE_UID, TASKS_PORT
from kbwire.tasks.description import QueueDescription
from kbwire.tasks.messages import QueueFigures
from tests.support.fleet_text import ROOT, fleet_text, load, problems
from tests.support.local_machine import local_machine
from tests.support.simulated_cluster import Cluster

AT_WORK = """workspaces:
  atelier:
    agents: {alice: {program: {command: ./run}}, bob: {}}
    schedules:
      review: {calendar: Weekly, prompt: "Relire {{ tout }} $(ici).", timeout: 2h}
  labo: {agents: [carol]}
"""


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.declare(AT_WORK)
        cluster.apply()
        yield cluster


@pytest.fixture
def machine():
    with local_machine() as machine:
        (machine.root / "bin/systemd-analyze").symlink_to(machine.root / "system_commands.sh")
        yield machine


def described(cluster, name="atelier"):
    return QueueDescription.from_dict(json.loads(cluster.nodes["pve"].service_files[f"tasks/{name}.json"]))


def test_only_agents_with_a_program_are_known_to_the_queue_and_get_a_worker(cluster):
    queue = described(cluster)
    assert [(agent.name, agent.address) for agent in queue.agents] == [
        ("alice", cluster.address("atelier-alice"))
    ]
    assert (queue.schedules["review"].prompt, queue.schedules["review"].timeout) == (
        "Relire {{ tout }} $(ici).",
        7200,
    )
    workers = [
        name
        for name in cluster.names()
        if "template" not in name and cluster.inside(cluster.vm(name).vmid).takes_tasks
    ]
    assert (workers, "tasks/labo.json" in cluster.nodes["pve"].service_files) == (["atelier-alice"], False)


def test_a_worker_that_takes_no_task_is_drift_and_a_deep_apply_repairs_it(cluster):
    inside = cluster.inside(cluster.vm("atelier-alice").vmid)
    assert cluster.fleet().status().drift == ()
    inside.takes_tasks = False
    assert cluster.fleet().status().drift == (
        "agent atelier/alice: repair its task worker, check that MCP answers",
    )
    cluster.apply(deep=True)
    assert (inside.takes_tasks, cluster.fleet().status().drift) == (True, ())


def test_a_queue_outlives_its_last_program_and_goes_with_its_workspace(cluster):
    volume = described(cluster).volume
    cluster.declare(
        "workspaces:\n  studio: {renamed_from: atelier, agents: [alice, bob]}\n  labo: {agents: [carol]}\n"
    )
    cluster.apply()
    assert (described(cluster, "studio").volume, described(cluster, "studio").programs) == (volume, ())
    assert cluster.plan() == {}
    cluster.fleet().remove_workspace("studio")
    assert (cluster.nodes["pve"].service_files, cluster.nodes["pve"].running_services) == ({}, set())


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [("agent", "bob", "bob is no agent with a program"), ("repo", "forge:a.git", "names forge")],
)
def test_a_schedule_that_cannot_run_is_refused(cluster, key, value, cause):
    cluster.set(f"workspaces.atelier.schedules.review.{key}", value)
    with pytest.raises(PreflightError, match=cause):
        cluster.apply()


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("calendar: 'daily; reboot', prompt: Go", "not a systemd calendar"),
        ("calendar: daily, prompt: ' '", "prompt is empty"),
        ("calendar: daily, prompt: Go, timeout: 1M", "cannot be a time limit"),
        ("calendar: daily, prompt: Go, repo: .", "not SERVICE:PATH"),
        ("calendar: daily", "prompt"),
    ],
)
def test_a_schedules_fault_is_named_with_its_line(setting, cause):
    (problem,) = problems(fleet_text(f"workspaces:\n  a:\n    schedules:\n      s: {{{setting}}}\n"))
    assert (cause in problem, "10" in problem) == (True, True)


def test_the_example_of_a_scribe_is_a_workspace_that_opens():
    scribe = load(fleet_text((ROOT / "examples/scribe.yml").read_text())).workspaces["acme"]
    assert (scribe.schedules["review"].task().agent, list(scribe.agents)) == ("scribe", ["scribe"])


def test_the_upgrade_from_the_first_release_asks_before_it_ends_a_task(cluster):
    node, fleet = cluster.nodes["pve"], cluster.fleet()
    node.package, node.tasks["atelier"] = "outdated", {"old": "alice"}
    plan = fleet.plan()
    assert ([step.subject for step in plan.steps], plan.consents) == (["node pve"], {})
    plan.state.nodes["pve"].software = "0123456789ab"  # as that release wrote it
    asked = ask_to_interrupt(plan, cluster.machines(fleet.config, None))
    assert "old (atelier/alice)" in asked.consents["interrupt-tasks"]


def test_the_status_has_each_queues_figures(cluster):
    cluster.nodes["pve"].queues["atelier"] = QueueFigures({"queued": 3, "held": 2, "failed": 1}, 40, 9)
    status = cluster.fleet().status()
    lines = [line.replace(f'fleet="{status.fleet}",', "") for line in prometheus_text(status).splitlines()]
    assert {
        'kbfleet_tasks_waiting{workspace="atelier"} 3',
        'kbfleet_tasks_oldest_wait_seconds{workspace="atelier"} 40',
        'kbfleet_tasks{workspace="atelier",state="failed"} 1',
        'kbfleet_tasks{workspace="atelier",state="done"} 0',
    } <= set(lines)
    assert (status.healthy, status.signals) == (
        True,
        ["atelier has 2 held tasks. See `kbfleet task list atelier`."],
    )


def test_a_node_has_a_timer_for_each_schedule_and_no_other(machine):
    node, units = NodeMachine(machine, "lab", Clock(1)), machine.root / "etc/systemd/system"

    def set_up(workspace, **calendars):
        text = json.dumps({"schedules": {name: {"calendar": when} for name, when in calendars.items()}})
        node.set_up_services({f"tasks/{workspace}.json": text, "tasks.json": "{}"})
        return sorted(unit.stem.removeprefix("kb-schedule@lab:") for unit in units.glob("*.timer"))

    set_up("a-b", nightly="daily")
    assert set_up("a", one="weekly", two="Mon 03:00") == ["a-b:nightly", "a:one", "a:two"]
    assert "OnCalendar=Mon 03:00\n" in (units / "kb-schedule@lab:a:two.timer").read_text()
    assert set_up("a", two="hourly") == ["a-b:nightly", "a:two"]
    machine.put({"answers/systemd-analyze": "exit 1"})
    with pytest.raises(
        CommandError, match=r"workspaces\.a\.schedules\.two: systemd knows no calendar 'never'"
    ):
        set_up("a", two="never")
    assert "hourly" in machine.read("etc/kbfleet/services/lab/tasks/a.json")


def test_with_no_task_service_the_keepers_log_says_what_runs_and_erasure_deletes_the_queue(machine):
    node = NodeMachine(machine, "lab", Clock(1))
    start = {"id": "job", "event": "start", "agent": "alice", "timeout": 60}
    machine.put(
        {
            "var/lib/kbfleet/keeper/a/tasks.jsonl": json.dumps(start),
            "var/lib/kb-tasks/lab/kb-a-1/tasks.db": "",
        }
    )
    assert (node.unfinished_tasks("a"), node.queue_figures()) == ({"job": "alice"}, {})
    node.delete_volume("loop", "kb-a-1")
    assert list((machine.root / "var/lib/kb-tasks/lab").iterdir()) == []


def test_a_worker_is_started_and_never_restarted(machine):
    machine.put({"answers/install": "", "etc/kbvault/program.json": "{}"})
    (machine.root / "bin/install").symlink_to(machine.root / "system_commands.sh")
    for _ in range(2):
        machine.calls()
        Guest(machine).start_worker()
    assert (machine.root / "etc/kbvault/ready").exists()
    assert [call.split()[1] for call in machine.calls("systemctl")] == ["enable", "start"]


@pytest.mark.parametrize(
    ("change", "is_sound"),
    [
        ("true", True),
        ("echo '[ $1 = is-enabled ] || echo activating' > answers/systemctl", True),
        ("echo '[ $1 = is-enabled ] || echo inactive' > answers/systemctl", False),
        ("echo '[ $1 != is-enabled ] && echo active' > answers/systemctl", False),
        ("rm etc/kbvault/ready", False),
        ("rm etc/kbvault/program.json", False),
        ("echo '{' > etc/kbvault/program.json", False),
    ],
)
def test_a_vm_tells_whether_its_worker_runs_with_the_settings_that_it_was_given(machine, change, is_sound):
    guest = Guest(machine)
    settings = GuestSettings({}, ProgramSettings(command="cat", instructions="Écris.\n"), sudo=False)
    guest.write_settings(settings)
    machine.put({"etc/kbvault/ready": "", "active/kb-worker.service": ""})
    subprocess.run(["sh", "-c", change], cwd=machine.root, check=True)
    assert (guest.facts("").worker == settings.program_checksum) == is_sound


def test_the_role_gives_the_service_the_uid_and_the_port_that_the_others_expect():
    role = ROOT / "roles/kb_tasks"
    assert f"uid: {SERVICE_UID}\n" in (role / "tasks/main.yml").read_text()
    assert f'"sport = :{TASKS_PORT}"' in (role / "templates/kb-tasks@.service.j2").read_text()
