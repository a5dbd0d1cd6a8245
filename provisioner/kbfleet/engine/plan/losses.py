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


def halted_vm(step: Step) -> Vm | None:
    """Return the running VM that a step stops, restarts or destroys."""
    match step.action:
        case actions.StopVm(vm=stopped) | actions.ProvideVm(vm=stopped, restart=True):
            vm = stopped
        case _:
            vm = destroyed_vm(step)
    return vm if vm and vm.running else None


def check_losses(builder: PlanBuilder) -> None:
    for step in builder.steps:
        _check_obstacles(builder, step)
    _ask_to_destroy(builder)


def _check_obstacles(builder: PlanBuilder, step: Step) -> None:
    """Otherwise the VM would be stopped and lose its vault before Proxmox said no."""
    destroyed = destroyed_vm(step)
    if not (vm := destroyed or halted_vm(step)):
        return
    name = f"VM {vm.vmid} ({vm.mark.agent or 'a template'})"
    if destroyed and is_on(vm.config.get("protection")):
        builder.refuse(
            f"{name} has `protection` on, so Proxmox would refuse to destroy it.",
            f"To let it go, run `qm set {vm.vmid} --protection 0` on {vm.node}.",
        )
    if destroyed and vm.running and vm.ha_managed:
        builder.refuse(
            f"{name} is managed by HA, so Proxmox would refuse to stop it.",
            f"Run `ha-manager remove vm:{vm.vmid}` on a node: kbfleet does not support HA.",
        )
    if (lock := vm.config.get("lock")) in _FOREIGN_LOCKS:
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
