"""A workspace on Ceph loses its node, is recovered on the other, and is drained back.

Each fixture is the next event, so the tests run in their order here. A prompt is a script for `bash`.
"""

import time
from types import SimpleNamespace

import pytest

from kbfleet.errors import KbfleetError
from kblab import lifecycle
from kblab.bare_boot import seconds_to_ssh
from tests.runners.cluster import DOOMED, SURVIVOR, WORKSPACE
from tests.support.live import appending, eventually

AGENTS = (f"{WORKSPACE}/alice", f"{WORKSPACE}/bob")
NOTE = "memories/numbered.md"
LINES_EACH = 40  # some are in the history by then, and the last are not
ASK_THE_MODEL = """curl -sSf -d '{"messages": []}' $ANTHROPIC_BASE_URL/v1/messages >&2; echo asked"""
MAPPED = "cat /sys/bus/rbd/devices/*/name 2>/dev/null || true"
SERVED = f"""
    grep /data/vaults/ /proc/mounts || true
    exportfs
    systemctl list-units --state=active --no-legend --plain 'kb-keeper@*.service'
    {MAPPED}
"""
STORED = "find /etc/pve/priv/kbfleet /etc/pve/nodes /etc/pve/firewall -type f | sort | xargs sha256sum"
LOCKS = """
    rbd='rbd --keyring /etc/pve/priv/ceph/ceph.keyring --pool vaults'
    for image in $($rbd ls); do $rbd lock ls $image; done
"""


def identities(fleet):
    agents = fleet.state().agents()
    return {key: (agents[key].vmid, agents[key].address, agents[key].host_key) for key in AGENTS}


def tokens(fleet):
    return sum(day.tokens for day in fleet.usage(WORKSPACE))


def assert_at_home_on(node, fleet):
    status = fleet.status()
    assert (fleet.state().node_of(WORKSPACE), status.drift) == (node, ())
    assert [bool(agent.mcp) for team in status.workspaces for agent in team.agents] == [True, True]
    assert len(lifecycle.run_on_node(MAPPED, node).split()) == 2


def authors_of_lines(fleet):
    """For each line of the note, the author of the version that added it."""
    return {
        line[1:]: version.author
        for version in fleet.vaults.log(WORKSPACE, NOTE)
        for line in fleet.vaults.diff(WORKSPACE, NOTE, since=f"{version.id}^", until=version.id).splitlines()
        if line.startswith("+- ")
    }


def writer_of(line):
    return line.split()[1].partition("/")[2]


@pytest.fixture(scope="module")
def timed():
    """Runs a command, and prints its time beside that of one VM's boot on the same machine."""
    bare, figures = seconds_to_ssh(), []

    def run(name, command):
        began = time.monotonic()
        command()
        seconds = time.monotonic() - began
        figures.append(f"{name}: {seconds:.0f} s, or {seconds / bare:.1f} bare boots of {bare:.0f} s")

    yield run
    print("", *figures, sep="\n")


@pytest.fixture(scope="module")
def crashed(fleet, connect, timed):
    assert_at_home_on(DOOMED, fleet)
    with pytest.raises(KbfleetError):
        fleet.recover_node(DOOMED, allow=["fence"])  # it still answers
    finished = fleet.tasks.run(WORKSPACE, "alice", f"echo early > ~/work/early; sync; {ASK_THE_MODEL}")
    assert (finished.outcome, finished.tokens > 0) == ("done", True)
    running = fleet.tasks.run(WORKSPACE, "bob", "echo begun; sleep 9999", detach=True)
    assert next(fleet.tasks.logs(WORKSPACE, running.id, follow=True)) == "begun\n"
    waiting = fleet.tasks.run(WORKSPACE, "bob", ASK_THE_MODEL, detach=True)
    before = identities(fleet)
    assert not connect(AGENTS[0]).call("write_note", path="memories/first.md", content="First.").is_error
    assert fleet.vaults.log(WORKSPACE)
    with appending([connect(key) for key in AGENTS], NOTE) as acknowledged:
        eventually(
            lambda: all(sum(key in line for line in acknowledged) >= LINES_EACH for key in AGENTS), 600
        )
        lifecycle.cut_power(DOOMED)
        fleet.close()
    return SimpleNamespace(
        identities=before, lines=acknowledged, finished=finished, running=running, waiting=waiting
    )


@pytest.fixture(scope="module")
def recovered(fleet, crashed, timed):
    timed("recovery", lambda: fleet.recover_node(DOOMED, allow=["fence"]))


@pytest.fixture(scope="module")
def authors(fleet, recovered):
    return authors_of_lines(fleet)


