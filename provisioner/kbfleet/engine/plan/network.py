"""Steps for the agents' network: the SDN zone, and each node's routing, packet filter and firewall rules."""

from collections.abc import Collection

from kbfleet.domain.firewall import OLD_NFS_DROP, node_rule
from kbfleet.domain.network import sdn_name, subnet_id
from kbfleet.domain.node_services import NFS, optional_services_on
from kbfleet.domain.observed import Node
from kbfleet.engine.plan import actions
from kbfleet.engine.plan.builder import PlanBuilder
from kbfleet.engine.plan.keys import NETWORK, StepKind
from kbfleet.engine.plan.steps import Consent
from kbfleet.util.text import printable


def plan_network(builder: PlanBuilder, names: Collection[str]) -> None:
    nodes = [builder.observed.nodes[name] for name in sorted(names)]
    if not builder.config.network.bridge:
        _plan_sdn(builder, nodes)
        for node in nodes:
            _plan_routing(builder, node)
    for node in nodes:
        _plan_filter(builder, node)
        _plan_nfs_rule(builder, node)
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
    builder.add(NETWORK, "change" if sdn.vnet else "add", details, actions.MakeNetwork())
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
        builder.add(StepKind.ROUTING.of(node.name), "change", details, action, [NETWORK])


def _plan_service_rules(builder: PlanBuilder, node: Node) -> None:
    subnet = str(builder.config.network.subnet)
    used = optional_services_on(builder.config, builder.state, node.name)
    if closed := tuple(service for service in used if node_rule(subnet, service) not in node.rules):
        details = tuple(f"accept calls to the {service.name} from {subnet}" for service in closed)
        action = actions.AllowServices(node.name, closed)
        builder.add(StepKind.SERVICE_RULES.of(node.name), "add", details, action)


def _plan_filter(builder: PlanBuilder, node: Node) -> None:
    facts, subnet = node.facts, str(builder.config.network.subnet)
    if facts.filter_files != builder.digests.filter_files or subnet not in facts.filtered_subnets:
        details = ("drop what VMs send to the node through their firewall bridges", "close NFS to strangers")
        key, needs = StepKind.FILTER.of(node.name), [StepKind.NODE.of(node.name)]
        action = actions.SetUpFilter(node.name)
        builder.add(key, "change" if facts.filter_files else "add", details, action, needs)
    if facts.unlisted_clients:
        builder.notices.append(
            f"The NFS port of {node.name} is open to all, since it has an export for "
            f"{printable(', '.join(sorted(facts.unlisted_clients)))}, whose addresses cannot be listed. "
            "Name hosts or networks there to close it. The vaults still refuse strangers."
        )


def _plan_nfs_rule(builder: PlanBuilder, node: Node) -> None:
    subnet = str(builder.config.network.subnet)
    is_new = node_rule(subnet, NFS) not in node.rules
    is_replaced = any(rule == OLD_NFS_DROP and rule.is_ours for rule in node.rules)
    reasons = {f"accept NFS from {subnet}": is_new, "leave dropping NFS to the packet filter": is_replaced}
    if details := tuple(reason for reason, holds in reasons.items() if holds):
        key, needs = StepKind.NFS_RULE.of(node.name), (StepKind.FILTER.of(node.name),) if is_replaced else ()
        builder.add(key, "add" if is_new else "change", details, actions.AllowNfs(node.name), needs)
