"""Draws up the whole plan."""

from dataclasses import replace

from kbfleet.ansible.variables import Digests
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.observed import World
from kbfleet.engine.plan import actions, platform
from kbfleet.engine.plan.agents import plan_agent, plan_departure
from kbfleet.engine.plan.assign import assign
from kbfleet.engine.plan.checks import check
from kbfleet.engine.plan.draft import Draft
from kbfleet.engine.plan.keys import NETWORK, StepKind
from kbfleet.engine.plan.move import check_moves
from kbfleet.engine.plan.network import ask_sdn_consent
from kbfleet.engine.plan.steps import Consent, Intent, Plan, Step
from kbfleet.engine.plan.workspaces import plan_export, plan_keeper, plan_retirement, plan_vault
from kbfleet.util.text import suggest

MASS_REMOVAL_COUNT = 3
MASS_REMOVAL_SHARE = 0.3


def make_plan(config: FleetConfig, world: World, digests: Digests, intent: Intent) -> Plan:
    draft = Draft(config, world, digests, intent, world.state.model_copy(deep=True))
    assign(draft)
    for workspace in draft.workspaces():
        _plan_workspace(draft, workspace)
    if intent.destroy:
        _plan_destruction(draft)
    else:
        _plan_foundations(draft)
        _choose_canary(draft)
    if not intent.only:
        _plan_leftovers(draft)
    _guard_mass_removal(draft)
    check_moves(draft)
    check(draft)
    return draft.finish()


def _plan_workspace(draft: Draft, workspace: str) -> None:
    intent, agents = draft.intent, draft.state.workspaces[workspace].agents
    keys = [key for name in sorted(agents) if intent.covers(key := f"{workspace}/{name}")]
    staying = [key for key in keys if draft.is_declared(key) and not intent.destroy]
    plan_export(draft, workspace)
    leaving = [key.partition("/")[2] for key in keys if key not in staying and plan_departure(draft, key)]
    declared = workspace in draft.config.workspaces
    if workspace in intent.delete_vaults or intent.archive:
        plan_retirement(draft, workspace, delete=not intent.archive)
    elif intent.destroy and not intent.move:  # a move needs the vault in service, for its backup
        draft.notices.append(f"The vault of {workspace} is kept. `--delete-vault {workspace}` deletes it.")
        if declared and workspace in draft.world.nodes[draft.state.node_of(workspace)].host.keepers:
            plan_keeper(draft, workspace, leaving)
    elif declared:
        plan_vault(draft, workspace)
        plan_keeper(draft, workspace, leaving)
    elif len(leaving) == len(agents) and "/" not in intent.only:
        plan_retirement(draft, workspace, delete=False)
    for key in staying:
        plan_agent(draft, key)


def _plan_foundations(draft: Draft) -> None:
    later, draft.steps = draft.steps, []
    used = {draft.state.node_of(name) for name in draft.workspaces() if name in draft.config.workspaces}
    sources = {step.action.template_node for step in later if isinstance(step.action, actions.ProvideVm)} - {
        ""
    }
    if draft.intent.build_template:
        sources = {platform.template_node(draft, node) for node in draft.world.nodes}
    platform.plan_platform(draft, used | sources)
    platform.plan_templates(draft, sources)
    draft.steps += later


def _choose_canary(draft: Draft) -> None:
    """Until one agent has run the new version or template, the others wait for the first."""
    state, digests = draft.state, draft.digests
    if draft.intent.rollout:
        vms = (draft.world.vm_of(state, key) for key, record in state.agents().items() if record.mount)
        proven = any(vm and vm.mark.template == digests.template for vm in vms)
        moving = [
            s.action.agent
            for s in draft.steps
            if isinstance(s.action, actions.ProvideVm) and s.action.rebuild
        ]
        moving = _on_new_template(draft)[:1] + moving  # a canary that failed is tried again, not another
    else:
        proven = any(record.software == digests.software for record in state.agents().values())
        moving = [
            s.action.agent
            for s in draft.steps
            if isinstance(s.action, actions.ConnectAgent) and s.action.all_roles
        ]
    if proven or len(moving) < 2:
        return
    canary = StepKind.AGENT.of(moving[0])
    held = {(StepKind.VM if draft.intent.rollout else StepKind.AGENT).of(key) for key in moving[1:]}
    draft.steps = [
        replace(step, after=(*step.after, canary)) if step.key in held else step for step in draft.steps
    ]
    draft.notices.append(f"{moving[0]} is the canary: the other {len(held)} follow only if it answers.")


