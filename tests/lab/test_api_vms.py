"""A VM's life: image, template, clone, configuration, power, guest agent, removal."""

import re
from urllib.parse import quote

import pytest
from ruamel.yaml import YAML

from kblab.api import STOCK_STORAGES, NodeSpec, StorageSpec
from kblab.novm import BOOT_FINISHED, HOST_KEY
from tests.support.lab_api import IMAGE, open_lab, refused

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAINKd5vw5siFp9NiE4dEjI1P2+A7HCbZbGztnRhgYsZpU a@b"


@pytest.fixture(params=["8", "9"])
def lab(request):
    with open_lab(request.param) as lab:
        yield lab


def with_storage(kind):
    return open_lab(nodes=[NodeSpec("pve", storages=[*STOCK_STORAGES, StorageSpec("disks", kind)])])


def test_downloads(lab):
    storage = lab.admin.nodes("pve").storage("local")
    download = storage("download-url").post
    assert lab.finish(download(**IMAGE | {"checksum": "00"})).startswith("checksum mismatch")
    assert storage.content.get() == [] and not lab.backend.downloads
    assert lab.finish(download(**IMAGE)) == lab.finish(download(**IMAGE)) == "OK"
    unchecked = {name: IMAGE[name] for name in ("content", "url", "filename")}
    assert lab.finish(download(**unchecked)).startswith("refusing to override existing file")
    with refused(400, "invalid filename or wrong extension"):
        download(**IMAGE | {"filename": "ubuntu.img"})
    [volume] = storage.content.get(content="import")
    assert lab.finish(storage.content(volume["volid"]).delete()) == "OK"
    assert not lab.api.volumes() and not lab.backend.downloads
    lab.admin.storage("local").put(content="iso")
    with refused(500, "storage 'local' is not configured for content-type 'import'"):
        download(**IMAGE)


def test_a_clone_inherits_almost_everything(lab):
    template = lab.make_template(tags="base", description="mark", protection=1, onboot=1)
    template.firewall.options.put(enable=1)
    upid = template.clone.post(newid=100, pool="p")
    assert re.fullmatch(r"UPID:pve(:[0-9A-F]{8}){3}:qmclone:900:op@pve!pool:", upid)
    assert lab.finish(upid) == "OK"
    old, new = template.config.get(), lab.node.qemu(100).config.get()
    differing = {key for key in old | new if old.get(key) != new.get(key)}
    assert differing == {"name", "net0", "scsi0", "ide2", "smbios1", "vmgenid", "template", "digest"}
    assert old["scsi0"] == "local-lvm:base-900-disk-0,size=3G"
    assert (new["name"], new["ide2"]) == ("Copy-of-VM-base", "local-lvm:vm-100-cloudinit,media=cdrom,size=4M")
    assert lab.node.qemu(100).firewall.options.get()["enable"] == 1
    with refused(500, "you can't convert a template to a template"):
        template.template.post()
    with refused(500, "parameter 'storage' not allowed for linked clones"):
        template.clone.post(newid=101, pool="p", storage="local-lvm")


@pytest.mark.parametrize(
    ("kind", "disk"),
    [
        ("zfspool", "disks:base-900-disk-0/vm-100-disk-0"),
        ("dir", "disks:900/base-900-disk-0.qcow2/100/vm-100-disk-0.qcow2"),
    ],
)
def test_a_linked_clone_holds_its_template(kind, disk):
    with with_storage(kind) as lab:
        template, vm = lab.make_template("disks"), lab.make_vm()
        assert vm.config.get()["scsi0"] == f"{disk},size=3G"
        assert "is still in use by linked cloned" in lab.finish(template.delete())
        assert lab.finish(vm.delete()) == lab.finish(template.delete()) == "OK"
        assert lab.api.volumes() == {"local:import/debian.qcow2"} and not lab.backend.disks


def test_plain_lvm_clones_only_in_full():
    with with_storage("lvm") as lab:
        clone = lab.make_template("disks").clone.post
        assert lab.finish(clone(newid=100, pool="p")).startswith("Linked clone feature is not supported")
        assert lab.finish(clone(newid=100, pool="p", full=1)) == "OK"
        assert "insufficient free space" in lab.finish(lab.node.qemu(100).resize.put(disk="scsi0", size="2T"))


