"""Agents on different VMs share one memory."""

from concurrent.futures import ThreadPoolExecutor

from kbfleet.demo.scenario import NOTE, play_story
from tests.support.live import eventually


def test_the_demos_story(fleet, alice, bob, carol):
    alice.run(f"rm -f /home/agent/kb/{NOTE}")
    story = play_story(fleet, alice.key, bob.key, carol.key)
    assert NOTE in story.written
    assert NOTE in story.found
    assert NOTE not in story.stranger_found
    assert "mount.nfs4" in story.stranger_mount_error


def test_two_vms_appending_at_once_lose_nothing(alice, bob, node, word):
    path = f"memories/{word}.md"

    def append(machine):
        lines = [f"- {machine.key} {number}" for number in range(150)]
        with machine.guest.mcp() as session:
            for line in lines:
                result = session.call("write_note", path=path, content=line, mode="append")
                assert not result.is_error, result.text
        return lines

    with ThreadPoolExecutor() as pool:
        written = [line for lines in pool.map(append, (alice, bob)) for line in lines]
    stored = node.out(f"cat /data/vaults/{alice.workspace}/{path}")
    # A VM may show the previous version for a second after another's write.
    eventually(lambda: bob.out(f"cat /home/agent/kb/{path}") == stored, seconds=5)
    kept = [line for line in stored.splitlines() if line]
    assert sorted(kept) == sorted(written)
    assert len(kept) == 300


def test_clones_share_no_identity(alice, bob):
    identity = "cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub /etc/hostname"
    assert set(alice.out(identity).splitlines()).isdisjoint(bob.out(identity).splitlines())
