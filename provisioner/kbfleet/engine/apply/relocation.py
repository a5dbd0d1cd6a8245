"""Carries out the steps that take a workspace to another node, or its vault to RBD."""

from collections.abc import Collection
from dataclasses import replace

from kbfleet.domain.observed import Vm
from kbfleet.domain.state import Leftover
from kbfleet.engine.apply.context import ApplyContext
from kbfleet.engine.apply.scheduler import Tracker
from kbfleet.engine.plan.actions import ConvertVault, MoveWorkspace
from kbfleet.util.concurrency import each


def move_workspace(context: ApplyContext, action: MoveWorkspace, track: Tracker) -> None:
    record = context.state.workspaces[action.workspace]
    _park(context, [vm for vm in action.vms if not vm.is_stranded], track)
    if not action.from_dead_node:
        track.phase("releasing the vault")
        context.machines.node(record.leaving).take_down(record.moving_from or action.workspace)
    track.phase("moving its VMs")
    move_vms(context, action.vms, record.node)
    # A node that booted before this instant may have started them, so `rejoin` wants a later boot.
    taken_at = context.machines.node(record.node).facts(()).time if action.from_dead_node else 0
    with context.store.change() as state:
        if taken_at:
            state.nodes[record.leaving].fenced_at = taken_at
        record.leaving = ""


def move_vms(context: ApplyContext, vms: Collection[Vm], node: str) -> None:
    """Move VMs that are off, and have their disks on shared storage."""
    by_id = {vm.vmid: vm for vm in vms}

    def move(vmid: int) -> None:
        vm = by_id[vmid]
        with context.setups:
            if vm.is_stranded:
                context.machines.node(node).take_vm(vmid, vm.node, node)
            elif vm.node != node:
                context.vms.migrate(vm, node)
            if vm.is_stranded and not vm.is_template:
                context.vms.hold_back(replace(vm, node=node))

    each(move, by_id)


def convert_vault(context: ApplyContext, action: ConvertVault, track: Tracker) -> None:
    record = context.state.workspaces[action.workspace]
    _park(context, action.vms, track)
    track.phase("copying")
    with context.setups:
        context.machine_of(action.workspace).copy_to_rbd(
            action.workspace, record, action.backing, action.state_size
        )
    with context.store.change():
        record.leftover = Leftover(node=record.node, backing=record.backing)
        record.backing = action.backing


def delete_leftover(context: ApplyContext, workspace: str) -> None:
    record = context.state.workspaces[workspace]
    assert record.leftover and record.leftover.backing != record.backing
    context.machines.node(record.leftover.node).delete_volume(record.leftover.backing, record.volume)
    with context.store.change():
        record.leftover = None


def _park(context: ApplyContext, vms: Collection[Vm], track: Tracker) -> None:
    """Shut down all at once, since the queue pauses only briefly, and while they still have their vault."""
    by_id = {vm.vmid: vm for vm in vms}

    def park(vmid: int) -> None:
        context.vms.shut_down(by_id[vmid])
        context.vms.hold_back(by_id[vmid])

    track.phase("shutting down")
    each(park, by_id, workers=len(by_id) or 1)