def test_values_are_read_back_normalised(lab):
    vm = lab.make_vm()
    mac_before = vm.config.get()["net0"]
    vm.config.put(net0="virtio,firewall=on,bridge=vmbr0", tags="B,a,b", description="é \n", cipassword="x")
    vm.config.put(memory=2048, cores=2, agent="enabled=1", scsi1="local-lvm:2,ssd=1,discard=on")
    config = vm.config.get()
    assert re.fullmatch(r"virtio=BC:24:11(:[0-9A-F]{2}){3},bridge=vmbr0,firewall=1", config["net0"])
    assert config["net0"] != mac_before
    assert config["scsi1"] == "local-lvm:vm-100-disk-1,discard=on,size=2G,ssd=1"
    keys = ("tags", "description", "cipassword", "memory", "cores", "agent")
    assert [config[key] for key in keys] == ["a;b", "é", "**********", "2048", 2, "enabled=1"]
    vm.config.put(net0=config["net0"], scsi1="local-lvm:2")
    again = vm.config.get()
    assert (again["net0"], again["unused0"]) == (config["net0"], "local-lvm:vm-100-disk-1")


@pytest.mark.parametrize(
    ("change", "status", "text"),
    [
        ({}, 500, "no options specified"),
        ({"onboot": True}, 400, "type check ('boolean') failed - got 'True'"),
        ({"name": "a_b"}, 400, "valid DNS name"),
        ({"tags": "a:b"}, 400, "invalid characters in tag"),
        ({"description": "x" * 8193}, 400, "8192 characters"),
        ({"net32": "virtio"}, 400, "not defined in schema"),
        ({"net0": "bridge=vmbr0"}, 400, "model: property is missing"),
        ({"ipconfig0": "ip=10.0.0.5"}, 400, "CIDR"),
        ({"sshkeys": KEY}, 400, "invalid urlencoded string"),
        ({"sshkeys": quote(KEY)[:30]}, 500, "SSH public key validation error"),
        ({"cores": 2, "digest": "0" * 40}, 500, "checksum mismatch"),
        ({"cores": 2, "delete": "cores"}, 400, "at the same time"),
        ({"scsi1": "local-lvm:8,import-from=local:import/debian.qcow2"}, 400, "requires special syntax"),
        ({"scsi1": "local-lvm:0,import-from=local:iso/a.img"}, 400, "has wrong type 'iso'"),
        ({"scsi1": "local-lvm:0,import-from=/root/a.qcow2"}, 500, "Only root can pass arbitrary"),
        ({"scsi1": "local:8"}, 400, "does not support vm images"),
    ],
)
def test_bad_changes_change_nothing(change, status, text):
    with open_lab() as lab:
        vm = lab.make_vm()
        before = lab.api.vms()
        with refused(status, text):
            vm.config.put(**change)
        assert lab.api.vms() == before


def test_hardware_changes_wait_for_a_restart(lab):
    vm = lab.make_vm(running=True)
    net0 = vm.config.get()["net0"]
    assert lab.finish(vm.config.post(cores=4, name="new", delete="agent", net0=f"{net0},link_down=1")) == "OK"
    assert vm.config.get()["cores"] == 4 and "cores" not in vm.config.get(current=1)
    entries = {entry.pop("key"): entry for entry in vm.pending.get()}
    assert [entries[key] for key in ("cores", "name", "agent")] == [
        {"pending": 4},
        {"value": "new"},
        {"value": "1", "delete": 1},
    ]
    assert lab.backend.links[100]["net0"].link_down
    assert lab.finish(vm.status.reboot.post()) == "OK"
    assert (lab.backend.boots[100].cores, lab.api.vms()[100].pending) == (4, {})


def test_resizing(lab):
    vm = lab.make_vm()
    outcomes = [lab.finish(vm.resize.put(disk="scsi0", size=size)) for size in ("3G", "+1M", "+1M", "20")]
    assert outcomes == ["OK", "OK", "OK", "shrinking disks is not supported"]
    assert vm.config.get()["scsi0"].endswith("size=3074M")
    assert lab.backend.disks[100] == 3074 << 20


def test_power(lab):
    vm = lab.make_vm(running=True)
    assert lab.finish(vm.status.start.post()) == "VM 100 already running"
    with refused(500, "VM 100 is running - destroy failed"):
        vm.delete()
    lab.backend.ignores_shutdown.add(100)
    assert lab.finish(vm.status.shutdown.post(timeout=1)) == "VM quit/powerdown failed - got timeout"
    assert lab.finish(vm.status.shutdown.post(timeout=1, forceStop=1)) == "OK"
    assert vm.status.current.get()["status"] == "stopped"
    assert lab.finish(vm.status.stop.post()) == "OK"
    vm.config.put(net0="virtio,bridge=nope", protection=1)
    assert lab.finish(vm.status.start.post()) == "bridge 'nope' does not exist"
    with refused(500, "protection mode enabled"):
        vm.delete()


