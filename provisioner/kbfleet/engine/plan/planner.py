"""Draws up the whole plan."""

from dataclasses import replace

from kbfleet.config.agent_key import SPARES, AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.digests import Digests
from kbfleet.domain.observed import Observed
from kbfleet.engine.plan import actions, platform
from kbfleet.engine.plan.agents import plan_agent, plan_departure
from kbfleet.engine.plan.assign import assign
from kbfleet.engine.plan.builder import PlanBuilder
from kbfleet.engine.plan.checks import check
from kbfleet.engine.plan.conversion import plan_leftover
from kbfleet.engine.plan.dead_node import plan_what_stays
from kbfleet.engine.plan.erasure import plan_archive_deletions, plan_erasure
from kbfleet.engine.plan.fences import plan_fences, plan_rejoin
from kbfleet.engine.plan.keys import NETWORK, StepKind
from kbfleet.engine.plan.losses import check_losses
from kbfleet.engine.plan.move import check_moves
from kbfleet.engine.plan.network import ask_sdn_consent
from kbfleet.engine.plan.relocation import wait_for_moves
from kbfleet.engine.plan.requests import (
    BuildTemplates,
    Destroy,
    Erase,
    MoveOut,
    PurgeArchives,
    Rejoin,
    Request,
    RollOutTemplate,
)
from kbfleet.engine.plan.services import plan_services
from kbfleet.engine.plan.spares import plan_spares, spares_to_make, spares_to_remove
from kbfleet.engine.plan.steps import Plan
from kbfleet.engine.plan.uninstall import plan_uninstall
from kbfleet.engine.plan.workspaces import plan_export, plan_keeper, plan_retirement, plan_vault
from kbfleet.util.text import suggest


def make_plan(config: FleetConfig, observed: Observed, digests: Digests, request: Request) -> Plan:
    builder = PlanBuilder(
        config, observed, digests, request.within(observed.state), observed.state.model_copy(deep=True)
    )
    assign(builder)
    for workspace in builder.workspaces():
        _plan_workspace(builder, workspace)
    plan_what_stays(builder)
    plan_spares(builder)
    plan_fences(builder)
    if isinstance(request, Rejoin):
        plan_rejoin(builder, request)
    if isinstance(request, Destroy):
        _plan_destruction(builder, request)
    elif not request.destroys_vms:
        _plan_foundations(builder)
        _choose_canary(builder)
        _stop_before_starting(builder)
    if isinstance(request, Erase | PurgeArchives):
        plan_erasure(builder)
    if not request.only:
        _plan_leftovers(builder)
    elif builder.removes_by_name() and request.only != SPARES:
        _plan_orphans(builder)
    if isinstance(request, Destroy) and request.uninstall:
        plan_uninstall(builder, request)
    if request.only:
        _require_upgraded_nodes(builder)
    wait_for_moves(builder)
    check_losses(builder)
    check_moves(builder)
    check(builder)
    return builder.finish()


def _plan_workspace(builder: PlanBuilder, workspace: str) -> None:
    request, agents = builder.request, builder.state.workspaces[workspace].agents
    keys = [key for name in sorted(agents) if request.covers(key := AgentKey.of(workspace, name))]
    staying = [key for key in keys if builder.config.declares(key) and not request.destroys_vms]
    plan_export(builder, workspace)
    leaving = [key.name for key in keys if key not in staying and plan_departure(builder, key)]
    plan_services(builder, workspace, leaving)
    declared = workspace in builder.config.workspaces
    if isinstance(request, MoveOut) and request.archive:
        plan_retirement(builder, workspace, delete=False)
    elif isinstance(request, Destroy) and workspace in request.delete_vaults:
        plan_retirement(builder, workspace, delete=True)
    elif isinstance(request, Destroy):
        builder.notices.append(f"The vault of {workspace} is kept. `--delete-vault {workspace}` deletes it.")
        if declared and workspace in builder.facts_of(workspace).keepers:
            plan_keeper(builder, workspace, leaving)
    elif declared:
        plan_vault(builder, workspace)
        plan_keeper(builder, workspace, leaving)
    elif len(leaving) == len(agents) and not AgentKey(request.only).name:
        plan_retirement(builder, workspace, delete=isinstance(request, Erase))
    plan_leftover(builder, workspace)
    for key in staying:
        plan_agent(builder, key)


def _plan_foundations(builder: PlanBuilder) -> None:
    sources = {action.template_node for action in builder.planned(actions.ProvideVm)} - {""}
    later, builder.steps = builder.steps, []
    used = {builder.state.node_of(name) for name in builder.workspaces() if name in builder.config.workspaces}
    used |= {builder.state.node_of(key) for key in spares_to_make(builder)}
    # These need `kb` too.
    used |= {fence.through for fence in builder.planned(actions.FenceNode) if fence.uses_ceph}
    used |= {one.node for one in builder.state.archives if one not in builder.observed.state.archives}
    if isinstance(builder.request, BuildTemplates):
        sources = {platform.template_node(builder, node) for node in builder.observed.nodes}
    platform.plan_platform(builder, used | sources)
    platform.plan_templates(builder, sources)
    builder.steps += later


