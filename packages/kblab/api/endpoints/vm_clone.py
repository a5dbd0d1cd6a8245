"""Cloning."""

from collections.abc import Iterator
from contextlib import contextmanager

from kblab.api import formats
from kblab.api.endpoints.vm_checks import (
    require_allocation,
    require_bridge,
    require_disk_storage,
    require_pool,
)
from kblab.api.errors import failure
from kblab.api.model import devices, firewall_files, lifecycle
from kblab.api.model.drives import clone_drive
from kblab.api.model.storage import Storage
from kblab.api.model.tasks import Task
from kblab.api.model.vm import Vm
from kblab.api.params import COUNT, FLAG, TEXT, Rule, one_of, required
from kblab.api.routing import QEMU, Call, route

_RULES = {
    "newid": required(formats.VMID),
    "name": Rule(format=formats.dns_name),
    "description": TEXT,
    "pool": formats.POOL,
    "full": FLAG,
    "storage": formats.STORAGE,
    "format": one_of("raw", "qcow2", "vmdk"),
    "target": formats.NODE,
    "bwlimit": COUNT,
}


def _may_clone(call: Call) -> None:
    call.require(f"/vms/{call.params['vmid']}", "VM.Clone")
    require_allocation(call, call.params.get("newid"))


@route("POST", f"{QEMU}/clone", _may_clone, _RULES)
def clone(call: Call) -> str:
    require_pool(call)
    if call.cluster.triggers.fire("vmid taken"):
        call.cluster.add_foreign_vm(call.params["newid"], call.node.name)
    _check(call)
    return call.fork("qmclone", call.params["vmid"], lambda task: _work(call, task))


def _is_full(call: Call) -> bool:
    # Only a template has base volumes to link to.
    return bool(call.params.get("full", not call.vm.is_template)) or not call.vm.is_template


def _chosen_storage(call: Call) -> Storage | None:
    name = call.params.get("storage")
    return call.cluster.storage(call.node.name, name) if name else None


def _disk_storages(call: Call) -> dict[str, Storage]:
    """Where each of the source's volumes is."""
    return {
        drive["file"]: call.cluster.volume(call.node.name, drive["file"])[0]
        for key, drive in call.vm.drives.items()
        if not key.startswith("unused") and (devices.is_cloud_init(drive) or not devices.is_cdrom(drive))
    }


def _check(call: Call) -> None:
    cluster, params, source = call.cluster, call.params, call.vm
    source.require_unlocked()
    for name in ("storage", "format"):
        if name in params and not _is_full(call):
            raise failure(f"parameter '{name}' not allowed for linked clones")
    chosen, target = _chosen_storage(call), params.get("target", source.node)
    if target not in cluster.nodes:
        raise failure(f"no such cluster node '{target}'")
    for storage in _disk_storages(call).values():
        require_disk_storage(call, chosen or storage)
        if target != source.node:
            if not (storage.shared and (chosen or storage).shared):
                raise failure(f"can't clone VM to node '{target}' (VM uses local storage)")
            cluster.storage(target, (chosen or storage).name)
    for nic in source.nics:
        require_bridge(call, source.config[nic.name])
    if params["newid"] in cluster.vms:
        raise failure(f"unable to create VM {params['newid']}: config file already exists")


@contextmanager
def _both_locks(call: Call) -> Iterator[None]:
    cluster = call.cluster
    shared = not cluster.is_running(call.vm)
    with cluster.lock_vm(call.params["vmid"], 1, shared=shared), cluster.lock_vm(call.params["newid"], 1):
        yield


def _work(call: Call, task: Task) -> None:
    cluster, newid = call.cluster, call.params["newid"]
    if cluster.triggers.fire("vmid taken in task"):
        cluster.add_foreign_vm(newid, task.node)
    with _both_locks(call):
        _check(call)
        cluster.require_quorum(call.node)
        for volid, storage in _disk_storages(call).items():
            if storage.type == "lvm" and not _is_full(call) and "cloudinit" not in volid:
                raise failure(f"Linked clone feature is not supported for '{volid}'")
        vm = cluster.vms[newid] = _stub(call)
        with lifecycle.removed_on_failure(cluster, vm, "clone failed: "):
            firewall_files.load(cluster, call.vm)
            vm.firewall = call.vm.firewall.copy()
            firewall_files.save(cluster, vm)
            _copy_drives(call, task, vm)
        del vm.config["lock"]
        vm.node = call.params.get("target", vm.node)
        if "pool" in call.params:
            cluster.access.pool_of[newid] = call.params["pool"]


def _stub(call: Call) -> Vm:
    source = call.vm
    config = {
        key: value for key, value in source.config.items() if key != "template" and not devices.is_drive(key)
    }
    for nic in source.nics:
        config[nic.name] = devices.print_nic(devices.parse_nic(config[nic.name]) | {"macaddr": None})
    config["name"] = call.params.get("name", f"Copy-of-VM-{source.config.get('name', source.vmid)}")
    if description := call.params.get("description", "").rstrip():
        config["description"] = description
    vm = Vm(call.params["newid"], source.node, config | {"lock": "clone"})
    vm.give_new_identity()
    return vm


def _copy_drives(call: Call, task: Task, vm: Vm) -> None:
    chosen = _chosen_storage(call)
    task.work(0)
    for storage in _disk_storages(call).values():
        if call.cluster.triggers.fire("storage lock"):
            raise failure((chosen or storage).lock_complaint)
    for key, drive in call.vm.drives.items():
        if not key.startswith("unused"):
            vm.config[key] = clone_drive(call.cluster, vm, drive, chosen, full=_is_full(call))
    task.work(0)
