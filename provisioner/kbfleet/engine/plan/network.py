"""Steps for the agents' network: the SDN zone, and each node's routing and firewall rules."""

from collections.abc import Collection

from kbfleet.domain.firewall import NFS_DROP, nfs_rule, node_rule, stray_nfs_drops
from kbfleet.domain.network import sdn_name, subnet_id
from kbfleet.domain.node_services import optional_services_on
from kbfleet.domain.observed import Node
from kbfleet.domain.property_strings import is_on
from kbfleet.engine.plan import actions
from kbfleet.engine.plan.builder import PlanBuilder
from kbfleet.engine.plan.keys import NETWORK, StepKind
from kbfleet.engine.plan.steps import Consent, Step


def plan_network(builder: PlanBuilder, names: Collection[str]) -> None:
    nodes = [builder.observed.nodes[name] for name in sorted(names)]
    if not builder.config.network.bridge:
        _plan_sdn(builder, nodes)
        for node in nodes:
            _plan_routing(builder, node)
    for node in nodes:
        _plan_nfs_rules(builder, node)
        _plan_service_rules(builder, node)


def ask_sdn_consent(builder: PlanBuilder) -> None:
    others = [name for name in builder.observed.sdn.pending if name != sdn_name(builder.config)]
    builder.consents[Consent.SDN] = (
        "Apply the SDN configuration. That commits everyone's pending SDN and network edits, and reloads "
        "the network on every node." + (f" Pending now: {', '.join(others)}." if others else "")
    )


def _plan_sdn(builder: PlanBuilder, nodes: Collection[Node]) -> None:
    sdn, name, subnet = builder.observed.sdn, sdn_name(builder.config), str(builder.config.network.subnet)
    ready = all(node.network_ready and (not sdn.nodes or node.name in sdn.nodes) for node in nodes)
    if ready and sdn.zone and sdn.subnets == (subnet_id(name, subnet),) and name not in sdn.pending:
        return
    details = (f"{subnet} with NAT, as SDN zone and vnet {name}",)
    builder.steps.append(Step(NETWORK, "change" if sdn.vnet else "add", details, actions.MakeNetwork()))
    ask_sdn_consent(builder)
    for node in nodes:
        if not node.facts.uplink:
            builder.refuse(
                f"Node {node.name} has no default route, which SDN needs to set up NAT.",
                "Give it one, or name a bridge of your own in `network.bridge`.",
            )


def _plan_routing(builder: PlanBuilder, node: Node) -> None:
    """SDN leaves the bridge's MAC to its ports, and turns on forwarding only on the bridge."""
    facts, bridge = node.facts, sdn_name(builder.config)
    uplink = "" if facts.uplink in facts.forwarding else facts.uplink
    reasons = {
        f"pin the MAC address of {bridge}": bridge not in facts.stable_macs & facts.pinned_bridges,
        f"turn on IP forwarding on {uplink}": bool(uplink),
    }
    if details := tuple(reason for reason, holds in reasons.items() if holds):
        action = actions.SetUpRouting(node.name, uplink)
        builder.steps.append(Step(StepKind.ROUTING.of(node.name), "change", details, action, (NETWORK,)))


def _plan_service_rules(builder: PlanBuilder, node: Node) -> None:
    subnet, used = (
        str(builder.config.network.subnet),
        optional_services_on(builder.config, builder.state, node.name),
    )
    if closed := tuple(service for service in used if node_rule(subnet, service) not in node.rules):
        details = tuple(f"accept calls to the {service.name} from {subnet}" for service in closed)
        # A new rule shifts the positions of the others, by which the NFS rules are put in order.
        action, needs = actions.AllowServices(node.name, closed), (StepKind.NFS_RULE.of(node.name),)
        builder.steps.append(Step(StepKind.SERVICE_RULES.of(node.name), "add", details, action, needs))


def _plan_nfs_rules(builder: PlanBuilder, node: Node) -> None:
    subnet, closed = str(builder.config.network.subnet), not node.facts.other_exports
    is_new, strays = nfs_rule(subnet) not in node.rules, stray_nfs_drops(node.rules, subnet, closed=closed)
    reasons = {
        f"accept NFS from {subnet}": is_new,
        "drop NFS from anywhere else": closed and bool(strays or NFS_DROP not in node.rules),
        "stop dropping NFS from elsewhere, since the node has exports of its own": bool(strays)
        and not closed,
    }
    if details := tuple(reason for reason, holds in reasons.items() if holds):
        action = actions.AllowNfs(node.name, closed)
        builder.steps.append(
            Step(StepKind.NFS_RULE.of(node.name), "add" if is_new else "change", details, action)
        )
    if closed and not is_on(node.firewall_options.get("enable", "1")):
        builder.notices.append(
            f"The firewall of node {node.name} is off, so its NFS port is open on all its addresses. "
            "The exports still refuse other clients."
        )
