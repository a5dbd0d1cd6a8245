"""What goes wrong under a fleet in use. Each test leaves the lab's fleet healthy."""

import pytest

from kbfleet.domain.network import sdn_name
from kbfleet.errors import HostKeyError
from kbfleet.machines.scripts.forged_frames import BYPASS, TAGS
from kblab import lifecycle
from kblab.vms import addresses
from tests.support.live import appending, declare, eventually

KB = "/home/agent/kb"
HOLD_THE_LOCK = (
    "import fcntl, time; lock = open('/home/agent/kb/.kb/lock', 'r+'); fcntl.lockf(lock, fcntl.LOCK_EX);"
    "print('held', flush=True); time.sleep(900)"
)


def writes(machine, path):
    return not machine.call("write_note", path=path, content="text", mode="append").is_error


def test_one_full_vault_does_not_affect_another(fleet, node, alice, carol, word):
    # On the node and where the keeper does not look: through NFS this would take minutes.
    filler = f"/data/vaults/{alice.workspace}/.obsidian/{word}"
    node.run(f"mkdir {filler}; fallocate -l 1G {filler}/a; cat /dev/zero > {filler}/b", check=False)
    try:
        refused = alice.call("write_note", path=f"{word}.md", content="x" * 200_000)
        assert (refused.is_error, "full" in refused.text) == (True, True)
        assert writes(carol, f"{word}.md")
    finally:
        node.run(f"rm -f {filler}/*")
    eventually(lambda: writes(alice, f"{word}.md"))


def test_an_unmounted_volume_is_refused_and_nothing_lands_beneath_it(fleet, node, carol, word):
    path = f"/data/vaults/{carol.workspace}"
    carol.run("systemctl stop home-agent-kb.timer home-agent-kb.mount")
    node.run(f"systemctl stop kb-keeper@{carol.workspace}; umount --lazy {path}; exportfs -f")
    assert not carol.succeeds("systemctl start home-agent-kb.mount")
    assert not node.succeeds(f"touch {path}/stray.md")
    assert node.out(f"ls -A {path}") == ""
    assert f"vault {carol.workspace}" in [step.subject for step in fleet.plan().steps]
    fleet.apply(deep=True)
    assert writes(carol, f"{word}.md")


def test_a_changed_host_key_is_refused(fleet, bob):
    key = "/etc/ssh/ssh_host_ed25519_key"
    bob.run(f"mv {key} {key}.true; ssh-keygen -q -t ed25519 -N '' -f {key} <<< y; systemctl restart ssh")
    try:
        with fleet.guest(bob.key) as again, pytest.raises(HostKeyError, match="not the pinned one"):
            again.greet()
    finally:
        bob.run(f"mv {key}.true {key}; ssh-keygen -y -f {key} > {key}.pub; systemctl restart ssh")


def test_tagged_frames_pass_without_the_option_and_apply_stops_them_with_no_restart(fleet, node, bob):
    def breaches():
        return next(verdict.breaches for verdict in fleet.verify() if verdict.name == "no-forged-frames")

    boot_id = bob.out("cat /proc/sys/kernel/random/boot_id")
    node.run(f"sed -i /layer2_protocols/d /etc/pve/firewall/{fleet.state().agent(bob.key).vmid}.fw")
    eventually(lambda: bob.guest.forged_frames(node.address, [f"10.77.2.{n}" for n in range(8)], 10))
    assert set(breaches()) == {
        f"{bob.key}: the node received forged {kind}, {tagging}"
        for kind in ("ARP", "IP")
        for tagging in TAGS
        if TAGS[tagging]
    }
    assert [step.subject for step in fleet.plan().steps] == [f"vm {bob.key}", f"agent {bob.key}"]
    fleet.apply()
    assert (breaches(), bob.out("cat /proc/sys/kernel/random/boot_id")) == ((), boot_id)


