"""The real VM-side class, its scripts and the probes, on a temporary root and loopback sockets."""

import hashlib
import json
import socket
import struct
from unittest.mock import Mock

import pytest

from kbfleet.domain.observed import GuestFacts
from kbfleet.machines.guest import Guest
from kbfleet.machines.scripts import forged_frames, python_script
from kbfleet.workflows.verify.promises import PROMISES, Findings, ProbeResults

SOURCE, VAULT = "10.77.0.1:/data/vaults/w", "/home/agent/kb"
TOKEN = "0a1b2c3d-1111-2222-3333-444455556666"


@pytest.fixture
def guest(machine):
    return Guest(machine)


@pytest.fixture
def open_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


def test_the_vault_is_mounted_once_and_again_when_its_source_changes(guest, machine):
    assert guest.facts(SOURCE) == GuestFacts()
    guest.mount(SOURCE)
    guest.mount(SOURCE)
    assert machine.calls("umount", "chattr", "systemctl daemon") == [f"chattr +i {VAULT}"]
    assert (guest.facts(SOURCE).mounted, guest.facts(f"{SOURCE}2").mounted) == (True, False)
    guest.mount(f"{SOURCE}2")
    assert [call.split()[0] for call in machine.calls("umount", "systemctl daemon")] == [
        "systemctl",
        "umount",
    ]
    assert guest.facts(f"{SOURCE}2").mounted


def test_a_mount_that_has_lost_noexec_does_not_count_and_is_made_again(guest, machine):
    guest.mount(SOURCE)
    machine.put({"proc/mounts": machine.read("proc/mounts").replace("noexec,", "")})
    assert not guest.facts(SOURCE).mounted
    guest.mount(SOURCE)
    assert guest.facts(SOURCE).mounted


def test_the_facts_name_the_installed_release_and_its_service(guest, machine):
    machine.put({"opt/kbvault/0123456789ab-py3.13/kb": "", "active/kbvault.service": ""})
    (machine.root / "usr/local/bin/kb").unlink()
    (machine.root / "usr/local/bin/kb").symlink_to(machine.root / "opt/kbvault/0123456789ab-py3.13/kb")
    assert guest.facts(SOURCE) == GuestFacts(package="0123456789ab", service=True)


def test_a_sealed_template_has_no_identity_and_no_first_boot(guest, machine):
    identity = ("etc/ssh/ssh_host_ed25519_key", "root/.ssh/authorized_keys", "var/cache/kbvault/index")
    machine.put(dict.fromkeys((*identity, "etc/machine-id", "etc/ssh/sshd_config"), "0123\n"))
    guest.seal()
    assert [path for path in identity if (machine.root / path).exists()] == []
    assert (
        machine.read("etc/machine-id") == ""
    )  # missing or "uninitialized", it would start systemd-firstboot
    assert machine.read("etc/ssh/sshd_config") == "0123\n"


def test_the_system_is_read_from_os_release(guest, machine):
    machine.put({"etc/os-release": 'PRETTY_NAME="Ubuntu 24.04 LTS"\nID=ubuntu\nVERSION_ID="24.04"\n'})
    assert guest.os_release() == {"PRETTY_NAME": "Ubuntu 24.04 LTS", "ID": "ubuntu", "VERSION_ID": "24.04"}


def test_one_mirror_that_answers_is_enough_and_a_proxy_stands_for_all(guest, machine, open_port, closed_port):
    listed, closed = "etc/apt/mirrors/debian.list", f"http://127.0.0.1:{closed_port}/debian"
    machine.put({"answers/apt-get": f"echo mirror+file:/{listed} file:/srv/debs", listed: f"{closed}\n"})
    assert guest.mirror_obstacle(30) == f"has no route to 127.0.0.1, port {closed_port} (Connection refused)"
    machine.put({listed: f"{closed}\tpriority:1\nhttp://127.0.0.1:{open_port}/debian\n"})
    assert guest.mirror_obstacle(30) == ""
    machine.put({"answers/apt-config": f"echo {closed}"})
    assert guest.mirror_obstacle(30).startswith("has no route")


def test_an_image_that_has_the_packages_needs_no_mirror(guest, machine, closed_port):
    machine.put({"answers/apt-get": f"echo http://127.0.0.1:{closed_port}/debian"})
    for name in ("qemu-ga", "mount.nfs4"):
        (machine.root / "bin" / name).symlink_to("/bin/true")
    assert guest.mirror_obstacle(30) == ""


