"""Faults injected in the API, as Proxmox 8.4 and as 9."""

import pytest

from kbfleet.errors import ApplyError, PreflightError, ProxmoxError, UsageError
from tests.support.simulated_cluster import TWO_WORKSPACES, Cluster

EVERY_VM = ["atelier-alice", "atelier-bob", "labo-carol", "studio-template"]


@pytest.fixture
def faulty(bare_each_version):
    return bare_each_version, bare_each_version.api_server.faults


def assert_converged(cluster, unexpected_clients=0):
    names = cluster.names()
    assert ([name for name in names if name in EVERY_VM], len(names)) == (
        EVERY_VM,
        len(EVERY_VM) + unexpected_clients,
    )
    assert cluster.plan() == {}


@pytest.mark.parametrize("in_task", [False, True])
def test_another_tool_takes_the_id(faulty, in_task):
    cluster, faults = faulty
    faults.take_vmid(in_task=in_task)
    cluster.apply()
    assert_converged(cluster, unexpected_clients=1)


def test_a_reply_to_each_kind_of_write_is_lost_after_it_has_acted(faulty):
    cluster, faults = faulty
    for path in ("zones$", "vnets$", "subnets$", "download-url", "qemu$", "/clone", "start$", "shutdown$"):
        faults.lose_reply("POST", path)
    for path in ("/template", r"qemu/\d+/firewall/rules", "pve/firewall/rules", "ipset$", "ipfilter-net0$"):
        faults.lose_reply("POST", path)
    for path in ("/config", "/resize", "/cluster/sdn$", "cluster/firewall/options", "firewall/rules/"):
        faults.lose_reply("PUT", path)
    cluster.apply()
    assert_converged(cluster)
    rules = cluster.api_server.call("GET", "/nodes/pve/firewall/rules")
    assert [(rule["action"], rule["enable"]) for rule in rules] == [("ACCEPT", 1)]

    faults.lose_reply("POST", "stop$")
    faults.lose_reply("DELETE", r"qemu/\d+$")
    cluster.fleet().destroy()
    assert cluster.names() == []


def test_a_clone_fails_on_the_storage_lock(faulty):
    cluster, faults = faulty
    faults.storage_lock_timeout()
    cluster.apply()
    assert_converged(cluster)


def test_a_task_that_ends_with_warnings_has_succeeded(faulty):
    cluster, faults = faulty
    faults.task_warning("qmstart")
    (warning,) = cluster.apply().warnings
    assert "qmstart" in warning
    assert_converged(cluster)


@pytest.mark.parametrize("pool", [None, "studio"])
def test_a_reused_id_is_not_taken_for_our_vm(faulty, pool):
    cluster, faults = faulty
    cluster.apply()
    old, address = cluster.vm("atelier-bob").vmid, cluster.address("atelier-bob")
    cluster.api_server.refresh_statistics()
    faults.reuse_vmid(old, name="other", pool=pool)
    before = cluster.vm("other").config
    cluster.apply()
    assert_converged(cluster, unexpected_clients=1)
    assert address not in cluster.exported("atelier")
    cluster.fleet().destroy()
    assert (cluster.names(), cluster.vm("other").config) == (["other"], before)


def test_an_id_reused_between_the_plan_and_the_destroy_is_spared(faulty):
    cluster, faults = faulty
    cluster.apply()
    vmid, fleet = cluster.vm("labo-carol").vmid, cluster.fleet()
    fleet.progress = lambda event: event.plan and faults.reuse_vmid(vmid, name="other", pool="studio")
    fleet.destroy()
    assert cluster.names() == ["other"]


@pytest.mark.slow
def test_a_reply_takes_twelve_seconds(faulty):
    cluster, faults = faulty
    faults.delay("POST", "/clone", 12)
    cluster.apply()
    assert_converged(cluster)
    assert sum(write[1].endswith("/clone") for write in cluster.writes) == 3


@pytest.mark.parametrize("privilege", ["VM.Clone", "SDN.Use", "Sys.Audit", "Datastore.AllocateSpace"])
def test_a_missing_privilege_is_named_before_any_write(faulty, privilege):
    cluster, faults = faulty
    faults.drop_privilege(privilege)
    with pytest.raises(PreflightError, match=f"lacks {privilege} on /"):
        cluster.apply()
    assert cluster.writes == []


def test_a_wrong_fingerprint_stops_before_the_token_is_sent(faulty):
    cluster, _ = faulty
    cluster.set("proxmox.fingerprint", "ab" * 32)
    with pytest.raises(ProxmoxError, match="does not have the fingerprint"):
        cluster.apply()
    assert cluster.api_server.requests == []


def test_a_ca_without_key_usage_is_trusted_and_no_other_is(tmp_path, version):
    with Cluster(tmp_path, version, ca_key_usage=False) as cluster:
        (tmp_path / "ca.pem").write_text(cluster.api_server.ca_pem)
        endpoint = f"url: {cluster.api_server.url}, token_file: token"
        cluster.declare(TWO_WORKSPACES, proxmox=f"{{{endpoint}, ca_file: ca.pem}}")
        assert cluster.fleet().doctor()[0] == []
        cluster.declare(TWO_WORKSPACES, proxmox=f"{{{endpoint}}}")
        (problem,) = cluster.fleet().doctor()[0]
        assert "is not trusted" in problem.message


def test_no_quorum(faulty):
    cluster, faults = faulty
    faults.lose_quorum()
    with pytest.raises(PreflightError, match="no quorum"):
        cluster.apply()
    assert cluster.writes == []


def test_one_agent_fails_and_the_others_go_on(faulty):
    cluster, _ = faulty
    cluster.set("workspaces.atelier.agents.bob.clients", ["hermes"])
    cluster.failing_plays.add("atelier/bob")
    with pytest.raises(ApplyError) as failure:
        cluster.apply()
    assert [str(problem) for problem in failure.value.problems] == [
        "agent atelier/bob: The playbook failed on atelier/bob."
    ]
    assert "kbfleet apply" in failure.value.hint
    assert list(cluster.plan()) == ["agent atelier/bob"]


def test_a_wrong_checksum_fails_the_template_and_what_needs_it(bare):
    bare.set("image.checksum", "0" * 64)
    with pytest.raises(ApplyError, match=r"checksum mismatch(.|\n)*Not tried as a result: vm atelier/alice"):
        bare.apply()
    assert bare.names() == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_token_file_as_editors_save_it(bare, encoding):
    file = bare.path.with_name("token")
    file.write_bytes(file.read_text().replace("\n", "\r\n").encode(encoding))
    assert bare.fleet().doctor()[0] == []


def test_a_bad_token_is_explained_and_never_repeated(bare, monkeypatch):
    monkeypatch.setenv("KBFLEET_TOKEN", bare.secret)
    with pytest.raises(UsageError, match="USER@REALM!NAME=SECRET") as refusal:
        bare.apply()
    assert bare.secret not in str(refusal.value)
    monkeypatch.setenv("KBFLEET_TOKEN", "kbfleet-studio@pve!apply=wrong")
    with pytest.raises(ProxmoxError, match="Check the token"):
        bare.apply()
