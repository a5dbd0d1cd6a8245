"""What creating, cloning and configuring a VM check before they act."""

import re
from collections.abc import Mapping
from typing import Any

from kblab.api.errors import bad_parameter, failure, forbidden
from kblab.api.formats import split_list
from kblab.api.model import cloud_init, devices
from kblab.api.model.access import ROOT
from kblab.api.model.drives import NEW_DISK
from kblab.api.model.storage import Storage
from kblab.api.model.vm_keys import privileges_for
from kblab.api.routing import Call


def require_on_vm(call: Call, vmid: int, *any_of: str) -> None:
    """A VM that is being created counts as being in the pool that the call names."""
    if "pool" not in call.params or not call.may(f"/pool/{call.params['pool']}", *any_of):
        call.require(f"/vms/{vmid}", *any_of)


def require_allocation(call: Call, vmid: object) -> None:
    pool = call.params.get("pool")
    if not call.may(f"/vms/{vmid}", "VM.Allocate") and not (
        pool and call.may(f"/pool/{pool}", "VM.Allocate")
    ):
        raise forbidden()


def require_pool(call: Call) -> None:
    if "pool" in call.params and call.params["pool"] not in call.cluster.access.pools:
        raise forbidden(f"pool '{call.params['pool']}' does not exist")


def require_bridge(call: Call, nic_text: str) -> None:
    nic = devices.parse_nic(nic_text)
    if "bridge" in nic:
        path = f"/sdn/zones/{call.cluster.sdn.zone_of(nic['bridge'])}/{nic['bridge']}"
        call.require(f"{path}/{nic['tag']}" if "tag" in nic else path, "SDN.Use")


def require_disk_storage(call: Call, storage: Storage) -> None:
    call.require(f"/storage/{storage.name}", "Datastore.AllocateSpace")
    if "images" not in storage.content:
        raise bad_parameter("storage", f"storage '{storage.name}' does not support vm images")


def require_key_privilege(call: Call, key: str, value: Any, *, creating: bool = False) -> None:
    """`value` is the one being set, replaced or deleted."""
    vmid, privileges = call.params["vmid"], privileges_for(key)
    if call.user == ROOT:
        return
    if not privileges:
        raise failure(f"only root can set '{key}' config")
    if key.startswith("serial") and value != "socket":
        raise failure(f"only root can set '{key}' config for real devices")
    if devices.is_drive(key) and devices.is_cdrom(drive := devices.parse_drive(value)):
        require_on_vm(call, vmid, "VM.Config.CDROM")
        if devices.is_cloud_init(drive) and not creating:
            require_on_vm(call, vmid, "VM.Config.Cloudinit")
        return
    require_on_vm(call, vmid, *privileges)
    if key == "startup":
        call.require("/", "Sys.Modify")
    if devices.is_nic(key):
        require_bridge(call, value)


def require_tags(call: Call, old: str, new: str) -> None:
    """The datacenter's `user-tag-access` says which tags may be set or removed without Sys.Modify."""
    cluster = call.cluster
    policy = cluster.user_tag_access.get("user-allow", "free")
    if policy == "free" or call.may("/", "Sys.Modify"):
        return
    lists = [] if policy == "none" else [cluster.user_tag_access.get("user-allow-list", "")]
    if policy == "existing":
        visible = (vm for vm in cluster.vms.values() if call.may(f"/vms/{vm.vmid}", "VM.Audit"))
        lists += [vm.config.get("tags", "") for vm in visible]
    changed = set(split_list(old)) ^ set(split_list(new))
    if refused := sorted(changed - set(split_list(";".join(lists)))):
        raise forbidden(f"/, Sys.Modify for modifying tag '{refused[0]}'")


def check_new_values(call: Call, values: Mapping[str, Any], *, creating: bool = False) -> None:
    for key, value in values.items():
        require_key_privilege(call, key, value, creating=creating)
        if devices.is_drive(key):
            _check_drive(call, key, devices.parse_drive(value))
    if "sshkeys" in values:
        cloud_init.require_valid_keys(values["sshkeys"])


def _check_drive(call: Call, key: str, drive: dict[str, Any]) -> None:
    cluster, node, file = call.cluster, call.params["node"], drive["file"]
    source = drive.get("import-from")
    if file.startswith("/") or (source or "").startswith("/"):
        raise failure("Only root can pass arbitrary filesystem paths.")
    new_disk = NEW_DISK.fullmatch(file)
    if source and not (new_disk and new_disk["gib"] == "0"):
        advice = "use <storage ID>:0,import-from=<source>"
        raise bad_parameter(key, f"'import-from' requires special syntax - {advice}")
    if new_disk:
        require_disk_storage(call, cluster.storage(node, new_disk["storage"]))
    elif re.fullmatch(r"[^:]+:cloudinit", file):
        cluster.storage(node, file.partition(":")[0])
    elif file != "none":
        _check_existing(call, file)
    if source:
        content = "iso" if ":iso/" in source else _check_existing(call, source)
        if content not in ("images", "import"):
            raise bad_parameter(
                key, f"{source} has wrong type '{content}' - needs to be 'images' or 'import'"
            )


def _check_existing(call: Call, volid: str) -> str:
    """Return the volume's kind of content."""
    storage, volume = call.cluster.volume(call.params["node"], volid)
    if not call.may(f"/storage/{storage.name}", "Datastore.Allocate"):
        call.require(f"/storage/{storage.name}", "Datastore.AllocateSpace", "Datastore.Audit")
        if volume.vmid is not None:
            call.require(f"/vms/{volume.vmid}", "VM.Config.Disk")
    return volume.content