def _on_new_template(draft: Draft) -> list[str]:
    """The agents to be connected that have no old VM to lose."""
    keys = (step.action.agent for step in draft.steps if isinstance(step.action, actions.ConnectAgent))
    vms = {key: draft.world.vm_of(draft.state, key) for key in keys}
    return [key for key, vm in vms.items() if vm is None or vm.mark.template == draft.digests.template]


def _plan_leftovers(draft: Draft) -> None:
    world, state = draft.world, draft.state
    claimed = {vm.vmid for key in state.agents() if (vm := world.vm_of(state, key))}
    planned = {step.key for step in draft.steps}
    in_use = {vm.mark.template for vm in world.vms if vm.mark.agent}
    exports = tuple(step.key for step in draft.steps if step.key.kind is StepKind.EXPORT)
    orphans = []
    for vm in world.vms:
        if vm.is_copy:
            draft.notices.append(
                f"VM {vm.vmid} is a copy of VM {vm.mark.vmid}, and is left alone. "
                "Give it another address before you start it."
            )
        elif vm.mark.agent and vm.vmid not in claimed and not draft.intent.build_template:
            orphans.append(platform.removal(vm, f"an orphan, once {vm.mark.agent}", exports))
    draft.steps += orphans
    draft.steps += [
        platform.removal(vm, "an unfinished template")
        for vm in platform.unfinished_builds(world)
        if StepKind.VM.of(vm.vmid) not in planned
    ]
    clones = tuple(step.key for step in draft.steps if step.key.kind in (StepKind.VM, StepKind.AGENT))
    for vm in world.vms:
        if not vm.is_template or vm.is_copy or vm.mark.agent:
            continue
        if draft.intent.destroy:
            draft.steps.append(platform.removal(vm, "the template", clones))
        elif vm.mark.template not in (draft.digests.template, *in_use) and not world.unreachable:
            draft.steps.append(platform.removal(vm, "a template that is no longer used"))


def _plan_destruction(draft: Draft) -> None:
    state, intent = draft.state, draft.intent
    for archive in state.archives:
        if intent.delete_vaults & {archive.workspace, archive.volume} and archive.node in draft.world.nodes:
            details = (f"delete the archived notes and history of {archive.workspace}",)
            draft.steps.append(
                Step(
                    StepKind.ARCHIVE.of(archive.volume),
                    "remove",
                    details,
                    actions.DeleteArchive(archive),
                    destroys=True,
                )
            )
    known = {
        *state.workspaces,
        *(name for archive in state.archives for name in (archive.workspace, archive.volume)),
    }
    for name in sorted(intent.delete_vaults - known):
        draft.notices.append(f"There is no vault {name} to delete. {suggest(name, known)}")
    if draft.world.sdn.zone and intent.remove_network:
        users = [StepKind.AGENT.of(key) for key in state.agents()] + [
            StepKind.VM.of(vm.vmid) for vm in draft.world.vms
        ]
        details = ("remove the SDN zone and vnet",)
        draft.steps.append(Step(NETWORK, "remove", details, actions.RemoveNetwork(), tuple(users)))
        ask_sdn_consent(draft)


def _guard_mass_removal(draft: Draft) -> None:
    if draft.removes_by_name() or draft.intent.destroy:
        return  # the operator has named what goes
    removed = sum(step.change == "remove" and step.destroys for step in draft.steps)
    total = sum(bool(vm.mark.agent) and not vm.is_copy for vm in draft.world.vms)
    archived = sum(isinstance(step.action, actions.RetireVault) for step in draft.steps)
    if any(
        count >= MASS_REMOVAL_COUNT and count > MASS_REMOVAL_SHARE * among
        for count, among in ((removed, total), (archived, len(draft.state.workspaces)))
    ):
        draft.consents[Consent.MASS_REMOVAL] = (
            f"Destroy {removed} of {total} VMs, and archive {archived} vaults."
        )
