"""What the provisioner relies on in a node holds for the real class, and for the simulated one alike."""

import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from kbfleet.config.agent_key import AgentKey
from kbfleet.domain.exports import clients_in, exports_text
from kbfleet.domain.paths import ARCHIVE
from kbfleet.domain.state import AgentRecord, WorkspaceRecord
from kbfleet.errors import CommandError
from kbfleet.machines.node import NodeMachine
from kbfleet.util.clock import Clock
from tests.support.simulated_machines import NodeSystem, SimulatedNode

SIZE = 1 << 20
AGENTS = {
    "alice": AgentRecord(uid=70001, address="10.77.0.3"),
    "bob": AgentRecord(uid=70002, address="10.77.0.4"),
}


def record(backing="loop"):
    return WorkspaceRecord(node="pve", gid=70000, backing=backing, volume="kb-my-team-1", agents=AGENTS)


def export(host, *names):
    text = exports_text("studio", "my-team", record(), names)
    host.export("my-team", text, clients_in(text).keys())
    return text


@pytest.fixture(params=["real", "simulated"])
def host(request, machine):
    if request.param == "real":
        return NodeMachine(machine, "studio", Clock())
    cluster = SimpleNamespace(writing=lambda *_: nullcontext(), mounting_addresses=set)
    return SimulatedNode(
        cluster, NodeSystem("pve", package="0", installed_services={"gateway", "proxy"}), "studio"
    )


def test_each_lock_has_one_holder_at_a_time(host):
    with host.locks() as first, host.locks() as second:
        assert (first(["a", "b"]), second(["c"])) == ("", "")
        assert "@" in host.facts([]).lock_holder
        assert second(["c", "d", "b"]).startswith("held by")
        assert first(["a", "c"])  # the refusal above kept c,
        assert first(["a", "d"]) == ""  # took no d,
        assert second(["b"]) == ""  # and b has now been let go
        assert first(["*"])
        assert (second([]), first(["*"])) == ("", "")
        assert second(["z"])
        assert (first(["a"]), second(["z"])) == ("", "")
        assert second(["a"])
        assert (first([]), second([]), host.facts([]).lock_holder) == ("", "", "")


def test_a_condition_reads_back(host):
    host.show_condition(AgentKey("my-team/alice"), "stopped")
    assert host.facts([]).conditions == {"my-team/alice": "stopped"}
    host.show_condition(AgentKey("my-team/alice"), "")
    assert host.facts([]).conditions == {}


@pytest.mark.parametrize("backing", ["loop", "lvm-thin:pve/data", "zfs:tank"])
def test_a_vaults_life_can_be_repeated_at_every_step(host, backing):
    description = {"fleet": "studio", "uid": 70000}
    for _ in range(2):
        host.mount_vault("my-team", record(backing), SIZE)
        host.set_up_keeper("my-team", json.dumps(description))
    facts = host.facts([])
    assert (list(facts.mounted), facts.keepers) == (["my-team"], {"my-team"})
    assert facts.descriptions == {"my-team": description}
    for _ in range(2):
        host.unmount_vault("my-team", f"{ARCHIVE}/kb-my-team-1")
        host.delete_volume(backing, "kb-my-team-1")
    facts = host.facts([])
    assert not (facts.mounted or facts.keepers or facts.descriptions or facts.occupied)


def test_an_export_gives_exactly_its_clients_access(host):
    text = export(host, "alice", "bob")
    assert (host.read_export("my-team"), host.facts([]).export_files) == (text, {"my-team": text})
    export(host, "bob")
    ((client, options),) = host.facts([]).exported["my-team"].items()
    assert (client, "anonuid=70002" in options.split(",")) == ("10.77.0.4", True)
    export(host)
    facts = host.facts([])
    assert (host.read_export("my-team"), facts.export_files, facts.exported) == ("", {}, {})


def test_another_exports_file_that_opens_a_vault_is_an_error(host, machine):
    if isinstance(host, NodeMachine):
        machine.put({"etc/exports": "/data/vaults/my-team 192.0.2.0/24(rw)\n"})
    else:
        host.system.exported_elsewhere["my-team"] = ["192.0.2.0/24"]
    with pytest.raises(CommandError, match=r"Another exports file gives 192\.0\.2\.0/24 access"):
        export(host, "alice")
    assert host.facts([]).exported["my-team"].keys() == {"10.77.0.3", "192.0.2.0/24"}


def test_a_pinned_bridge_is_seen_until_it_is_unpinned(host, machine):
    machine.put({"sys/class/net/kbnet/address": "6a:00:00:00:00:01\n"})
    host.pin_bridge_mac("kbnet")
    assert host.facts([]).pinned_bridges == {"kbnet"}
    host.unpin_bridge_mac("kbnet")
    assert host.facts([]).pinned_bridges == set()


def test_a_service_runs_for_as_long_as_a_workspace_has_a_file_for_it(host):
    first = {"gateway.json": "{}", "gateway/a.json": "é", "proxy.conf": "port", "proxy/a.conf": "a"}
    for _ in range(2):
        host.set_up_services(first)
    host.set_up_services({"gateway.json": "{}", "gateway/b.json": "b", "proxy/b.conf": ""})
    facts = host.facts([])
    assert (facts.service_files, facts.running_services) == (
        first | {"gateway/b.json": "b"},
        {"gateway", "proxy"},
    )
    for _ in range(2):
        host.set_up_services({"gateway/a.json": "", "proxy/a.conf": ""})
    facts = host.facts([])
    assert (facts.service_files.keys(), facts.running_services) == (
        {"gateway.json", "gateway/b.json"},
        {"gateway"},
    )


def test_keys_are_listed_by_name_and_can_be_renamed_and_deleted(host):
    for name in ("forge", "forge@a", "forge@a"):
        host.set_key(name, "not-a-real-key")
    for _ in range(2):
        host.move_key("forge@a", "forge@b")
    assert host.facts([]).keys.keys() == {"forge", "forge@b"}
    host.move_key("forge", "")
    assert host.facts([]).keys.keys() == {"forge@b"}
