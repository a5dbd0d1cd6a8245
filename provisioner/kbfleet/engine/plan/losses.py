"""What a plan would take from its agents: the consents that this needs, and what Proxmox would refuse."""

from collections.abc import Iterable

from kbfleet.config.agent_key import AgentKey
from kbfleet.domain.observed import Vm
from kbfleet.domain.property_strings import is_on
from kbfleet.engine.plan import actions
from kbfleet.engine.plan.builder import PlanBuilder
from kbfleet.engine.plan.steps import Consent, Step

# The locks of other people's operations. Those of a clone or a creation are ours, and apply waits for them.
_FOREIGN_LOCKS = {"backup", "migrate", "rollback", "snapshot", "snapshot-delete", "suspending", "suspended"}
_MOST_NAMED = 20


def destroyed_vm(step: Step) -> Vm | None:
    match step.action:
        case actions.RemoveAgent(vm=vm) | actions.RemoveSpare(vm=vm) | actions.RemoveVm(vm=vm):
            return vm
        case actions.ProvideVm(vm=vm, rebuild=True):
            return vm
    return None


def halted_vms(step: Step) -> list[Vm]:
    """List the running VMs that a step stops, restarts or destroys."""
    match step.action:
        case actions.StopVm(vm=vm) | actions.ProvideVm(vm=vm, restart=True):
            vms: Iterable[Vm | None] = [vm]
        case actions.MoveWorkspace(vms=moved) | actions.ConvertVault(vms=moved):
            vms = moved
        case _:
            vms = [destroyed_vm(step)]
    return [vm for vm in vms if vm and vm.running]


def check_losses(builder: PlanBuilder) -> None:
    for step in builder.steps:
        action, destroyed = step.action, destroyed_vm(step)
        moved = action.vms if isinstance(action, actions.MoveWorkspace | actions.MoveTemplates) else ()
        for vm in [destroyed] if destroyed else moved or halted_vms(step):
            _check_obstacles(builder, vm, destroyed=bool(destroyed), moved=bool(moved))
    _ask_to_destroy(builder)


def _check_obstacles(builder: PlanBuilder, vm: Vm, *, destroyed: bool, moved: bool) -> None:
    """Otherwise the VM would be stopped and lose its vault before Proxmox said no."""
    name = f"VM {vm.vmid} ({vm.mark.agent or 'a template'})"
    if destroyed and is_on(vm.config.get("protection")):
        builder.refuse(
            f"{name} has `protection` on, so Proxmox would refuse to destroy it.",
            f"To let it go, run `qm set {vm.vmid} --protection 0` on {vm.node}.",
        )
    if vm.ha_managed and (moved or (destroyed and vm.running)):
        builder.refuse(
            f"{name} is managed by HA, so Proxmox would refuse to {'move' if moved else 'stop'} it.",
            f"Run `ha-manager remove vm:{vm.vmid}` on a node: kbfleet does not support HA.",
        )
    if (lock := vm.config.get("lock")) in _FOREIGN_LOCKS and not (moved and vm.is_stranded):
        builder.refuse(
            f"{name} is locked ({lock}), so Proxmox would refuse to stop or destroy it.",
            f"Wait for that to end. If nothing is under way, run `qm unlock {vm.vmid}` on {vm.node}.",
        )


def _ask_to_destroy(builder: PlanBuilder) -> None:
    request = builder.request
    owners = (vm.mark.agent for vm in map(destroyed_vm, builder.steps) if vm and not request.names_disks)
    disks = [key for key in owners if key and not key.is_spare]
    vaults = [action.workspace for action in builder.planned(actions.RetireVault) if not request.names_vault]
    losses = []
    if disks:
        losses.append(f"Destroy the disks of {listed(disks)}, with their files and conversations.")
    if lost := [vm.mark.agent for vm in builder.lost]:
        losses.append(f"Give {listed(lost)} new VMs: their disks are on the dead node's own storage.")
    if vaults:
        losses.append(f"Archive the vault of {listed(vaults)}.")
    if any(not builder.config.declares(name) for name in (*disks, *vaults)):
        losses.append(
            "If you did not take these out, your file is old: put them back, or try `kbfleet pull`."
        )
    if losses:
        builder.consents[Consent.DESTROY] = " ".join(losses)


def listed(names: Iterable[AgentKey | str]) -> str:
    found = sorted(set(names))
    more = len(found) - _MOST_NAMED
    return ", ".join(found[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
