"""Steps for what the workspaces stand on: datacenter firewall, nodes and templates."""

from collections.abc import Collection

from kbfleet.domain.observed import Vm, World
from kbfleet.engine.plan import actions
from kbfleet.engine.plan.draft import Draft
from kbfleet.engine.plan.keys import FIREWALL, IMAGES, NETWORK, StepKey, StepKind
from kbfleet.engine.plan.network import plan_network
from kbfleet.engine.plan.steps import Consent, Step


def plan_platform(draft: Draft, nodes: Collection[str]) -> None:
    if not nodes:
        return
    if not draft.world.firewall_on:
        draft.steps.append(Step(FIREWALL, "change", ("turn on",), actions.EnableFirewall()))
        draft.consents[Consent.FIREWALL] = (
            "Turn on the datacenter firewall, without which no VM is filtered. The nodes' input policy "
            "is set to ACCEPT so that you stay in, but any dormant rules of nodes and other guests take "
            "effect, and could lock you out (`pve-firewall stop` on a console undoes it)."
        )
    plan_network(draft, nodes)
    for node in sorted(nodes):
        _plan_node(draft, node)


def _plan_node(draft: Draft, name: str) -> None:
    host = draft.world.nodes[name].host
    installed = draft.state.nodes[name].software
    outdated = installed != draft.digests.host or host.release != draft.digests.package
    reasons = {
        "install the NFS server and the keeper": not (installed and host.release),
        "start the NFS server": bool(installed) and not host.nfs_running,
        "turn off NFSv3, which restarts the NFS server": host.nfsv3,
        f"upgrade to {draft.digests.package}": bool(installed and host.release)
        and outdated
        and not draft.intent.only,
    }
    if not (details := tuple(reason for reason, holds in reasons.items() if holds)):
        return
    in_use = host.nfsv3 and host.other_exports
    if in_use:
        draft.consents[Consent.NFSV3] = (
            "Turn off NFSv3 on a node with other exports: their v3 clients lose them."
        )
    draft.steps.append(Step(StepKind.NODE.of(name), "change", details, actions.SetUpHost(name, in_use)))


def current_template(world: World, digest: str, node: str) -> Vm | None:
    return next(
        (
            vm
            for vm in world.vms
            if vm.is_template
            and not (vm.is_copy or vm.mark.agent)
            and (vm.mark.template, vm.node) == (digest, node)
        ),
        None,
    )


def template_node(draft: Draft, node: str) -> str:
    """Where the template for `node` lies: on that node, unless the storage is shared."""
    storage = draft.world.nodes[node].storages.get(draft.config.storage.vms)
    if not (storage and storage.shared):
        return node
    nodes = sorted(draft.world.nodes)
    return next(
        (name for name in nodes if current_template(draft.world, draft.digests.template, name)), nodes[0]
    )


def plan_templates(draft: Draft, nodes: Collection[str]) -> None:
    digest, images = draft.digests.template, draft.config.storage.images
    lacking = [node for node in sorted(nodes) if not current_template(draft.world, digest, node)]
    stores = [store for node in lacking if (store := draft.world.nodes[node].storages.get(images))]
    if any("import" not in store.content for store in stores):
        draft.steps.append(Step(IMAGES, "change", (f"let {images} hold disk images",), actions.AllowImages()))
    for node in lacking:
        # An unfinished build holds the address that the new one needs.
        unfinished = [vm for vm in unfinished_builds(draft.world) if vm.node == node]
        draft.steps += [removal(vm, "an unfinished template") for vm in unfinished]
        removals = (StepKind.VM.of(vm.vmid) for vm in unfinished)
        needs = (FIREWALL, NETWORK, StepKind.ROUTING.of(node), IMAGES, *removals)
        details = (f"build {digest} from {draft.config.image.url.rpartition('/')[2]}",)
        draft.steps.append(
            Step(StepKind.TEMPLATE.of(node), "add", details, actions.BuildTemplate(node), needs)
        )


def unfinished_builds(world: World) -> list[Vm]:
    return [vm for vm in world.vms if not (vm.is_copy or vm.mark.agent or vm.is_template)]


def removal(vm: Vm, why: str, needs: tuple[StepKey, ...] = ()) -> Step:
    return Step(
        StepKind.VM.of(vm.vmid), "remove", (why,), actions.RemoveVm(vm), needs, destroys=bool(vm.mark.agent)
    )
