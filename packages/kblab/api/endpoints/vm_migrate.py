"""Moving a stopped VM, or a template, to another node."""

from kblab.api.errors import ApiError, bad_parameter, failure
from kblab.api.formats import NODE
from kblab.api.model import devices, lifecycle
from kblab.api.model.cluster import Cluster, Node
from kblab.api.model.storage import Storage, Volume
from kblab.api.model.tasks import Task
from kblab.api.model.vm import Vm
from kblab.api.params import COUNT, FLAG, required
from kblab.api.routing import QEMU, Call, on_vm, route

_RULES = {"target": required(NODE), "online": FLAG, "with-local-disks": FLAG, "bwlimit": COUNT}


@route("POST", f"{QEMU}/migrate", on_vm("VM.Migrate"), _RULES)
def migrate(call: Call) -> str:
    """The early checks fail the call. After them the task says `migration aborted`, and its log says why."""
    cluster, name = call.cluster, call.params["target"]
    if name == call.node.name:
        raise bad_parameter("target", "target is local node.")
    if name not in cluster.nodes:
        raise failure(f"no such cluster node '{name}'")
    target = cluster.nodes[name]

    def work(task: Task) -> None:
        try:
            with cluster.lock_vm(call.params["vmid"]):
                vm = _checked(call, target)
                if not call.node.reaches(target):
                    raise failure("Can't connect to destination address using public key")
                _move(cluster, task, vm, target)
        except ApiError as error:
            task.lines.append(f"ERROR: migration aborted (duration 00:00:00): {error.reason}")
            raise failure("migration aborted") from error

    return call.fork("qmigrate", _checked(call, target).vmid, work)


def _checked(call: Call, target: Node) -> Vm:
    """Nothing asks whether the target has the VM's bridge, or room for it."""
    vm = call.vm
    vm.require_unlocked()
    if call.cluster.is_running(vm):
        if call.params.get("online"):
            raise failure("the lab migrates only stopped VMs")
        raise failure("can't migrate running VM without --online")
    for storage, volume in _volumes(call.cluster, vm).values():
        if volume.content not in call.cluster.storage(target.name, storage.name).content:
            raise failure(
                f"{storage.volid(volume)}: content type '{volume.content}' "
                f"is not available on storage '{storage.name}'"
            )
    return vm


def _volumes(cluster: Cluster, vm: Vm) -> dict[str, tuple[Storage, Volume]]:
    drives = {key: drive["file"] for key, drive in vm.drives.items() if drive["file"] != "none"}
    return {key: cluster.volume(vm.node, volid) for key, volid in drives.items()}


def _move(cluster: Cluster, task: Task, vm: Vm, target: Node) -> None:
    """A worker that is killed leaves the VM where it was, with `lock: migrate`."""
    source = cluster.nodes[vm.node]
    cluster.require_quorum(source)
    task.lines.append(f"starting migration of VM {vm.vmid} to node '{target.name}' ({target.spec.address})")
    vm.config["lock"] = "migrate"
    try:
        local = {key: found for key, found in _volumes(cluster, vm).items() if not found[0].shared}
        _require_movable(task, vm, list(local.values()))
        task.work(cluster.timing.copy if local else 0)
        for storage, volume in local.values():
            target.storages[storage.name].require_room(volume.size)
        cluster.require_quorum(source)
    except ApiError:
        if cluster.is_quorate(source):
            del vm.config["lock"]
        raise
    for key, (storage, volume) in local.items():
        del storage.volumes[volume.name]
        target.storages[storage.name].take_in(volume)
        vm.config[key] = devices.print_drive(vm.drives[key] | {"file": storage.volid(volume)})
    del vm.config["lock"]
    lifecycle.hand_over(cluster, vm, target.name)
    task.lines.append("migration finished successfully (duration 00:00:00)")


def _require_movable(task: Task, vm: Vm, local: list[tuple[Storage, Volume]]) -> None:
    problem = "Problem found while scanning volumes - can't migrate"
    obstacles = {storage.volid(volume): _obstacle(vm, storage, volume) for storage, volume in local}
    task.lines += [f"can't migrate local disk '{volid}': {why}" for volid, why in obstacles.items() if why]
    if any(obstacles.values()):
        raise failure(f"{problem} VM - check log")
    for storage, volume in local:
        if volume.base:
            base = volume.base.rpartition("/")[2]
            raise failure(f"{problem} '{storage.volid(volume)}' as it's a clone of '{base}'")


def _obstacle(vm: Vm, storage: Storage, volume: Volume) -> str:
    if volume.content == "iso":
        return "local cdrom image"
    if volume.vmid != vm.vmid:
        return f"owned by other VM (owner = VM {volume.vmid})"
    return "referenced by linked clone(s)" if storage.has_clones_of(volume) else ""