def broken_promises(machine, server_port, **asked):
    """Run the real probes. Any address of 127.0.0.0/8 can be borrowed; one from elsewhere cannot be bound."""
    machine.put({"answers/ip": "[ $1 != -o ] || echo local 127.0.0.1 dev lo"})
    defaults = {"vault": VAULT, "server": ["127.0.0.1", server_port], "wait": 30, "other_vaults": [SOURCE]}
    answer = machine.run(python_script("probes", json.dumps(defaults | asked))).stdout
    seen = ProbeResults(
        Findings.model_validate_json(answer), [], {hashlib.sha256(TOKEN.encode()).hexdigest()}
    )
    return {name: breaches for name, promise in PROMISES.items() if (breaches := promise.breaches(seen))}


def test_the_probes_see_every_breach_and_leave_nothing_behind(machine, open_port, closed_port):
    note = f"{VAULT[1:]}/_workspace/workspace.md"
    machine.put(
        {note: TOKEN, "root/token": f"user!name={TOKEN}\n", "proc/mounts": f"x {VAULT} nfs4 rw,nosuid 0 0\n"}
    )
    endpoints = {"node ssh": ["127.0.0.1", open_port], "agent bob": ["127.0.0.1", closed_port]}
    broken = broken_promises(machine, open_port, endpoints=endpoints, borrowed="127.0.0.9")
    broken.pop("no-execution", None)  # depends on how this computer mounts its temporary folder
    assert broken == {
        "mount-options": [f"the mount lacks {option}" for option in ("nodev", "noexec", "nosymfollow")],
        "platform-folder": [
            f"root can {what} there" for what in ("open a file for writing", "change a mode", "create a file")
        ],
        "own-vault-only": [f"it mounts {SOURCE}"],
        "own-address-only": ["it reaches the NFS server from another address"],
        "no-node-access": ["it reaches node ssh"],
        "no-credentials": [f"{machine.root}/root/token holds one"],
    }
    assert machine.calls("ip address")[-1] == "ip address del 127.0.0.9/32 dev lo"
    assert [path.name for path in (machine.root / note).parent.iterdir()] == ["workspace.md"]


def test_a_vm_with_no_mount_and_no_network_proves_nothing(machine, closed_port):
    machine.put({"answers/unshare": "exit 32"})
    broken = broken_promises(machine, closed_port, endpoints={}, borrowed="127.0.0.9")
    assert set(PROMISES) - set(broken) == {"no-credentials", "no-forged-frames"}
    assert all(breaches[0].startswith(("not shown", "the mount lacks")) for breaches in broken.values())


class Node:
    """Stands for the VM's packet socket, with a node behind a filter. tests/vms sends real frames."""

    OWN, ADDRESS = socket.inet_aton("10.77.0.3"), socket.inet_aton("10.77.0.1")

    def __init__(self, passes):
        self.passes, self.answers = passes, []
        self.settimeout, self.getsockname = Mock(), lambda: ("eth0", 0, 0, 1, bytes(6))

    def send(self, frame):
        payload, tags = frame[12:], 0
        while payload[:2] in (b"\x81\x00", b"\x88\xa8"):
            payload, tags = payload[4:], tags + 1
        is_arp = payload[:2] == b"\x08\x06"
        source = payload[16:20] if is_arp else payload[14:18]
        assert is_arp or sum(struct.unpack("!10H", payload[2:22])) % 0xFFFF == 0
        if self.passes(source == self.OWN, tags, is_arp):
            self.answers.append(bytes(12) + forged_frames.arp_request(bytes(6), self.ADDRESS, source))

    def recv(self, _size):
        if not self.answers:
            raise TimeoutError
        return self.answers.pop(0)


@pytest.mark.parametrize(
    ("passes", "expected"),
    [
        (lambda honest, tags, is_arp: honest, []),
        (lambda honest, tags, is_arp: False, None),
        (lambda honest, tags, is_arp: honest or (is_arp and not tags), ["forged ARP, untagged"]),
        (
            lambda honest, tags, is_arp: honest or tags == 2,
            ["forged ARP, tagged twice with VLAN 0", "forged IP, tagged twice with VLAN 0"],
        ),
    ],
)
def test_the_frame_probe_names_what_arrived(passes, expected):
    link = forged_frames.RawLink(Node(passes), Node.OWN, Node.ADDRESS)
    assert forged_frames.received_frames(link, [f"10.77.3.{n}" for n in range(8)], 30) == expected


def test_a_frame_probe_that_answers_nonsense_proves_nothing():
    shell = Mock(**{"run.return_value.stdout": b'{"all": "fine"}'})
    assert Guest(shell).forged_frames("10.77.0.1", ["10.77.3.1"], 1) is None
