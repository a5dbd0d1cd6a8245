"""Starting, stopping, moving and removing a VM. Callers hold its lock."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from kblab.api.errors import ApiError, failure
from kblab.api.model import cloud_init, devices, firewall_files
from kblab.api.model.cluster import Cluster
from kblab.api.model.hardware import devices_of
from kblab.api.model.storage import Storage, Volume
from kblab.api.model.vm import Vm
from kblab.backend import Boot


def power_on(cluster: Cluster, vm: Vm) -> None:
    node = cluster.nodes[vm.node]
    vm.apply_pending()
    if vm.cores > node.spec.cores:
        raise failure(f"MAX {node.spec.cores} vcpus allowed per VM on this node")
    for drive in vm.drives.values():
        if not devices.is_cdrom(drive):
            cluster.volume(vm.node, drive["file"])
    for nic in vm.nics:
        if nic.bridge not in node.vnets and nic.bridge not in node.spec.bridges:
            raise failure(f"bridge '{nic.bridge}' does not exist")
    disc = cloud_init.disc(cluster, vm)
    boot = Boot(
        vm.vmid, vm.name, vm.cores, vm.memory_mib, vm.has_agent, vm.nics, disc, vm.node, devices_of(vm)
    )
    with cluster.machines() as backend:
        backend.start(boot)
    vm.started = time.time()


def power_off(cluster: Cluster, vm: Vm) -> None:
    if vm.started:
        with cluster.machines() as backend:
            backend.stop(vm.vmid)
    vm.started = 0
    vm.apply_pending()


def hand_over(cluster: Cluster, vm: Vm, node: str) -> None:
    """Move only the VM's configuration. Nothing stops it where it was, or asks where its disks are."""
    if cluster.is_running(vm):
        cluster.nodes[vm.node].strays.add(vm.vmid)
    vm.node, vm.started = node, 0
    if vm.vmid in cluster.nodes[node].strays:
        cluster.nodes[node].strays.remove(vm.vmid)
        vm.started = time.time()
    cluster.writes += 1


def volumes_of(cluster: Cluster, vm: Vm) -> list[tuple[Storage, Volume]]:
    """Those that bear the VM's id, whether or not its configuration names them."""
    storages = cluster.nodes[vm.node].storages.values()
    return [(each, volume) for each in storages for volume in each.volumes.values() if volume.vmid == vm.vmid]


def free_volume(cluster: Cluster, node: str, storage: Storage, volume: Volume) -> None:
    storage.require_unused(volume)
    with cluster.lock_storage(node, storage):
        storage.volumes.pop(volume.name, None)
    if not volume.backed:
        return
    # The backend keeps one copy of a download for all nodes.
    wanted_elsewhere = any(volume.name in other.volumes for other in cluster.storages_named(storage.name))
    with cluster.machines() as backend:
        if volume.vmid is not None:
            backend.delete_disk(volume.vmid)
        elif not wanted_elsewhere:
            backend.delete_volume(storage.volid(volume))


def remove(cluster: Cluster, vm: Vm, volumes: list[tuple[Storage, Volume]]) -> list[str]:
    """Remove the VM and these volumes, and return a warning for each one that would not go."""
    warnings = free_volumes(cluster, vm, volumes)
    del cluster.vms[vm.vmid]
    cluster.access.forget_vm(vm.vmid)
    firewall_files.remove(cluster, vm)
    return warnings


def free_volumes(cluster: Cluster, vm: Vm, volumes: list[tuple[Storage, Volume]]) -> list[str]:
    warnings = []
    for storage, volume in volumes:
        try:
            free_volume(cluster, vm.node, storage, volume)
        except ApiError as error:
            warnings.append(
                f"Could not remove disk '{storage.volid(volume)}', check manually: {error.reason}"
            )
    return warnings


@contextmanager
def removed_on_failure(cluster: Cluster, vm: Vm, complaint: str) -> Iterator[None]:
    """A create or a clone that fails takes away the VM, and only the volumes that it made."""
    earlier = volumes_of(cluster, vm)
    try:
        yield
    except ApiError as error:
        remove(cluster, vm, [found for found in volumes_of(cluster, vm) if found not in earlier])
        raise failure(f"{complaint}{error.reason}") from error
