"""Day two on real VMs. The tests follow one another, and the last ones destroy the lab's fleet."""

import json
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from examples.sign_up import sign_up
from kbfleet import changes
from kbfleet.config.agent_key import SPARES, AgentKey
from kbfleet.config.edit import add_workspace, remove_workspace
from kbfleet.engine.connections import guest_of
from kbfleet.errors import KbfleetError
from kblab.vms import addresses
from tests.support.fleet_text import public_key
from tests.support.live import declare, eventually

WEB, LAN_HOST = (str(addresses.WEB), 80), (str(addresses.LAN_HOST), 80)
BOOT_ID = "/proc/sys/kernel/random/boot_id"
ASK_ON_ONE_CONNECTION = """
import http.client, sys
web = http.client.HTTPConnection(sys.argv[1], timeout=5)
try:
    while True:
        web.request("GET", "/")
        with web.getresponse() as answer:
            print(answer.status)
        input()
except OSError:
    print("ended")
"""
OWN_ROLE = """
    - name: Give the agent its key
      ansible.builtin.copy:
        content: "{{ model_key }}"
        dest: /home/agent/.model-key
        owner: agent
        mode: "0600"
      no_log: true
"""


def await_agents_page(node, row):
    eventually(lambda: row in node.out("cat /data/vaults/atelier/_workspace/agents.md"))


def kbfleet(*arguments):
    return subprocess.run([sys.executable, "-m", "kbfleet", *arguments], capture_output=True, text=True)


def test_a_second_apply_writes_nothing(fleet):
    serial = fleet.state().serial
    result = kbfleet("apply", "--yes")
    assert (result.returncode, result.stdout) == (0, "Nothing to do.\n")
    assert fleet.state().serial == serial


def test_ssh_is_the_agents_user_unless_root_is_asked_for():
    assert kbfleet("ssh", "alice", "--", "whoami; pwd").stdout == "agent\n/home/agent\n"
    assert kbfleet("ssh", "alice", "--root", "--", "whoami").stdout == "root\n"


def test_verify_notices_a_remount_and_a_planted_token(fleet, bob):
    token = fleet.config.proxmox.token_file.read_bytes()
    bob.shell.run(["sh", "-c", "cat > /root/token; mount -o remount,bind,exec /home/agent/kb"], input=token)
    result = kbfleet("verify", "--json")
    broken = [promise["name"] for promise in json.loads(result.stdout)["promises"] if not promise["held"]]
    assert (result.returncode, broken) == (3, ["mount-options", "no-execution", "no-credentials"])
    bob.run("rm /root/token")
    fleet.apply(deep=True)
    assert "noexec" in bob.out("findmnt -no OPTIONS /home/agent/kb").split(",")


def test_egress(fleet, carol):
    def reach():
        return carol.guest.reaches(*WEB), carol.guest.reaches(*LAN_HOST)

    assert reach() == (True, False)
    assert carol.succeeds("getent hosts www.lab.test")
    caller = carol.shell.start(["python3", "-uc", ASK_ON_ONE_CONNECTION, WEB[0]])
    assert caller.read_line(60) == "200"
    for egress, expected in (([{"to": LAN_HOST[0], "ports": [80]}], (False, True)), ("none", (False, False))):
        declare(fleet, {"workspaces.labo.egress": egress})
        fleet.apply()
        eventually(lambda expected=expected: reach() == expected)
    caller.send_line("again")
    assert caller.read_line(60) == "ended"
    assert not carol.call("list_notes").is_error


def test_quarantine_cuts_open_connections_and_holds_until_release(fleet, node, bob):
    talker = bob.shell.start(["cat"])
    talker.send_line("before")
    assert talker.read_line(30) == "before"
    fleet.quarantine_agent(bob.key)
    talker.send_line("after")
    with pytest.raises(KbfleetError):
        talker.read_line(2)
    assert not fleet.apply().changed
    assert bob.address + "(" not in node.out("cat /var/lib/nfs/etab")
    await_agents_page(node, "| bob | quarantined |")
    bob.guest.close()
    fleet.release_agent(bob.key)
    assert not bob.call("list_notes").is_error


