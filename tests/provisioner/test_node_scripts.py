"""The real node-side class and its scripts, on a temporary root."""

import re
from pathlib import Path

import pytest

from kbfleet.config.backings import parse_backing
from kbfleet.domain.state import WorkspaceRecord
from kbfleet.errors import CommandError
from kbfleet.machines import scripts
from kbfleet.machines.node import NodeMachine
from kbfleet.machines.scripts import python_script, script
from kbfleet.resources import render
from kbfleet.util.clock import Clock

MIB = 1 << 20
IP = """case "$*" in
    *route*) echo "203.0.113.1 via 192.0.2.1 dev eno1.40 src 192.0.2.10 uid 0" ;;
    *-4*) printf '%s: %s    inet %s scope global\\n' \\
        1 lo 127.0.0.1/8  4 eno1.40 192.0.2.10/24  5 kbnet 10.77.0.1/22  6 vmbr1 10.9.0.1/24 ;;
esac"""


@pytest.fixture
def host(machine):
    return NodeMachine(machine, "studio", Clock())


def record(backing, size=0):
    return WorkspaceRecord(node="pve", gid=70000, backing=backing, volume="kb-w-1", size=size)


@pytest.mark.parametrize(
    "path", sorted(Path(scripts.__file__).parent.glob("*.sh")), ids=lambda path: path.name
)
def test_a_script_names_no_path_outside_the_root(path):
    code = re.sub(r"(?m)(^|\s)#.*|'.*?'", "", path.read_text())
    assert set(re.findall(r"""(?:^|[\s=<>])["']?(/\w[\w/.-]*)""", code)) <= {"/dev/null"}


def test_a_script_that_forgets_the_root_cannot_write_to_the_system(machine):
    assert machine.run(["test", "-w", "/etc"], check=False).status == 1


def test_a_file_cut_short_never_replaces_the_old_one(machine):
    for text, size, status in ((b"one", 3, 0), (b"two", 3, 0), (b"thr", 5, 1)):
        command = script("write", "/é $(x)/state.json", size)
        assert machine.run(command, input=text, check=False).status == status
    assert machine.read("é $(x)/state.json") == "two"


def test_a_lock_names_its_holder_and_goes_with_its_connection(machine):
    first, second = (machine.start(python_script("locks", "/run/lock", name)) for name in ("Zoé", "second"))

    def ask(process):
        process.send_line('["atelier"]')
        return process.read_line(60)

    assert (ask(first), ask(second)) == ("held", "held by Zoé")
    first.close()
    assert "held" in iter(lambda: ask(second), None)
    second.close()


@pytest.mark.parametrize(
    ("backing", "making", "growing"),
    [
        (
            "loop",
            ["mkfs.ext4 -q -F -m 0 -b 4096 -i 8192 -E nodiscard /var/lib/kbfleet/volumes/kb-w-1.img.new"],
            ["losetup --set-capacity /dev/loop7", "resize2fs /dev/loop7"],
        ),
        (
            "lvm-thin:pve/data",
            [
                f"lvcreate -qq -y -T pve/data -V {MIB}b -n kb-w-1-new",
                "mkfs.ext4 -q -F -m 0 -b 4096 -i 8192 -E nodiscard /dev/pve/kb-w-1-new",
                "lvrename -qq /dev/pve/kb-w-1-new /dev/pve/kb-w-1",
            ],
            [f"lvextend -qq -L {2 * MIB}b /dev/pve/kb-w-1", "resize2fs /dev/pve/kb-w-1"],
        ),
        (
            "zfs:tank",
            [
                "zfs create -o mountpoint=legacy -o sharenfs=off -o acltype=posixacl -o xattr=sa "
                f"-o refquota={MIB} tank/kb-w-1"
            ],
            [f"zfs set refquota={2 * MIB} tank/kb-w-1"],
        ),
    ],
)
def test_a_volume_is_formatted_once_under_another_name_and_then_grown(
    host, machine, backing, making, growing
):
    changes = ("mkfs", "losetup", "resize2fs", "lvcreate", "lvrename", "lvextend", "zfs create", "zfs set")
    host.mount_vault("w", record(backing), MIB)
    assert machine.calls(*changes) == making
    host.mount_vault("w", record(backing, MIB), 2 * MIB)
    assert machine.calls(*changes) == growing
    kind = "zfs" if backing == "zfs:tank" else "ext4"
    assert f"kb-w-1{'.img' * (backing == 'loop')} /data/vaults/w {kind} " in machine.read("proc/mounts")


@pytest.mark.parametrize("backing", ["loop", "lvm-thin:pve/data", "zfs:tank"])
def test_a_volume_that_has_vanished_is_not_replaced_by_an_empty_one(host, machine, backing):
    with pytest.raises(CommandError, match="is gone"):
        host.mount_vault("w", record(backing, MIB), MIB)
    assert machine.calls("mkfs", "lvcreate", "zfs create", "systemctl") == []


@pytest.mark.parametrize("backing", ["loop", "lvm-thin:pve/data", "zfs:tank"])
def test_a_vault_is_mounted_after_any_dataset_that_it_may_lie_in(backing):
    kind = parse_backing(backing)
    unit = render("host/vault.mount.j2", workspace="w", device="d", path="/data/vaults/w", backing=kind)
    assert "After=zfs-import.target zfs-mount.service" in unit.splitlines()


