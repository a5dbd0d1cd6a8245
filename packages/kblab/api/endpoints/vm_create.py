"""Creating a VM, making it a template, and destroying it."""

import time

from kblab.api.endpoints.vm_checks import check_new_values, require_allocation, require_pool
from kblab.api.errors import failure
from kblab.api.formats import POOL, VMID
from kblab.api.model import devices, lifecycle
from kblab.api.model.drives import settle_drive
from kblab.api.model.tasks import Task
from kblab.api.model.vm import Vm
from kblab.api.model.vm_keys import KEYS, normalise
from kblab.api.params import FLAG, required
from kblab.api.routing import QEMU, Call, on_vm, route


@route("POST", "/nodes/{node}/qemu", None, KEYS | {"vmid": required(VMID), "pool": POOL})
def create(call: Call) -> str:
    cluster, vmid, values = call.cluster, call.params["vmid"], call.given(KEYS)
    require_pool(call)
    require_allocation(call, vmid)
    check_new_values(call, values, creating=True)
    if cluster.triggers.fire("vmid taken"):
        cluster.add_foreign_vm(vmid, call.node.name)
    with cluster.lock_vm(vmid, 5):
        if vmid in cluster.vms:
            holder = cluster.vms[vmid].node
            raise failure(f"unable to create VM {vmid} - VM {vmid} already exists on node '{holder}'")
        vm = cluster.vms[vmid] = Vm(vmid, call.node.name, {"lock": "create"})

    def work(task: Task) -> None:
        with (
            cluster.lock_vm(vmid),
            lifecycle.removed_on_failure(cluster, vm, f"unable to create VM {vmid} - "),
        ):
            task.work(0)
            _fill(call, vm)

    return call.fork("qmcreate", vmid, work)


def _fill(call: Call, vm: Vm) -> None:
    cluster, values = call.cluster, call.given(KEYS)
    if values.get("tags") and cluster.version == "9":  # checked while the VM is not yet in its pool
        call.require(f"/vms/{vm.vmid}", "VM.Config.Options")
    config = {
        key: settle_drive(cluster, vm, value) if devices.is_drive(key) else normalise(key, value)
        for key, value in sorted(values.items())
    }
    vm.config = {key: value for key, value in config.items() if value != ""}
    vm.config["meta"] = (
        f"creation-qemu={'10.1.2' if cluster.version == '9' else '9.2.0'},ctime={int(time.time())}"
    )
    vm.give_new_identity()
    if "pool" in call.params:
        cluster.access.pool_of[vm.vmid] = call.params["pool"]


@route("POST", f"{QEMU}/template", on_vm("VM.Allocate"))
def make_template(call: Call) -> str:
    cluster = call.cluster

    def checked() -> Vm:
        vm = call.vm
        vm.require_unlocked()
        if vm.is_template:
            raise failure("you can't convert a template to a template")
        if cluster.is_running(vm):
            raise failure("you can't convert a VM to template if VM is running")
        return vm

    def work(task: Task) -> None:
        with cluster.lock_vm(call.params["vmid"]):
            vm = checked()
            task.work(0)
            vm.config["template"] = 1
            for key, drive in vm.drives.items():
                if not devices.is_cdrom(drive):
                    storage, volume = cluster.volume(vm.node, drive["file"])
                    with cluster.lock_storage(vm.node, storage):
                        storage.make_base(volume)
                    vm.config[key] = devices.print_drive(drive | {"file": storage.volid(volume)})

    return call.fork("qmtemplate", checked().vmid, work)


@route(
    "DELETE",
    QEMU,
    on_vm("VM.Allocate"),
    {"purge": FLAG, "destroy-unreferenced-disks": FLAG, "skiplock": FLAG},
)
def destroy(call: Call) -> str:
    cluster, skips_lock = call.cluster, call.skips_lock()

    def checked() -> Vm:
        vm = call.vm
        if vm.config.get("protection"):
            raise failure(f"can't remove VM {vm.vmid} - protection mode enabled")
        if cluster.is_running(vm):
            raise failure(f"VM {vm.vmid} is running - destroy failed")
        return vm

    def work(task: Task) -> None:
        with cluster.lock_vm(call.params["vmid"]):
            vm = checked()
            if not skips_lock:
                vm.require_unlocked()
            named = {drive["file"] for drive in vm.drives.values()}
            volumes = [
                (storage, volume)
                for storage, volume in lifecycle.volumes_of(cluster, vm)
                if storage.volid(volume) in named
            ]
            for storage, volume in volumes:
                storage.require_unused(volume)
            task.work(0)
            lifecycle.power_off(cluster, vm)  # a guest that halted itself may have left things behind
            warnings = lifecycle.free_volumes(cluster, vm, volumes)
            strays = []
            if call.params.get("destroy-unreferenced-disks"):  # on every storage, with no check of rights
                for storage in cluster.nodes[vm.node].storages.values():
                    storage.activate()
                strays = lifecycle.volumes_of(cluster, vm)
            for warning in warnings + lifecycle.free_volumes(cluster, vm, strays):
                task.warn(warning)
            # The id stays taken until the VM has left its pool, which needs the lock of user.cfg.
            vm.config, vm.pending = {"lock": "destroyed"}, {}
            if cluster.triggers.fire("user.cfg lock"):
                raise failure(
                    f"access permissions cleanup for VM {vm.vmid} failed: "
                    "cfs-lock 'file-user_cfg' error: got lock request timeout"
                )
            lifecycle.remove(cluster, vm, [])

    return call.fork("qmdestroy", checked().vmid, work)