def test_a_stopped_agent_is_no_drift_and_comes_back_with_its_disk(fleet, node, bob, word):
    bob.run(f"echo {word} > /root/kept")
    bob.guest.close()
    fleet.stop_agent(bob.key)
    status = fleet.status()
    assert (status.drift, [agent.power for agent in status.workspaces[0].agents]) == (
        (),
        ["running", "stopped"],
    )
    await_agents_page(node, "| bob | stopped |")
    fleet.start_agent(bob.key)
    assert (bob.out("cat /root/kept"), bob.call("list_notes").is_error) == (word, False)


def test_both_kinds_of_vault_grow_in_use(fleet, alice, carol):
    for workspace in ("atelier", "labo"):
        declare(fleet, {f"workspaces.{workspace}.vault_size": "400M"})
    fleet.apply()
    for machine in (alice, carol):
        assert 350 < int(machine.out("df -BM --output=size /home/agent/kb").split()[1][:-1]) <= 400


def test_a_rename_with_a_resize_a_new_key_and_a_role_of_the_operators(fleet, connect, carol, word, tmp_path):
    """One restart serves them all. The new name and key also make the VM a new cloud-init instance."""
    assert not carol.call("write_note", path=f"{word}.md", content="Kept across the rename.").is_error
    before = fleet.state().agent(carol.key)
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks/main.yml").write_text(textwrap.dedent(OWN_ROLE))
    os.environ["CAROLS_KEY"] = word
    own = {"memory": "1280M", "disk": "5G", "roles": [str(tmp_path)], "clients": ["hermes"]}
    own["vars"] = {"model_key": "{{ lookup('env', 'CAROLS_KEY') }}"}
    renamed = {"renamed_from": "labo", "vault_size": "400M", "agents": {"carol": own}}
    fleet.path.write_text(add_workspace(remove_workspace(fleet.path.read_text(), "labo"), "labo-2", renamed))
    declare(fleet, {"ssh.operators.second": public_key(2)})
    carol.guest.close()
    fleet.apply()

    after, moved = fleet.state().agent("labo-2/carol"), connect("labo-2/carol")
    assert (after.vmid, after.host_key) == (before.vmid, before.host_key)
    assert "Kept across the rename" in moved.call("read_note", path=f"{word}.md").text
    assert fleet.vaults.log("labo-2", f"{word}.md")
    assert moved.out("hostname; cat /home/agent/.model-key").split() == ["labo-2-carol", word]
    assert int(moved.out("free -m").split()[7]) > 1100
    assert int(moved.out("df -BM --output=size /").split()[1][:-1]) > 4500
    assert moved.succeeds("grep -q /usr/local/bin/kb /home/agent/.hermes/config.yaml")
    assert public_key(2) in connect("atelier/alice").out("cat /root/.ssh/authorized_keys")


def test_a_vm_whose_export_is_gone_is_destroyed_and_its_vault_archived(fleet, node):
    node.run("rm /etc/exports.d/kbfleet-labo-2.exports; exportfs -ra")
    vmid = fleet.state().agent("labo-2/carol").vmid
    fleet.remove_workspace("labo-2")
    (archive,) = fleet.state().archives
    assert f"{vmid}" not in kbfleet("lab", "status").stdout.partition("Running VMs")[2].splitlines()[0]
    assert node.succeeds(f"lvs pve/{archive.volume} && test -d /var/lib/kbfleet/archive/{archive.volume}")
    assert not node.succeeds("test -e /data/vaults/labo-2")


