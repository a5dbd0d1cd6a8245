"""The planner, as a pure function of any fleet file and any history."""

import json
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from ipaddress import IPv4Address
from unittest.mock import patch

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from kbfleet.ansible.variables import read_digests
from kbfleet.config.agent_key import AgentKey
from kbfleet.domain.exports import exports_text
from kbfleet.domain.firewall import GuestFirewall
from kbfleet.domain.marks import Mark, read_mark
from kbfleet.domain.observed import Node, NodeFacts, Observed, Sdn, Storage, Vm
from kbfleet.domain.property_strings import join_properties, properties
from kbfleet.domain.state import State, WorkspaceRecord
from kbfleet.domain.state_layout import WHOLE, files_of, state_in
from kbfleet.domain.state_migration import with_copies
from kbfleet.engine.plan import actions
from kbfleet.engine.plan.keys import FIREWALL, NETWORK, StepKey, StepKind
from kbfleet.engine.plan.planner import make_plan
from kbfleet.engine.plan.requests import Apply, Destroy, RebuildAgent, RollOutTemplate
from kbfleet.engine.plan.steps import Step
from kblab.api import NodeSpec
from kblab.api.certificates import make_identity
from tests.support.fleet_text import fleet_text, load

names = st.sampled_from(["a", "b", "no", "007", "x9", "zed"])
fleets = st.dictionaries(names, st.lists(names, unique=True, max_size=4), max_size=4)
requests = st.sampled_from([Apply(), RebuildAgent(), RollOutTemplate(), Destroy()])


def config_of(teams):
    listed = ", ".join(f"{name}: {{agents: [{', '.join(agents)}]}}" for name, agents in teams.items())
    return load(
        fleet_text(
            f"workspaces: {{{listed}}}\n",
            nodes="[p, q]",
            network="{nameservers: [192.0.2.1], subnet: 10.7.0.0/26}",
        )
    )


def world(state, vms=(), exports=None, firewall_on=False):
    store = Storage("dir", frozenset({"images", "import"}), shared=False, free=1 << 50)
    host = NodeFacts(free={"loop": 1 << 50}, export_files=exports or {})
    storages = {"local": store, "local-lvm": store}
    nodes = {name: Node(name, host, 1 << 40, 0, storages, frozenset(), (), False) for name in "pq"}
    return Observed("9.0", True, {}, firewall_on, Sdn(), (), nodes, {}, {}, vms, frozenset(), state)


def plan_for(teams, state, asked=None, vms=(), exports=None, firewall_on=False):
    config = config_of(teams)
    return make_plan(config, world(state, vms, exports, firewall_on), read_digests(config), asked or Apply())


def test_the_planner_reads_no_file(tmp_path):
    ca = make_identity(NodeSpec("p"), ca_key_usage=True).ca_pem
    (tmp_path / "ca.pem").write_text(ca)
    workspaces = "{a: {agents: [b], services: [openai], egress: [pypi.org]}}"
    text = fleet_text(nodes="[p]", services="{openai: {ca_file: ca.pem}}", workspaces=workspaces)
    config = load(text, tmp_path / "fleet.yml")
    digests, observed = read_digests(config), world(State())
    with patch("io.open", side_effect=AssertionError), patch("builtins.open", side_effect=AssertionError):
        plan = make_plan(config, observed, digests, Apply())
    (files,) = (step.action.files for step in plan.steps if step.key == StepKind.SERVICES.of("a"))
    assert json.dumps(ca.strip()) in files["gateway/a.json"]
    assert "pypi" in files["proxy/a.conf"]


@given(fleets, fleets)
def test_addresses_and_ids_are_unique_and_never_move(first, second):
    before = plan_for(first, State()).state
    after = plan_for(second, before).state
    agents = after.agents().values()
    addresses = [agent.address for agent in agents] + [node.builder_address for node in after.nodes.values()]
    ids = [agent.uid for agent in agents] + [workspace.gid for workspace in after.workspaces.values()]
    assert (len(set(addresses)), len(set(ids))) == (len(addresses), len(ids))
    assert all(
        IPv4Address("10.7.0.1") < IPv4Address(address) < IPv4Address("10.7.0.63") for address in addresses
    )
    assert all(after.agent(key) == record for key, record in before.agents().items())


@given(fleets, st.randoms())
def test_the_order_of_the_file_does_not_matter(teams, random):
    shuffled = {
        name: random.sample(teams[name], len(teams[name])) for name in random.sample(list(teams), len(teams))
    }
    one, other = plan_for(teams, State()), plan_for(shuffled, State())
    assert (one, one.state) == (other, other.state)


@given(fleets, fleets, requests)
def test_steps_are_distinct_have_no_cycle_and_leave_the_world_untouched(first, second, asked):
    state = plan_for(first, State()).state
    untouched = state.model_copy(deep=True)
    steps = plan_for(second, state, asked).steps
    order = list(TopologicalSorter({step.subject: map(str, step.after) for step in steps}).static_order())
    assert len({step.subject for step in steps}) == len(steps)
    assert state == untouched
    for step in steps:
        if step.subject.startswith("agent ") and step.change == "add":
            assert order.index(step.subject.replace("agent", "vm", 1)) < order.index(step.subject)


