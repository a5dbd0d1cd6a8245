"""Steps for what the workspaces stand on: datacenter firewall, nodes and templates."""

from collections.abc import Collection, Sequence

from kbfleet.domain.node_services import optional_services_on
from kbfleet.domain.observed import Observed, Vm
from kbfleet.engine.plan import actions
from kbfleet.engine.plan.builder import PlanBuilder
from kbfleet.engine.plan.keys import FIREWALL, IMAGES, NETWORK, StepKey, StepKind
from kbfleet.engine.plan.network import plan_network
from kbfleet.engine.plan.steps import Consent


def plan_platform(builder: PlanBuilder, nodes: Collection[str]) -> None:
    if not nodes:
        return
    if not builder.observed.firewall_on:
        builder.add(FIREWALL, "change", ["turn on"], actions.EnableFirewall())
        builder.consents[Consent.FIREWALL] = (
            "Turn on the datacenter firewall, without which no VM is filtered. The nodes' input policy "
            "is set to ACCEPT so that you stay in, but any dormant rules of nodes and other guests take "
            "effect, and could lock you out (`pve-firewall stop` on a console undoes it)."
        )
    plan_network(builder, nodes)
    for node in sorted(nodes):
        _plan_node(builder, node)


def _plan_node(builder: PlanBuilder, name: str) -> None:
    facts = builder.observed.nodes[name].facts
    installed = builder.state.nodes[name].software
    outdated = installed != builder.digests.node or facts.package != builder.digests.node_package
    reasons = {
        "install the NFS server and the keeper": not (installed and facts.package),
        "install nftables and conntrack": bool(installed) and not facts.has_filter_tools,
        "start the NFS server": bool(installed) and not facts.nfs_running,
        "turn off NFSv3, which restarts the NFS server": facts.nfsv3,
        f"upgrade to {builder.digests.node_package}": bool(installed and facts.package)
        and outdated
        and not builder.request.only,
        "run its own roles": builder.state.nodes[name].roles != builder.digests.node_roles[name]
        and not builder.request.only,
    }
    current = facts.installed_services.intersection(builder.state.nodes[name].services)
    for service in optional_services_on(builder.config, builder.state, name):
        reasons[f"install the {service.title}"] = service.name not in current
    if not (details := tuple(reason for reason, holds in reasons.items() if holds)):
        return
    in_use = facts.nfsv3 and facts.other_exports
    if in_use:
        builder.consents[Consent.NFSV3] = (
            "Turn off NFSv3 on a node with other exports: their v3 clients lose them."
        )
    builder.add(StepKind.NODE.of(name), "change", details, actions.SetUpNode(name, in_use))


def current_template(observed: Observed, digest: str, node: str) -> Vm | None:
    return next((vm for vm in templates(observed) if (vm.mark.template, vm.node) == (digest, node)), None)


def templates(observed: Observed) -> list[Vm]:
    return [vm for vm in observed.vms if vm.is_template and not (vm.is_copy or vm.mark.agent)]


def template_node(builder: PlanBuilder, node: str) -> str:
    """Name the node that holds the template for `node`: that node itself, unless the storage is shared."""
    storage = builder.observed.nodes[node].storages.get(builder.config.storage.vms)
    if not (storage and storage.shared):
        return node
    nodes = sorted(builder.observed.nodes)
    holders = (name for name in nodes if current_template(builder.observed, builder.digests.template, name))
    return next(holders, min(builder.open_nodes(), default=node))


def plan_templates(builder: PlanBuilder, nodes: Collection[str]) -> None:
    digest, images = builder.digests.template, builder.config.storage.images
    lacking = [node for node in sorted(nodes) if not current_template(builder.observed, digest, node)]
    stores = [store for node in lacking if (store := builder.observed.nodes[node].storages.get(images))]
    if any("import" not in store.content for store in stores):
        builder.add(IMAGES, "change", [f"let {images} hold disk images"], actions.AllowImages())
    for node in lacking:
        needs = [FIREWALL, NETWORK, StepKind.ROUTING.of(node), IMAGES]
        for vm in unfinished_builds(builder.observed):
            if vm.node == node:  # it holds the address that the new build needs
                plan_removal(builder, vm, "an unfinished template")
                needs.append(StepKind.VM.of(vm.vmid))
        details = (f"build {digest} from {builder.config.image.url.rpartition('/')[2]}",)
        builder.add(StepKind.TEMPLATE.of(node), "add", details, actions.BuildTemplate(node), needs)


def unfinished_builds(observed: Observed) -> list[Vm]:
    return [vm for vm in observed.vms if not (vm.is_copy or vm.mark.agent or vm.is_template)]


def plan_removal(builder: PlanBuilder, vm: Vm, why: str, needs: Sequence[StepKey] = ()) -> None:
    key = StepKind.VM.of(vm.vmid)
    builder.add(key, "remove", [why], actions.RemoveVm(vm), needs, destroys=bool(vm.mark.agent))
