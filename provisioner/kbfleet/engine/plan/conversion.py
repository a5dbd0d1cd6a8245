"""Steps that copy a vault from its node's own disk to RBD.

The record keeps the old backing until the copy is whole. Whichever volume is not the vault is its
`leftover`, which is deleted once the vault is in service.
"""

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.backings import parse_backing
from kbfleet.domain.exports import state_size
from kbfleet.domain.state import Leftover
from kbfleet.engine.plan import actions
from kbfleet.engine.plan.builder import PlanBuilder
from kbfleet.engine.plan.expected import with_vault_down, with_vms_stopped_on
from kbfleet.engine.plan.keys import StepKind
from kbfleet.engine.plan.relocation import forget_mounts
from kbfleet.engine.plan.requests import Apply


def plan_conversions(builder: PlanBuilder) -> None:
    for name in builder.workspaces():
        declared, record = builder.config.workspaces.get(name), builder.state.workspaces[name]
        if not (declared and declared.backing and record.size and declared.backing != record.backing):
            continue
        stays = f"The vault of {name} stays on {record.backing}"
        if parse_backing(record.backing).is_shared or not parse_backing(declared.backing).is_shared:
            builder.notices.append(f"{stays}: a vault can only be converted from a node's disk to RBD.")
        elif _must_wait(builder, name):
            builder.notices.append(f"{stays} until the next `kbfleet apply --only {name}`.")
        else:
            _plan_conversion(builder, name, declared.backing, state_size(declared, record.size))


def _must_wait(builder: PlanBuilder, workspace: str) -> bool:
    request, record = builder.request, builder.state.workspaces[workspace]
    is_for_all_of_it = isinstance(request, Apply) and not AgentKey(request.only).name
    return not is_for_all_of_it or bool(record.moving_from) or builder.observed.lets_vms_spoof(record.node)


def _plan_conversion(builder: PlanBuilder, workspace: str, backing: str, room: int) -> None:
    record = builder.state.workspaces[workspace]
    keys = (AgentKey.of(workspace, name) for name in sorted(record.agents))
    vms = tuple(vm for vm in map(builder.vm_of, keys) if vm and vm.node == record.node)
    builder.add(
        StepKind.CONVERSION.of(workspace),
        "change",
        [f"copy its notes, history, quarantine, tasks and counts from {record.backing} to {backing}"],
        actions.ConvertVault(workspace, vms, backing, room),
        [StepKind.NODE.of(record.node)],
        restarts=any(vm.running for vm in vms),
    )
    expected = with_vms_stopped_on(builder.observed, vms, record.node)
    builder.observed = with_vault_down(expected, workspace, record.node)
    builder.converted[workspace], record.backing = record.backing, backing
    record.leftover = Leftover(node=record.node, backing=backing)
    forget_mounts(builder, workspace)


def plan_leftover(builder: PlanBuilder, workspace: str) -> None:
    leftover = builder.state.workspaces[workspace].leftover
    if not (leftover and leftover.node in builder.observed.nodes):
        return
    details = (f"delete the copy on {builder.converted.get(workspace, leftover.backing)}",)
    kinds = (StepKind.CONVERSION, StepKind.VAULT, StepKind.KEEPER, StepKind.SERVICES)
    stays = workspace in builder.config.workspaces and not builder.request.destroys_vms
    needs = [kind.of(workspace) for kind in kinds if stays]
    builder.add(StepKind.LEFTOVER.of(workspace), "remove", details, actions.DeleteLeftover(workspace), needs)