def test_a_lock_in_the_configuration_stops_everything(lab):
    vm = lab.make_vm()
    lab.api.call("PUT", "/nodes/pve/qemu/100/config", lock="backup")
    with refused(500, "VM is locked (backup)"):
        vm.config.put(cores=2)
    assert lab.finish(vm.status.start.post()) == lab.finish(vm.delete()) == "VM is locked (backup)"


def test_cloud_init(lab):
    vm = lab.make_vm()
    vm.config.put(ciuser="agent", sshkeys=quote(KEY, safe=""), ipconfig0="ip=10.0.0.5/24,gw=10.0.0.1")
    assert lab.finish(vm.status.start.post()) == "OK"
    boot, yaml = lab.backend.boots[100], YAML(typ="safe")
    assert yaml.load(boot.cloud_init["user-data"]) == {
        "hostname": "vm100",
        "fqdn": "vm100",
        "manage_etc_hosts": True,
        "user": "agent",
        "ssh_authorized_keys": [KEY],
        "chpasswd": {"expire": False},
        "users": ["default"],
        "package_upgrade": True,
    }
    subnet = {"type": "static", "address": "10.0.0.5", "netmask": "255.255.255.0", "gateway": "10.0.0.1"}
    assert yaml.load(boot.cloud_init["network-config"])["config"] == [
        {"type": "physical", "name": "eth0", "mac_address": boot.nics[0].mac.lower(), "subnets": [subnet]},
        {"type": "nameserver", "address": ["192.0.2.1"], "search": ["lab.test"]},
    ]
    assert vm.cloudinit.dump.get(type="meta") == boot.cloud_init["meta-data"]


@pytest.mark.parametrize(
    ("change", "same_instance"),
    [
        ({"cores": 2}, True),
        ({"cicustom": "vendor=local:snippets/v.yml"}, True),
        ({"nameserver": "9.9.9.9"}, False),
    ],
)
def test_a_new_instance_has_a_new_host_key(lab, change, same_instance):
    lab.api.add_snippet("local:snippets/v.yml", "#cloud-config\n")
    vm = lab.make_vm(running=True)
    key = lab.backend.host_key(100)
    vm.config.put(**change)
    assert lab.finish(vm.status.reboot.post()) == "OK"
    assert vm.agent("file-read").get(file=HOST_KEY)["content"].startswith(key) == same_instance


def test_the_guest_agent(lab):
    vm = lab.make_vm()
    read = vm.agent("file-read").get
    with refused(500, "VM 100 is not running"):
        read(file=BOOT_FINISHED)
    lab.backend.boot_time = 3600
    lab.finish(vm.status.start.post())
    with refused(500, "QEMU guest agent is not running"):
        read(file=BOOT_FINISHED)
    lab.backend.boot_time = 0
    assert read(file=BOOT_FINISHED)["bytes-read"] > 0
    with refused(500, "Agent error: failed to open file '/note'"):
        read(file="/note")
    vm.agent("file-write").post(file="/note", content="hello")
    assert read(file="/note") == {"content": "hello", "bytes-read": 5}
    if lab.api.version == "9":
        assert read(file="/note", offset=1, count=2) == {"content": "el", "bytes-read": 2, "truncated": 1}
    else:
        with refused(400, "count: property is not defined"):
            read(file="/note", count=2)


def test_a_failed_task_has_a_log_and_is_listed(lab):
    upid = lab.make_vm(running=True).status.start.post()
    lab.finish(upid)
    assert lab.node.tasks(upid).log.get() == [{"n": 1, "t": "TASK ERROR: VM 100 already running"}]
    assert [task["upid"] for task in lab.node.tasks.get(typefilter="qmstart", vmid=100, errors=1)] == [upid]
    with refused(400, "no such task"):
        lab.node.tasks(upid.replace("qmstart", "qmstop")).status.get()


def test_destroying_unreferenced_disks_takes_anyones_and_fails_half_way_on_an_offline_storage():
    storages = (*STOCK_STORAGES, StorageSpec("nas", "nfs"))
    with open_lab(nodes=[NodeSpec("pve", storages=storages)]) as lab:
        first, second = lab.make_vm(100), lab.make_vm(101)
        kept, everything = lab.api.faults.keep_disk("nas", 100), {"destroy-unreferenced-disks": 1}
        assert lab.finish(first.delete(**everything)) == "OK"
        assert kept not in lab.api.volumes()
        lab.api.faults.take_storage_offline("nas")
        assert "is not online" in lab.finish(second.delete(**everything))
        assert "does not exist" in lab.finish(second.status.start.post())