@pytest.mark.parametrize("backing", ["loop", "lvm-thin:pve/data", "zfs:tank"])
def test_unmounting_keeps_the_volume_and_the_history_and_deleting_takes_only_those(host, machine, backing):
    def left():
        return sorted(path.name for path in machine.root.glob("v*/**/*") if "kb-" in path.name)

    host.mount_vault("w", record(backing), MIB)
    machine.put({"var/lib/kbfleet/keeper/w/log": "past", "volumes/kb-w-10": ""})
    host.unmount_vault("w", "/var/lib/kbfleet/archive/kb-w-1")
    assert (machine.read("var/lib/kbfleet/archive/kb-w-1/log"), len(left())) == ("past", 3)
    assert list((machine.root / "etc/systemd/system").iterdir()) == []
    host.delete_volume(backing, "kb-w-1")
    assert left() == ["kb-w-10"]


def test_an_export_that_the_server_does_not_take_up_is_an_error(host, machine):
    machine.put({"answers/exportfs": "echo 'exportfs: bad option' >&2; exit 1", "var/lib/nfs/etab": ""})
    with pytest.raises(CommandError, match="was not exported: exportfs: bad option"):
        host.export("w", "/data/vaults/w 10.77.0.3(rw)\n", ["10.77.0.3"])


def test_the_survey_of_a_node_in_use(host, machine):
    machine.put(
        {
            "answers/ip": IP,
            "active/nfs-server.service": "",
            "proc/fs/nfsd/versions": "+3 +4 +4.2\n",
            "proc/fs/nfsd/clients/7/info": 'clientid: 0x1\naddress: "10.77.0.3:812"\n',
            "proc/sys/net/ipv4/conf/kbnet/forwarding": "1\n",
            "proc/sys/net/ipv4/conf/eno1.40/forwarding": "0\n",
            "sys/class/net/kbnet/addr_assign_type": "1\n",
            "sys/class/net/kbnet/brif/fwpr101p0": "",
            "sys/class/net/vmbr1/brif/eno2": "",
            "data/vaults/old/note.md": "",
            "var/lib/kbfleet/keeper/w/status.json": '{"updated": 5}',
            "etc/kbfleet/workspaces/cut.json": '{"fle',
        }
    )
    facts = host.facts(["lvm-thin:pve/data", "lvm-thin:no/such", "zfs:tank", "zfs:none"])
    assert facts.addresses == {"192.0.2.10/24": "eno1.40", "10.77.0.1/22": "kbnet", "10.9.0.1/24": "vmbr1"}
    assert (facts.uplink, facts.forwarding, facts.stable_macs) == ("eno1.40", {"kbnet"}, {"vmbr1"})
    assert (facts.nfs_running, facts.nfsv3, facts.nfs_clients) == (True, True, {"10.77.0.3"})
    assert (facts.occupied, facts.other_exports) == ({"old"}, False)
    assert (facts.keeper_reports, facts.descriptions) == ({"w": {"updated": 5}}, {"cut": {}})
    assert facts.free == {"lvm-thin:pve/data": 750_000, "zfs:tank": 5000}

    host.enable_forwarding("eno1.40")
    machine.put({"sys/class/net/kbnet/addr_assign_type": "3\n"})
    facts = host.facts([])
    assert (facts.forwarding, facts.stable_macs) == ({"kbnet", "eno1.40"}, {"kbnet", "vmbr1"})
    assert "\nnet/ipv4/conf/eno1.40/forwarding = 1\n" in machine.read("etc/sysctl.d/90-kbfleet-eno1.40.conf")


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("etc/exports", "# /srv/example *(ro)\n", False),
        ("etc/exports", "/srv/films *(ro)\n", True),
        ("etc/exports.d/zfs.exports", '"/tank/my films" *(ro)\n', True),
        ("var/lib/nfs/etab", "/srv/by-hand\t*(ro)\n", True),
        ("etc/exports.d/kbfleet-w.exports", "/data/vaults/w 10.77.0.3(rw)\n", False),
    ],
)
def test_a_nodes_own_exports_are_seen_even_while_the_server_is_stopped(host, machine, path, text, expected):
    machine.put({path: text})
    assert host.facts([]).other_exports == expected


@pytest.mark.parametrize(
    ("now", "pinned"),
    [("6a:11:22:33:44:55", "6a:11:22:33:44:55"), ("00:00:00:00:00:00", "02(:[0-9a-f]{2}){5}")],
)
def test_a_bridge_keeps_the_mac_that_running_vms_know(host, machine, now, pinned):
    machine.put({"sys/class/net/kbnet/address": f"{now}\n"})
    host.pin_bridge_mac("kbnet")
    _, *stanza, mac = machine.read("etc/network/interfaces.d/kbfleet-kbnet").partition("\n")[2].split(" ")
    assert (stanza, bool(re.fullmatch(f"{pinned}\n", mac))) == (["kbnet\n\thwaddress"], True)
    assert machine.calls("ip") == [f"ip link set dev kbnet address {mac.strip()}"]


@pytest.mark.parametrize("earlier", ["", "layer2_protocols: ARP\n", "Layer2_Protocols: ARP,802_1Q\n"])
def test_the_option_against_tagged_frames_is_written_once_and_nothing_else_changes(host, machine, earlier):
    rest = "enable: 1\n\n[IPSET ipfilter-net0]\n\n10.77.0.3\n\n[RULES]\n\nOUT REJECT # [OPTIONS]\n\n"
    machine.put({"etc/pve/firewall/101.fw": f"[OPTIONS]\n\n{earlier}{rest}"})
    host.drop_tagged_frames(101)
    assert machine.read("etc/pve/firewall/101.fw") == f"[OPTIONS]\nlayer2_protocols: ARP\n\n{rest}"
    assert [path.name for path in machine.root.glob("etc/pve/firewall/*")] == ["101.fw"]


def test_nat_rules_come_from_whichever_tool_the_node_has(host, machine):
    machine.put({"answers/iptables-save": 'echo "*$2"', "answers/nft": "exit 127"})
    assert host.nat_rules() == "*nat\n*raw\n"