@pytest.fixture(scope="module")
def returned(fleet, connect, crashed, recovered):
    """What can be seen of the cluster before the old node boots, and after."""
    machines = [connect(key) for key in AGENTS]

    def look():
        return {
            "/etc/pve": lifecycle.run_on_node(STORED, SURVIVOR),
            "locks": lifecycle.run_on_node(LOCKS, SURVIVOR),
            "running": lifecycle.status().running_vms,
            "boots": [machine.out("cat /proc/sys/kernel/random/boot_id") for machine in machines],
            "note": machines[0].out(f"cat /home/agent/kb/{NOTE}"),
            "history": fleet.vaults.log(WORKSPACE, NOTE),
        }

    fleet.tasks.wait(WORKSPACE, crashed.waiting.id)
    before = look()
    lifecycle.restore_power(DOOMED)
    lifecycle.run_on_node("timeout 500 systemctl is-system-running --wait || true", DOOMED)
    return before, look()


@pytest.fixture(scope="module")
def drained(fleet, returned, timed):
    """Gives the tokens that were counted before."""
    fleet.rejoin_node(DOOMED)
    assert fleet.tasks.run(WORKSPACE, "alice", "echo late > ~/work/late").outcome == "done"
    counted = tokens(fleet)
    timed("drain", lambda: fleet.drain_node(SURVIVOR))
    return counted


def test_the_same_vms_answer_on_the_other_node(fleet, crashed, recovered):
    assert_at_home_on(SURVIVOR, fleet)
    assert identities(fleet) == crashed.identities


def test_every_acknowledged_line_is_there_once(connect, crashed, recovered):
    for key in AGENTS:
        lines = connect(key).out(f"cat /home/agent/kb/{NOTE}").splitlines()
        assert {line: lines.count(line) for line in crashed.lines} == dict.fromkeys(crashed.lines, 1)


def test_the_history_travelled_and_gives_no_line_to_another_agent(fleet, crashed, authors):
    credited = {line: authors[line] for line in crashed.lines if authors[line]}
    assert credited == {line: writer_of(line) for line in credited}
    assert set(credited.values()) == {"alice", "bob"}
    assert {"proven", "claimed"} <= {version.evidence for version in fleet.vaults.log(WORKSPACE, NOTE)}


def test_every_acknowledged_line_has_its_author(crashed, authors):
    assert [line for line in crashed.lines if authors.get(line) != writer_of(line)] == []


def test_the_running_task_is_interrupted_and_the_waiting_one_runs(fleet, crashed, recovered):
    assert fleet.tasks.wait(WORKSPACE, crashed.running.id).outcome == "interrupted"
    assert fleet.tasks.wait(WORKSPACE, crashed.waiting.id).answer.split() == ["asked"]


def test_finished_tasks_and_token_counts_travelled(fleet, crashed, recovered):
    finished, later = (fleet.tasks.wait(WORKSPACE, task.id) for task in (crashed.finished, crashed.waiting))
    assert (finished.answer, finished.tokens) == (crashed.finished.answer, crashed.finished.tokens)
    assert later.tokens > 0
    eventually(lambda: tokens(fleet) == finished.tokens + later.tokens)


def test_the_old_node_boots_and_changes_nothing(fleet, connect, returned):
    before, after = returned
    assert after == before and all(before.values())
    assert lifecycle.run_on_node(SERVED, DOOMED) == ""
    assert not connect(AGENTS[0]).call("write_note", path="memories/after.md", content="Still.").is_error


def test_a_drain_moves_the_same_vms_back_with_their_files(fleet, connect, crashed, drained):
    assert_at_home_on(DOOMED, fleet)
    assert identities(fleet) == crashed.identities
    assert lifecycle.run_on_node(SERVED, SURVIVOR) == ""
    alice = connect(AGENTS[0])
    assert alice.out("cd /home/agent/work; cat early late").split() == ["early", "late"]
    assert set(crashed.lines) <= set(alice.out(f"cat /home/agent/kb/{NOTE}").splitlines())


def test_the_first_node_counts_on_from_where_the_second_stopped(fleet, crashed, drained):
    assert fleet.tasks.get(WORKSPACE, crashed.waiting.id).outcome == "done"
    task = fleet.tasks.run(WORKSPACE, "bob", ASK_THE_MODEL)
    assert task.tokens > 0
    eventually(lambda: tokens(fleet) == drained + task.tokens)


def test_the_isolation_holds_after_both_moves(fleet, drained):
    assert {verdict.name: verdict.breaches for verdict in fleet.verify() if not verdict.held} == {}


def test_a_node_with_its_cable_pulled_has_no_quorum_until_it_is_back(fleet, drained):
    lifecycle.pull_cable(DOOMED)
    try:
        refusal = lifecycle.run_on_node("mkdir /etc/pve/priv/mine 2>&1 || true", DOOMED)
    finally:
        lifecycle.plug_cable(DOOMED)
    assert "Permission denied" in refusal
    assert eventually(lambda: fleet.status().healthy, seconds=300, every=10)