def _require_upgraded_nodes(builder: PlanBuilder) -> None:
    """Only an apply of the whole fleet upgrades a node, and an older keeper would pass over new settings."""
    planned, state = {step.key for step in builder.steps}, builder.state
    hosts = {
        state.node_of(workspace)
        for workspace in builder.workspaces()
        if StepKind.KEEPER.of(workspace) in planned or isinstance(builder.request, MoveOut)
    }
    for node, record in sorted(state.nodes.items()):
        is_old = record.software and not builder.digests.is_of_this_release(record.software)
        if is_old and (node in hosts or StepKind.NODE.of(node) in planned):
            builder.refuse(
                f"Node {node} still runs an earlier release of kbfleet.",
                "Finish the upgrade first: run `kbfleet plan` and `kbfleet apply` for the whole fleet.",
            )


def _choose_canary(builder: PlanBuilder) -> None:
    """Until one agent has run the new version or template, the others wait for the first."""
    state, digests = builder.state, builder.digests
    if isinstance(builder.request, RollOutTemplate):
        vms = (builder.vm_of(key) for key, record in state.agents().items() if record.mount)
        proven = any(vm and digests.is_current(vm.mark.template) for vm in vms)
        moving = [action.agent for action in builder.planned(actions.ProvideVm) if action.rebuild]
        moving = _on_new_template(builder)[:1] + moving  # a canary that failed is tried again, not another
        waiting = StepKind.VM
    else:
        proven = any(record.software == digests.software for record in state.agents().values())
        moving = [action.agent for action in builder.planned(actions.ConnectAgent) if action.all_roles]
        waiting = StepKind.AGENT
    if proven or len(moving) < 2:
        return
    canary, held = StepKind.AGENT.of(moving[0]), set(map(waiting.of, moving[1:]))
    builder.steps = [
        replace(step, after=(*step.after, canary)) if step.key in held else step for step in builder.steps
    ]
    builder.notices.append(f"{moving[0]} is the canary: the other {len(held)} follow only if it answers.")


def _stop_before_starting(builder: PlanBuilder) -> None:
    """The plan's sums count on the memory that these free."""
    stops = [stop for stop in builder.planned(actions.StopVm) if stop.vm.running]
    for position, step in enumerate(builder.steps):
        if isinstance(step.action, actions.ProvideVm):
            node = builder.state.node_of(step.action.agent)
            first = (StepKind.VM.of(stop.agent) for stop in stops if stop.vm.node == node)
            builder.steps[position] = replace(step, after=(*step.after, *first))


def _on_new_template(builder: PlanBuilder) -> list[AgentKey]:
    """The agents to be connected that have no old VM to lose."""
    vms = {action.agent: builder.vm_of(action.agent) for action in builder.planned(actions.ConnectAgent)}
    return [key for key, vm in vms.items() if vm is None or builder.digests.is_current(vm.mark.template)]


def _plan_orphans(builder: PlanBuilder) -> None:
    claimed = {vm.vmid for vm in map(builder.vm_of, builder.state.agents_and_spares()) if vm}
    exports = [step.key for step in builder.steps if step.key.kind is StepKind.EXPORT]
    for vm in builder.observed.vms:
        owner = vm.mark.agent
        if owner and not vm.is_copy and vm.vmid not in claimed and builder.request.covers(owner):
            platform.plan_removal(builder, vm, f"an orphan, once {owner}", exports)


def _plan_leftovers(builder: PlanBuilder) -> None:
    observed = builder.observed
    planned = {step.key for step in builder.steps}
    leaving = spares_to_remove(builder)
    spares = tuple(StepKind.SPARE.of(key) for key in leaving)
    in_use = {vm.mark.template for vm in observed.vms if vm.mark.agent and vm.mark.agent not in leaving}
    for vm in observed.vms:
        if vm.is_copy:
            builder.notices.append(
                f"VM {vm.vmid} is a copy of VM {vm.mark.vmid}, and is left alone. "
                "Give it another address before you start it."
            )
    _plan_orphans(builder)
    for vm in platform.unfinished_builds(observed):
        if StepKind.VM.of(vm.vmid) not in planned:
            platform.plan_removal(builder, vm, "an unfinished template")
    clones = tuple(step.key for step in builder.steps if step.key.kind in (StepKind.VM, StepKind.AGENT))
    for vm in platform.templates(observed):
        if builder.request.destroys_vms:
            platform.plan_removal(builder, vm, "the template", clones + spares)
        elif vm.mark.template not in (builder.digests.template, *in_use) and not observed.unreachable:
            platform.plan_removal(builder, vm, "a template that is no longer used", spares)


def _plan_destruction(builder: PlanBuilder, request: Destroy) -> None:
    state = builder.state
    plan_archive_deletions(builder, request.delete_vaults)
    known = {name for archive in state.archives for name in (archive.workspace, archive.volume)}
    known.update(state.workspaces)
    for name in sorted(request.delete_vaults - known):
        builder.notices.append(f"There is no vault {name} to delete. {suggest(name, known)}")
    if builder.observed.sdn.zone and request.remove_network:
        users = [StepKind.AGENT.of(key) for key in state.agents()]
        users += [StepKind.VM.of(vm.vmid) for vm in builder.observed.vms]
        users += [StepKind.SPARE.of(key) for key in state.spare_keys()]
        builder.add(NETWORK, "remove", ["remove the SDN zone and vnet"], actions.RemoveNetwork(), users)
        ask_sdn_consent(builder)
