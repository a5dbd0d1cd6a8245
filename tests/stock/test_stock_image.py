"""An agent made from the untrimmed image. The tests follow one another, and two of them restart it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from kbfleet.demo import lab
from tests.support.live import eventually, vm_path

GIB = 1 << 30
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


@pytest.fixture(scope="module")
def alice(connect):
    return connect("atelier/alice")


def kbfleet(*arguments):
    done = subprocess.run([sys.executable, "-m", "kbfleet", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def root_size(machine):
    return int(machine.out("findmnt --bytes --noheadings --output SIZE /"))


def test_it_booted_through_grub_and_an_initramfs(fleet, alice):
    console = Path(lab.status().info.logs, f"vm-{fleet.state().agent(alice.key).vmid}.log").read_bytes()
    assert b"GNU GRUB" in console
    assert b"Run /init as init process" in console
    assert alice.out("cat /proc/cmdline").startswith("BOOT_IMAGE=/boot/vmlinuz-")
    assert alice.out("lsblk --noheadings --raw --output PARTTYPENAME /dev/sda").split("\n") == [
        r"Linux\x20root\x20(x86-64)",
        r"BIOS\x20boot",
        r"EFI\x20System",
    ]


def test_it_has_the_hardware_that_its_configuration_names(alice):
    assert alice.out("findmnt --noheadings --output SOURCE /") == "/dev/sda1"
    assert alice.out("blkid --label cidata") == "/dev/sr0"
    # virtio-scsi-single gives each drive a controller of its own.
    assert alice.out("cat /sys/class/scsi_host/*/proc_name").split().count("virtio_scsi") == 2
    assert "0x030000" in alice.out("cat /sys/bus/pci/devices/*/class").split(), "no VGA display"
    flags = set(alice.out("grep -m1 ^flags /proc/cpuinfo").split())
    assert flags & {"aes", "sse4_2", "popcnt", "avx", "rdrand"} == {"aes", "sse4_2", "popcnt"}


def test_the_stock_services_run_and_none_has_failed(alice):
    state = alice.out("systemctl is-system-running --wait", check=False, timeout=600)
    assert state == "running", alice.out("systemctl --failed")
    units = ("apt-daily.timer", "apt-daily-upgrade.timer", "unattended-upgrades.service")
    assert alice.out(f"systemctl is-active {' '.join(units)}").split() == ["active"] * len(units)
    assert json.loads(alice.out("cat /run/cloud-init/result.json"))["v1"]["errors"] == []


def test_the_disk_and_the_root_filesystem_grow(fleet, proxmox, alice):
    assert 3.5 * GIB < root_size(alice) < 4 * GIB  # the image has 3 GiB, and the fleet file asks for 4
    proxmox.put(f"{vm_path(fleet, alice.key)}/resize", disk="scsi0", size="5G")
    eventually(lambda: int(alice.out("blockdev --getsize64 /dev/sda")) == 5 * GIB)

    alice.guest.close()
    kbfleet("agent", "resize", "alice", "--disk", "6G", "--yes")
    assert 5.5 * GIB < root_size(alice) < 6 * GIB


def test_the_vault_and_its_server_return_after_a_reboot(alice, word):
    alice.run(f"echo {word} > /home/agent/kb/kept.md", agent=True)
    before = alice.out(BOOT_ID)
    alice.run("systemd-run --on-active=1 --timer-property=AccuracySec=1 systemctl reboot")
    alice.guest.close()
    eventually(lambda: alice.out(BOOT_ID, timeout=30) != before, seconds=1200, every=5)
    eventually(lambda: word in alice.call("read_note", path="kept.md").text, seconds=600, every=3)
    assert alice.out("findmnt --noheadings --output FSTYPE /home/agent/kb") == "nfs4"


def test_the_isolation_holds_and_nothing_has_drifted():
    promises = json.loads(kbfleet("verify", "--json"))["promises"]
    assert {promise["held"] for promise in promises} == {True}
    kbfleet("plan", "--check")
