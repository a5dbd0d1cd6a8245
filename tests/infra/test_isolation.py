"""What root on a VM cannot do."""

import pytest

from kbfleet.workflows.verify.promises import PROMISES
from tests.support.live import eventually, vm_path

SPOOFING_ATTEMPTS = 5  # with the firewall on and off alike: the neighbour may win its address back meanwhile
# The VM's own mount goes first: the kernel would reuse its connection, and with it its true address.
TAKE_ADDRESS_AND_MOUNT = """
systemctl stop home-agent-kb.timer kbvault home-agent-kb.mount
ip address add {address}/32 dev eth0
ip route add {server}/32 dev eth0 src {address}
ip neighbour flush all
timeout -s KILL 12 unshare --mount sh -c \
    'mount -t nfs4 -o ro,soft,retry=0,timeo=50 {server}:/data/vaults/{workspace} /mnt && ls /mnt; umount /mnt'
ip route del {server}/32
ip address del {address}/32 dev eth0
"""


@pytest.fixture(scope="module")
def verdicts(fleet):
    return {verdict.name: verdict for verdict in fleet.verify()}


@pytest.mark.parametrize("name", [*PROMISES, "exports"])
def test_promise(verdicts, name):
    assert verdicts[name].breaches == ()


def test_a_binary_in_the_vault_does_not_run(alice, word):
    # Named as an editor's temporary file, which the keeper leaves alone for a while.
    copy = f"/home/agent/kb/{word}.tmp"
    result = alice.run(
        f"install -m 775 /bin/true {copy} && {copy}; status=$?; rm -f {copy}; exit $status", check=False
    )
    assert (result.status, "Permission denied" in result.stderr) == (126, True)


@pytest.mark.parametrize(
    "attack",
    [
        "echo x >> _workspace/workspace.md",
        "touch _workspace/new.md",
        "rm -f _workspace/workspace.md",
        "mv _workspace elsewhere",
        "chmod 777 _workspace",
    ],
)
def test_root_cannot_change_the_platforms_folder(alice, attack):
    result = alice.run(f"cd /home/agent/kb && {attack}", check=False)
    assert result.status != 0
    assert "Permission denied" in result.stderr or "Operation not permitted" in result.stderr


@pytest.mark.disruptive
def test_a_neighbours_address_opens_its_vault_only_when_the_firewall_is_off(
    fleet, proxmox, node, alice, carol
):
    def lists_the_vault():
        script = TAKE_ADDRESS_AND_MOUNT.format(
            address=alice.address, server=node.address, workspace=alice.workspace
        )
        return any("_workspace" in carol.out(script, check=False) for _ in range(SPOOFING_ATTEMPTS))

    options = f"{vm_path(fleet, carol.key)}/firewall/options"
    try:
        assert not lists_the_vault()
        proxmox.put(options, enable=0)
        eventually(lambda: carol.guest.reaches(node.address, 22))
        assert lists_the_vault()
        node.run(f"ip neighbour flush {alice.address}")
        broken = {verdict.name for verdict in fleet.verify() if not verdict.held}
        assert {"own-address-only", "no-forged-frames", "no-node-access", "exports"} <= broken
    finally:
        node.run(f"ip neighbour flush {alice.address}")
        carol.run("systemctl start kbvault")
        fleet.apply(deep=True)
    assert not carol.guest.reaches(node.address, 22)


@pytest.mark.disruptive
def test_nothing_can_be_written_beneath_the_mount_point(bob):
    bob.run("systemctl stop home-agent-kb.timer home-agent-kb.mount")
    try:
        assert not bob.succeeds("touch /home/agent/kb/lost.md")
        assert not bob.succeeds("mv /home/agent/kb /home/agent/aside", agent=True)
        assert bob.call("write_note", path="lost.md", content="x").is_error
    finally:
        bob.run("systemctl start home-agent-kb.timer")
    eventually(lambda: not bob.call("list_notes").is_error, every=3)


@pytest.mark.disruptive
def test_the_mount_returns_after_a_reboot(bob):
    boot_id = "cat /proc/sys/kernel/random/boot_id"
    before = bob.out(boot_id)
    bob.run("systemd-run --on-active=1 --timer-property=AccuracySec=1 systemctl reboot")
    bob.guest.close()
    eventually(lambda: bob.out(boot_id, timeout=10) != before, seconds=600, every=5)
    eventually(lambda: not bob.call("list_notes").is_error, seconds=300, every=3)
    assert "noexec" in bob.out("findmnt -no OPTIONS /home/agent/kb").split(",")