def plan_over_unguarded_vms(first, second, asked, firewall_on=False):
    """Every agent of `first` is exported to and has a VM with no firewall. One more VM is an orphan."""
    state = plan_for(first, State()).state
    no_firewall = GuestFirewall({}, (), None)
    vms = tuple(
        Vm(vmid, "p", Mark("studio", vmid, "old", AgentKey(key)), True, {}, frozenset(), no_firewall)
        for vmid, key in enumerate(["gone/orphan", *state.agents()], 100)
    )
    vms = vms[:1] + tuple(replace(vm, node=state.node_of(vm.mark.agent)) for vm in vms[1:])
    exports = {name: exports_text("studio", name, ws, ws.agents) for name, ws in state.workspaces.items()}
    return plan_for(second, state, asked, vms, exports, firewall_on)


def waits_for(plan, step):
    """The actions that must have succeeded before this step starts."""
    before = [other for other in plan.steps if other.key in step.after]
    return [action for other in before for action in (other.action, *waits_for(plan, other))]


@given(fleets, fleets, requests)
@example({"a": ["b"]}, {"a": ["b"]}, Apply())  # a repair, which waits for no template
def test_a_vault_is_exported_to_a_vm_only_after_its_firewall(first, second, asked):
    plan = plan_over_unguarded_vms(first, second, asked)
    connected = [step for step in plan.steps if isinstance(step.action, actions.ConnectAgent)]
    assert len(connected) == (0 if asked.destroys_vms else sum(map(len, second.values())))
    for step in connected:
        before = waits_for(plan, step)
        assert actions.EnableFirewall() in before
        assert step.action.agent in [action.agent for action in before if type(action) is actions.ProvideVm]


@given(fleets, fleets, requests, st.booleans())
def test_an_address_leaves_the_export_before_its_vm_goes_and_the_vault_goes_last(first, second, asked, is_on):
    """With the datacenter firewall off, the whole export is withdrawn."""

    def unexport(name):
        node = plan.state.node_of(name)
        return actions.WriteExport(name) if is_on else actions.WithdrawExport(node, name)

    plan = plan_over_unguarded_vms(first, second, asked, is_on)
    assert any(step.destroys for step in plan.steps)
    for step in plan.steps:
        before = waits_for(plan, step)
        match step.action:
            case actions.RemoveAgent(key) | actions.ProvideVm(key, rebuild=True):
                assert unexport(key.partition("/")[0]) in before
            case actions.RemoveVm():
                assert all(unexport(name) in before for name in first if first[name])
            case actions.RetireVault(name):
                gone = {action.agent for action in before if type(action) is actions.RemoveAgent}
                assert gone == {f"{name}/{agent}" for agent in first[name]}


@given(fleets, fleets, requests)
def test_the_plan_that_destroys_a_vm_gives_its_address_to_no_other(first, second, asked):
    held = {agent.address: key for key, agent in plan_for(first, State()).state.agents().items()}
    after = plan_over_unguarded_vms(first, second, asked).state.agents()
    assert held.items() <= {agent.address: key for key, agent in after.items()}.items()
    assert len({agent.address for agent in after.values()}) == len(after)


def test_a_need_of_no_known_kind_a_cycle_and_a_repeated_key_are_errors():
    def step(key, *after):
        return Step(key, "add", (), actions.MakeNetwork(), after)

    export, plan = StepKind.EXPORT.of("a"), plan_for({}, State())
    assert (step(export).subject, step(FIREWALL).subject) == ("export a", "datacenter firewall")
    with pytest.raises(TypeError, match="no known kind"):
        step(NETWORK, "export a")
    with pytest.raises(TypeError, match="no known kind"):
        StepKey("exports", "a")
    with pytest.raises(CycleError):
        replace(plan, steps=(step(export, NETWORK), step(NETWORK, export)))
    with pytest.raises(ValueError, match="same key"):
        replace(plan, steps=(step(export), step(export)))


@given(fleets)
def test_the_state_reads_back_as_written(teams):
    state = plan_for(teams, State()).state
    assert state_in("1", files_of(state), WHOLE, "studio") == state


def test_in_a_migration_each_node_is_believed_about_itself_and_the_newest_about_the_rest():
    def record(node, gid):
        return WorkspaceRecord(node=node, gid=gid, backing="loop", volume="v")

    newest = State(
        serial=9,
        next_id=5,
        workspaces={"on-p": record("p", 1), "gone": record("q", 2), "far": record("r", 3)},
    )
    own = State(serial=4, next_id=8, workspaces={"on-q": record("q", 7), "stale": record("p", 0)})
    merged = with_copies(None, {"p": newest, "q": own})
    assert (sorted(merged.workspaces), merged.next_id) == (["far", "on-p", "on-q"], 8)


@given(st.text(), st.text(), st.integers(100, 999_999_999))
def test_a_mark_is_rewritten_among_an_operators_own_words(above, below, vmid):
    old, new = Mark("studio", vmid, "abc", "a/b"), Mark("studio", vmid, "abc", "c/b")
    rewritten = new.written_into(f"{above}\n{old}\n.{below}")
    assert (read_mark(rewritten), rewritten) == (new, f"{above}\n{new}\n.{below}")
    assert read_mark(above) is None


@given(
    st.dictionaries(st.from_regex(r"[a-z_]+", fullmatch=True), st.from_regex(r"[\w:/.=]*", fullmatch=True))
)
def test_property_strings_read_back(values):
    assert properties(join_properties(values)) == values