def test_sign_ups_run_side_by_side_and_the_first_takes_the_spare(fleet, node, connect):
    declare(fleet, {"spares": 1})
    fleet.fill_spares()
    ((name, spare),) = fleet.state().spares.items()
    with fleet.connector.connect(fleet.config) as connections:
        waiting = guest_of(connections.machines, fleet.state(), AgentKey(f"{SPARES}/{name}"))
        assert not any(waiting.reaches(*target) for target in (WEB, LAN_HOST))
        boot = waiting.shell.run(["cat", BOOT_ID]).stdout.decode().strip()
    assert spare.vm.address + "(" not in node.out("cat /var/lib/nfs/etab")

    with ThreadPoolExecutor() as pool:
        other = pool.submit(fleet.create_workspace, "brio", vault_size="64M")
        assert sign_up(Path(fleet.path), "acme").healthy and other.result().changed
    assistant = connect("acme/assistant")
    assert assistant.out(f"cat {BOOT_ID}; hostname").split() == [boot, "acme-assistant"]
    assert "Welcome acme" in assistant.call("read_note", path="_workspace/task-history.md").text
    assert not assistant.guest.reaches(*WEB)
    # The next test's agent takes the replacement.
    eventually(lambda: any(one.ready for one in fleet.state().spares.values()), seconds=400, every=5)


def test_an_erased_workspace_leaves_no_trace_on_the_node(fleet, node, connect, word):
    """Its name is a UUID. That name, its key, its description and its notes all hold the same ten digits."""
    name, search = (
        f"{word[1:9]}-0000-4000-8000-00{word[1:]}",
        "grep -rlsF {} /etc /var/lib /var/spool /data /root /tmp /run --exclude-dir=journal",
    )
    person = {"dan": public_key(3)}
    declare(fleet, {"spares": 0})
    settings = {"description": word, "people": person, "services": ["anthropic"], "egress": "internet"}
    settings["schedules"] = {"yearly": {"calendar": "yearly", "prompt": word}}
    fleet.create_workspace(name, agents={"dan": {"program": {"command": "cat"}}}, **settings)
    assert fleet.tasks.run(name, word).answer == word
    fleet.set_secret("anthropic", f"lab-key-{word}", workspace=name)
    dan = connect(f"{name}/dan")
    assert dan.guest.reaches(*WEB)  # it was a spare, with no egress
    dan.call("write_note", path="private.md", content=word)
    dan.run(
        f". /etc/profile.d/kbfleet.sh; curl -s $ANTHROPIC_BASE_URL/closed; echo {word} > ~agent/kb/run.sh"
    )
    eventually(lambda: fleet.usage(name) and fleet.vaults.quarantine(name))
    others = fleet.usage("atelier")
    assert "/private.md" in node.out(search.format(word[1:]), check=False, timeout=300)
    fleet.remove_workspace(name, delete_vault=True)
    # The account tools keep each of their files' previous version, under a name that ends in a dash.
    assert [
        path
        for path in node.out(search.format(word[1:]), check=False, timeout=300).split()
        if path[-1] != "-"
    ] == []
    assert (
        node.out(
            f"find /etc /etc/pve /var /data /run -xdev -name '*{word[1:]}*'; losetup -l | grep {word[1:]}",
            check=False,
        )
        == ""
    )
    assert fleet.usage("atelier") == others != []


def test_destroy_keeps_the_vaults_that_are_not_named(fleet, node, proxmox):
    (archive,) = fleet.state().archives
    fleet.carry_out(changes.destroy(["acme", "brio", "labo-2"], remove_network=True), allow=["sdn"])
    assert proxmox.get("/cluster/resources", type="vm") == []
    assert node.out("ls /data/vaults; cat /var/lib/nfs/etab; ls /var/lib/kbfleet/archive") == "atelier"
    assert node.succeeds("test -s /data/vaults/atelier/lessons-learned/nfs-timeout-pendant-deploy.md")
    assert not node.succeeds(f"lvs pve/{archive.volume}")


def test_uninstall_leaves_nothing_of_kbfleet_on_the_node(fleet, node):
    fleet.destroy(delete_vaults=["atelier"], uninstall=True)
    ours = "kbfleet|kbvault|kb-(keeper|gateway|proxy|backup)|vaults"
    places = (
        "find /etc{,/pve} /opt /usr/local /var/lib /data -xdev; systemctl list-units --plain --state=active"
    )
    assert node.out(f"{{ {places}; getent passwd; getent group; }} | grep -E '{ours}'", check=False) == ""
