"""Tokens, roles and pools, set up with the commands that an operator types."""

import shlex

import pytest

from kblab.api import CommandError
from tests.support.lab_api import IMAGE, open_lab, refused


@pytest.fixture
def lab():
    with open_lab() as lab:
        yield lab


def run(lab, *lines):
    return [lab.api.pveum(shlex.split(line)) for line in lines][-1]


def held(client, path):
    return client.access.permissions.get(path=path)[path]


@pytest.mark.parametrize(
    ("version", "known", "unknown"),
    [("8", "VM.Monitor", "VM.GuestAgent.Audit"), ("9", "VM.GuestAgent.Audit", "VM.Monitor")],
)
def test_the_guest_agent_has_other_privileges_in_each_version(version, known, unknown):
    with open_lab(version) as lab:
        with pytest.raises(CommandError, match=f"invalid privilege '{unknown}'"):
            run(lab, f"pveum role add agent --privs {unknown}")
        lab.make_vm(running=True)
        run(lab, "pveum user add a@pve", f"pveum role add agent --privs 'VM.Audit {known}'")
        agent = lab.new_token("a@pve", "tok", "--privsep", "0").nodes("pve").qemu(100).agent
        with refused(403, known):
            agent.ping.post()
        run(lab, "pveum acl modify /pool/p -user a@pve -role agent")
        assert agent.ping.post() == {"result": {}}


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("pveum role add PVEMine", "'PVE' namespace"),
        ("pveum user add op@pve", "already exists"),
        ("pveum user add op", "valid user name"),
        ("pveum user token add op@pve pool", "Token already exists."),
        ("pveum pool add p", "already exists"),
        ("pveum pool add", "not enough arguments"),
        ("pveum acl modify /pools/p --users op@pve --roles NoAccess", "invalid ACL path"),
        ("pveum acl modify / --users op@pve --roles Nope", "role 'Nope' does not exist"),
        ("pveum acl modify / --colour red", "Unknown option: colour"),
        ("pvesm set local-lvm --content import", "does not support content type 'import'"),
        ("pveum realm list", "unknown command"),
    ],
)
def test_bad_commands(lab, line, complaint):
    with pytest.raises(CommandError, match=complaint):
        run(lab, line)


def test_a_new_token_is_printed(lab):
    printed = run(lab, "pveum user token add op@pve other")
    assert lab.api.tokens["op@pve!other"] in printed


def test_a_separated_token_holds_only_what_both_it_and_its_user_hold(lab):
    lab.make_vm()
    token = lab.new_token("op@pve", "sep")
    assert token.cluster.resources.get(type="vm") == []
    run(lab, "pveum acl modify / --tokens op@pve!sep --roles PVEAuditor")
    assert set(held(token, "/pool/p")) == {"Pool.Audit", "VM.Audit", "VM.GuestAgent.Audit"}
    assert held(token, "/nodes") == {}


def test_deeper_roles_replace_inherited_ones_and_some_do_not_spread(lab):
    run(
        lab,
        "pveum acl modify /storage/local --users op@pve --roles PVEPoolUser",
        "pveum acl modify /nodes --users op@pve --roles PVEPoolUser --propagate 0",
    )
    assert held(lab.pve, "/storage/local") == {"Pool.Audit": 1}
    assert "Datastore.Audit" in held(lab.pve, "/storage/local-lvm")
    assert lab.pve.access.permissions.get()["/nodes"] == {"Pool.Audit": 0}
    assert held(lab.pve, "/nodes/pve") == {}


def test_a_pool_token_cannot_tell_a_gone_vm_from_a_foreign_one_but_by_nextid(lab):
    vm = lab.make_vm()
    lab.api.call("POST", "/nodes/pve/qemu", vmid=101)
    assert lab.finish(vm.delete(purge=1)) == "OK"
    for vmid in (100, 101):
        with refused(403, f"(/vms/{vmid}, VM.Allocate)"):
            lab.node.qemu(vmid).delete()
    assert lab.pve.cluster.nextid.get() == lab.pve.cluster.nextid.get(vmid=100) == "100"
    with refused(400, "vmid: VM 101 already exists"):
        lab.pve.cluster.nextid.get(vmid=101)
    assert [each["vmid"] for each in lab.node.qemu.get()] == [900]
    assert [each["vmid"] for each in lab.pve.pools("p").get()["members"]] == [900]


def test_the_pool_must_be_named_in_the_call(lab):
    template = lab.make_template()
    with refused(403, "Permission check failed"):
        template.clone.post(newid=100)
    with refused(403, "Permission check failed"):
        lab.node.qemu.post(vmid=100)
    assert set(lab.api.vms()) == {900}


@pytest.mark.parametrize(
    ("privilege", "change"),
    [
        ("VM.Config.CPU", {"cores": 2}),
        ("VM.Config.Memory", {"memory": 1024}),
        ("VM.Config.Options", {"tags": "a"}),
        ("VM.Config.HWType", {"serial0": "socket"}),
        ("VM.Config.Disk", {"boot": "order=scsi0"}),
        ("VM.Config.CDROM", {"delete": "ide2"}),
        ("VM.Config.Network", {"net1": "virtio,bridge=vmbr0"}),
        ("SDN.Use", {"delete": "net0"}),
        ("Datastore.AllocateSpace", {"scsi1": "local-lvm:1"}),
    ],
)
def test_each_key_needs_its_privilege(lab, privilege, change):
    vm = lab.make_vm()
    before = vm.config.get()
    lab.api.faults.drop_privilege(privilege)
    with refused(403, privilege):
        vm.config.put(**change)
    assert vm.config.get() == before
    lab.api.faults.restore_privilege(privilege)
    vm.config.put(**change)
    assert vm.config.get() != before


@pytest.mark.parametrize("privilege", ["VM.Clone", "SDN.Use", "Datastore.AllocateSpace"])
def test_what_a_clone_needs(lab, privilege):
    template = lab.make_template()
    lab.api.faults.drop_privilege(privilege)
    with refused(403, privilege):
        template.clone.post(newid=100, pool="p")


def test_a_download_needs_the_nodes_network(lab):
    download = lab.node.storage("local")("download-url")
    with refused(403):
        download.post(**IMAGE)
    run(
        lab,
        "pveum role add net --privs Sys.AccessNetwork",
        "pveum acl modify /nodes/pve -user op@pve -role net",
    )
    assert lab.finish(download.post(**IMAGE)) == "OK"


def test_a_token_of_root_is_not_root(lab):
    lab.make_vm()
    vm = lab.admin.nodes("pve").qemu(100)
    with refused(400, "Only root may use this option."):
        vm.status.stop.post(skiplock=1)
    with refused(500, "only root can set 'lock' config"):
        vm.config.put(lock="backup")


def test_tasks_of_others_are_hidden(lab):
    upid = lab.admin.nodes("pve").qemu.post(vmid=100)
    with refused(403, "(/nodes/pve, Sys.Audit)"):
        lab.node.tasks(upid).status.get()
    assert lab.node.tasks.get(source="all") == []


@pytest.mark.parametrize(("version", "outcome"), [("8", "OK"), ("9", "Permission check failed (/vms/100")])
def test_tags_at_creation_with_a_pool_token(version, outcome):
    with open_lab(version) as lab:
        assert outcome in lab.finish(lab.node.qemu.post(vmid=100, pool="p", tags="a"))
        assert (100 in lab.api.vms()) == (outcome == "OK")
