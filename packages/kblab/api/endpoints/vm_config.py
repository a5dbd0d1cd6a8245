"""Reading and changing a VM's configuration."""

import itertools
from typing import Any

from kblab.api.endpoints.vm_checks import check_new_values, require_key_privilege, require_tags
from kblab.api.errors import bad_parameter, failure
from kblab.api.formats import KEY_LIST, parse_size, print_size, split_list
from kblab.api.model import cloud_init, devices, lifecycle
from kblab.api.model.cluster import Cluster
from kblab.api.model.drives import settle_drive
from kblab.api.model.privileges import CONFIG_PRIVILEGES
from kblab.api.model.tasks import Task
from kblab.api.model.vm import Vm
from kblab.api.model.vm_keys import CONFIG_DIGEST, KEYS, applies_while_running, normalise
from kblab.api.params import FLAG, Rule, find_rule, one_of, required
from kblab.api.routing import QEMU, Call, on_vm, route

_AUDITS = on_vm("VM.Audit")
_CONFIGURES = on_vm(*CONFIG_PRIVILEGES)
_GUARDS = {"digest": CONFIG_DIGEST, "skiplock": FLAG}
_UPDATE = KEYS | _GUARDS | {"delete": KEY_LIST, "revert": KEY_LIST}


def _masked(config: dict[str, Any]) -> dict[str, Any]:
    return config | ({"cipassword": "**********"} if config.get("cipassword") else {})


@route("GET", f"{QEMU}/config", _AUDITS, {"current": FLAG})
def read(call: Call) -> Any:
    vm = call.vm
    return _masked(vm.config if call.params.get("current") else vm.with_pending()) | {"digest": vm.digest}


@route("GET", f"{QEMU}/pending", _AUDITS)
def read_pending(call: Call) -> Any:
    vm = call.vm
    config, pending = _masked(vm.config) | {"digest": vm.digest}, _masked(vm.pending)
    return [
        {"key": key, "value": config.get(key), "pending": pending.get(key)}
        | ({"delete": 1} if key in pending and pending[key] is None else {})
        for key in config | pending
    ]


@route("PUT", f"{QEMU}/config", _CONFIGURES, _UPDATE)
def update_now(call: Call) -> None:
    with call.cluster.lock_vm(call.params["vmid"]):
        _update(call, _checked(call))


@route(
    "POST",
    f"{QEMU}/config",
    _CONFIGURES,
    _UPDATE | {"background_delay": Rule("integer", minimum=1, maximum=30)},
)
def update_in_task(call: Call) -> str | None:
    cluster, vmid = call.cluster, call.params["vmid"]

    def work(task: Task) -> None:
        with cluster.lock_vm(vmid):
            task.work(0)
            _update(call, _checked(call))

    with cluster.lock_vm(vmid):
        _checked(call)
    task = cluster.tasks.by_upid[call.fork("qmconfig", vmid, work)]
    if "background_delay" in call.params and cluster.tasks.wait([task], call.params["background_delay"]):
        if not task.succeeded:
            raise failure(f"failed to update VM {vmid}: {task.exit_status}")
        return None
    return task.upid


def _listed(call: Call, parameter: str) -> list[str]:
    keys = split_list(call.params.get(parameter, ""))
    for key in keys:
        if not find_rule(KEYS, key):
            raise bad_parameter(parameter, f"unknown option '{key}'")
        if key in call.params:
            raise bad_parameter(
                parameter, f"you can't use '-{key}' and '-{parameter} {key}' at the same time"
            )
    return keys


def _checked(call: Call) -> Vm:
    values, removed = call.given(KEYS), _listed(call, "delete") + _listed(call, "revert")
    if not values and not removed:
        raise failure("no options specified")
    skips_lock = call.skips_lock()
    check_new_values(call, values)
    vm = call.vm
    vm.require_digest(call.params.get("digest"))
    if not skips_lock:
        vm.require_unlocked()
    old = vm.config | vm.with_pending()
    for key in [*removed, *values]:
        if key in old:
            require_key_privilege(call, key, old[key])
    if "tags" in (*removed, *values):
        require_tags(call, old.get("tags", ""), values.get("tags", ""))
    return vm