def test_a_vm_reaches_the_node_through_its_firewall_bridge_once_the_filter_is_gone(fleet, node, bob):
    def arriving():
        return bob.guest.forged_frames(node.address, [f"10.77.2.{n}" for n in range(8)], 10)

    node.run("systemctl stop kb-filter.timer kb-filter.service; nft 'flush table arp kbfleet'")
    assert arriving() == [BYPASS]
    assert [outcome.subject for outcome in fleet.apply().outcomes] == ["packet filter pve"]
    assert arriving() == []


def test_the_gateways_mac_does_not_follow_the_vms_ports(fleet, node):
    bridge = sdn_name(fleet.config)

    def follows_a_new_port(name):
        show = f"cat /sys/class/net/{name}/address"
        plug = f"ip link add lowest address 00:00:00:00:00:02 master {name} type dummy"
        before, after = node.out(f"{show}; {plug}; {show}; ip link delete lowest").split()
        return before != after

    node.run("ip link add unpinned type bridge")
    assert (follows_a_new_port("unpinned"), follows_a_new_port(bridge)) == (True, False)
    node.run("ip link delete unpinned")


def test_nat_works_on_an_uplink_that_is_no_bridge(fleet, node, carol):
    """The uplink stays so, and the power cut below shows that the repair lasts."""
    declare(fleet, {f"workspaces.{carol.workspace}.egress": "internet"})
    fleet.apply()
    node.run("touch /etc/network/plain-uplink; sync; echo 0 > /proc/sys/net/ipv4/conf/vmbr0/forwarding")
    assert not carol.guest.reaches(addresses.WEB, 80)
    assert [step.details[-1] for step in fleet.plan().steps] == ["turn on IP forwarding on vmbr0"]
    fleet.apply()
    eventually(lambda: carol.guest.reaches(addresses.WEB, 80))


def test_a_vm_is_killed_while_it_holds_the_lock(fleet, node, alice, bob, word):
    holder = bob.shell.start(["python3", "-c", HOLD_THE_LOCK])
    assert holder.read_line(60) == "held"
    granted = node.out("grep -h '\\.kb/lock' /proc/fs/nfsd/clients/*/states")
    assert ("type: lock" in granted, "type: deleg" in granted) == (True, False)
    assert not writes(alice, f"{word}.md")
    lifecycle.kill_vm(fleet.state().agent(bob.key).vmid)
    bob.guest.close()
    eventually(lambda: writes(alice, f"{word}.md"), seconds=300)
    fleet.apply()
    assert writes(bob, f"{word}.md")


def test_no_acknowledged_write_is_lost_to_an_nfs_restart_and_a_power_cut(
    fleet, node, alice, bob, carol, word
):
    path = f"memories/{word}.md"
    task = fleet.tasks.run(bob.workspace, "bob", f"echo first >> {word}; echo begun; sleep 9999", detach=True)
    assert next(fleet.tasks.logs(bob.workspace, task.id, follow=True)) == "begun\n"
    waiting = [fleet.tasks.run(bob.workspace, "bob", f"echo {n} >> {word}", detach=True).id for n in range(5)]
    with appending([alice, bob], path) as acknowledged:
        eventually(lambda: len(acknowledged) > 5)
        node.run("systemctl restart nfs-server")
        before = len(acknowledged)
        eventually(lambda: len({line.split()[1] for line in acknowledged[before + 5 :]}) == 2, seconds=300)
        lifecycle.cut_power()
        fleet.close()
    carol.guest.close()
    lifecycle.restore_power()
    eventually(lambda: all(agent.mcp for team in fleet.status().workspaces for agent in team.agents), 800, 20)
    status = fleet.status()
    assert (status.drift, [team.keeper for team in status.workspaces]) == ((), [True, True])
    assert set(acknowledged) <= set(bob.out(f"cat {KB}/{path}").splitlines())
    assert fleet.tasks.wait(bob.workspace, task.id).outcome == "interrupted"
    assert [fleet.tasks.wait(bob.workspace, one).outcome for one in waiting] == ["done"] * 5
    assert bob.out(f"cat /home/agent/work/{word}").split()[-5:] == list("01234")
