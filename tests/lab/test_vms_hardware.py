"""From a VM's configuration to QEMU's command line, with nothing booted."""

from itertools import pairwise
from pathlib import Path

import pytest

from kblab.api.model.hardware import devices_of
from kblab.api.model.vm import Vm
from kblab.backend import BackendError
from kblab.vms.machine import Hardware, command_line

DISK, CLOUD_INIT = "local-lvm:vm-100-disk-0,size=3G", "local-lvm:vm-100-cloudinit,media=cdrom"


def options(config, *, kvm=False):
    devices = devices_of(Vm(100, "pve", config)) if config else None
    hardware = Hardware(Path("vmlinux"), 1, 512, Path("disk.qcow2"), [], Path("cidata.iso"), [], devices)
    return list(pairwise(command_line(hardware, {"monitor": 3}, Path("console"), kvm=kvm)))


def values(option, config, **more):
    return [value for name, value in options(config, **more) if name == option]


def test_only_a_vm_with_no_devices_has_its_kernel_booted_directly():
    assert values("-kernel", None) == ["vmlinux"]
    assert values("-kernel", {"scsi0": DISK}) == []


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (
            {"scsihw": "virtio-scsi-single", "scsi0": DISK, "scsi1": CLOUD_INIT, "boot": "order=scsi0"},
            [
                "virtio-scsi-pci,id=scsihw0",
                "virtio-scsi-pci,id=scsihw1",
                "scsi-hd,bus=scsihw0.0,scsi-id=0,lun=0,bootindex=0,drive=root",
                "scsi-cd,bus=scsihw1.0,scsi-id=0,lun=1,drive=second",
            ],
        ),
        (
            {"scsi0": DISK, "scsi1": CLOUD_INIT},
            [
                "lsi53c895a,id=scsihw0",
                "scsi-hd,bus=scsihw0.0,scsi-id=0,bootindex=0,drive=root",
                "scsi-cd,bus=scsihw0.0,scsi-id=1,drive=second",
            ],
        ),
        (
            {"virtio0": DISK, "ide2": CLOUD_INIT, "boot": "order=ide2;virtio0"},
            ["virtio-blk-pci,bootindex=1,drive=root", "ide-cd,bus=ide.1,unit=0,bootindex=0,drive=second"],
        ),
        (
            {"sata0": DISK, "sata1": CLOUD_INIT, "boot": "order=net0"},
            ["ahci,id=ahci0", "ide-hd,bus=ahci0.0,drive=root", "ide-cd,bus=ahci0.1,drive=second"],
        ),
    ],
)
def test_drives_sit_where_the_configuration_puts_them(config, expected):
    assert values("-device", config) == ["VGA", *expected, "virtio-serial-pci,max_ports=4"]


def test_a_serial_display_leaves_no_display_device():
    assert values("-serial", {"scsi0": DISK}) == []
    config = {"scsi0": DISK, "serial0": "socket", "vga": "serial0"}
    assert values("-serial", config) == ["chardev:console"]
    assert "VGA" not in values("-device", config)


@pytest.mark.parametrize(
    ("config", "kvm", "expected"),
    [
        ({}, False, "kvm64"),
        ({"cpu": "x86-64-v2-AES"}, True, "qemu64,+popcnt,+pni,+sse4.1,+sse4.2,+ssse3,+aes"),
        ({"cpu": "cputype=host"}, True, "host"),
        ({"cpu": "host"}, False, "max"),
    ],
)
def test_the_cpu_is_the_one_named(config, kvm, expected):
    assert values("-cpu", {"scsi0": DISK, **config}, kvm=kvm) == [expected]


def test_uefi_is_refused_and_not_played_by_another_firmware():
    with pytest.raises(BackendError, match="no ovmf firmware"):
        options({"scsi0": DISK, "bios": "ovmf"})