def _update(call: Call, vm: Vm) -> None:
    """Key by key, as on Proxmox: a failure leaves the earlier keys changed."""
    cluster = call.cluster
    running, nics_before = cluster.is_running(vm), vm.nics
    if not running:
        vm.apply_pending()
    for key in _listed(call, "revert"):
        vm.pending.pop(key, None)
    changes: dict[str, Any] = dict.fromkeys(_listed(call, "delete")) | call.given(KEYS)
    for key, sent in changes.items():
        if devices.is_drive(key):
            _replace_drive(cluster, vm, key, sent)
            continue
        value = None if sent is None else normalise(key, sent)
        vm.pending.pop(key, None)
        if running and not applies_while_running(key):
            if value != vm.config.get(key):
                vm.pending[key] = value
        elif value in (None, ""):
            vm.config.pop(key, None)
        else:
            vm.config[key] = value
    plugged = {nic.name for nic in nics_before}
    for nic in vm.nics:
        if running and nic.name in plugged and nic not in nics_before:
            with cluster.machines() as backend:
                backend.set_link(vm.vmid, nic)


def _replace_drive(cluster: Cluster, vm: Vm, key: str, text: str | None) -> None:
    old = vm.drives.get(key)
    if text is None:
        vm.config.pop(key, None)
    else:
        vm.config[key] = settle_drive(cluster, vm, text)
    if old is None or any(drive["file"] == old["file"] for drive in vm.drives.values()):
        return
    if key.startswith("unused") or devices.is_cloud_init(old):
        lifecycle.free_volume(cluster, vm.node, *cluster.volume(vm.node, old["file"]))
    elif not devices.is_cdrom(old):
        slots = (f"unused{number}" for number in itertools.count())
        vm.config[next(slot for slot in slots if slot not in vm.config)] = old["file"]


@route(
    "PUT",
    f"{QEMU}/resize",
    on_vm("VM.Config.Disk"),
    _GUARDS
    | {
        "disk": Rule(required=True, pattern=r"(ide|sata|scsi|virtio)[0-9]{1,2}"),
        "size": Rule(required=True, pattern=r"\+?[0-9]{1,20}(\.[0-9]+)?[KMGT]?"),
    },
)
def resize(call: Call) -> str:
    cluster, key, skips_lock = call.cluster, call.params["disk"], call.skips_lock()

    def work(task: Task) -> None:
        with cluster.lock_vm(call.params["vmid"]):
            vm = call.vm
            vm.require_digest(call.params.get("digest"))
            if not skips_lock:
                vm.require_unlocked()
            if key not in vm.config:
                raise failure(f"disk '{key}' does not exist")
            if devices.is_cdrom(vm.drives[key]):
                raise failure("you can't resize a cdrom")
            task.work(0)
            _grow(call, vm, key)

    return call.fork("resize", call.params["vmid"], work)


def _grow(call: Call, vm: Vm, key: str) -> None:
    drive, asked = vm.drives[key], call.params["size"]
    storage, volume = call.cluster.volume(vm.node, drive["file"])
    call.require(f"/storage/{storage.name}", "Datastore.AllocateSpace")
    size = parse_size(asked.removeprefix("+")) + (volume.size if asked.startswith("+") else 0)
    if size < volume.size:
        raise failure("shrinking disks is not supported")
    if size > volume.size:
        with call.cluster.lock_storage(vm.node, storage):
            storage.require_room(size - volume.size)
        if volume.backed:
            with call.cluster.machines() as backend:
                backend.resize_disk(vm.vmid, size)
        volume.size = size
        vm.config[key] = devices.print_drive(drive | {"size": print_size(size)})


@route("GET", f"{QEMU}/cloudinit/dump", _AUDITS, {"type": required(one_of("user", "network", "meta"))})
def dump_cloud_init(call: Call) -> str:
    user, network = cloud_init.user_data(call.vm), cloud_init.network_config(call.vm, call.node.spec)
    return {"user": user, "network": network, "meta": cloud_init.meta_data(user, network)}[
        call.params["type"]
    ]


@route("PUT", f"{QEMU}/cloudinit", on_vm("VM.Config.Cloudinit"))
def rebuild_cloud_init(call: Call) -> None:
    """The lab's guests get their disc when they start, so only the ways this can fail are played."""
    with call.cluster.lock_vm(call.params["vmid"]):
        call.vm.require_unlocked()
        cloud_init.disc(call.cluster, call.vm)
