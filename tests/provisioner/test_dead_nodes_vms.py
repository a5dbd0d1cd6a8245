"""A dead node's VMs are read from their files, and taken by moving those."""

import random
from urllib.parse import quote

import pytest

from kbfleet.domain.marks import QUARANTINE_LINE, Mark
from kbfleet.errors import CommandError
from kbfleet.machines.node import NodeMachine
from kbfleet.proxmox.vm_files import stranded_vm
from kbfleet.util.clock import Clock

MARK = Mark("studio", 101, "abc", "labo/carol")
SETTINGS = "ide2: none,media=cdrom\nscsi0: ceph:base-100-disk-0/vm-101-disk-0,size=20G\nscsihw: virtio\n"
SECTIONS = "\n[PENDING]\nscsi2: local-lvm:vm-101-disk-1\n\n[old]\n#kbfleet/1 quarantined\n"


def test_a_file_reads_as_the_api_would_show_it_whatever_an_operator_wrote_in_the_description():
    rng = random.Random(26)
    for _ in range(200):
        own = ["".join(rng.choices("é[]#:% a\t語", k=rng.randrange(8))) for _ in range(3)]
        lines = [*own, str(MARK), *[QUARANTINE_LINE] * rng.randrange(2)]
        rng.shuffle(lines)
        text = "".join(f"#{quote(line, safe=' =/[]#')}\n" for line in lines) + SETTINGS + SECTIONS
        vm = stranded_vm(text, "b", 101, "studio")
        assert (vm.config["description"], vm.mark, vm.storages) == ("\n".join(lines), MARK, {"ceph"})
        assert vm.quarantined == (QUARANTINE_LINE in lines)


@pytest.mark.parametrize("text", ["", SETTINGS, f"#{MARK}\n".replace("studio", "lycee"), f"[old]\n#{MARK}\n"])
def test_a_vm_without_the_fleets_mark_is_not_ours(text):
    assert stranded_vm(text, "b", 101, "studio") is None


def test_a_vm_is_taken_once_and_only_if_it_is_there(machine):
    machine.put({f"etc/pve/nodes/b/qemu-server/{vmid}.conf": f"é {vmid}" for vmid in (101, 102)})
    node = NodeMachine(machine, "studio", Clock())
    assert node.vm_files("b", [101, 103]) == {101: "é 101"}
    for _ in range(2):
        node.take_vm(101, "b", "a")
    assert (node.vm_files("a", [101, 102]), node.vm_files("b", [101, 102])) == (
        {101: "é 101"},
        {102: "é 102"},
    )
    with pytest.raises(CommandError, match=r"103\.conf"):
        node.take_vm(103, "b", "a")


def test_a_vm_that_is_taken_loses_its_lock(machine):
    machine.put({"etc/pve/nodes/b/qemu-server/101.conf": "#é\ncores: 2\nlock: backup\nname: a\n"})
    node = NodeMachine(machine, "studio", Clock())
    node.take_vm(101, "b", "a")
    assert node.vm_files("a", [101]) == {101: "#é\ncores: 2\nname: a\n"}
