"""Giving a VM's drives their volumes."""

import re
from typing import Any

from kblab.api.errors import ApiError
from kblab.api.formats import print_size
from kblab.api.model import devices
from kblab.api.model.cluster import Cluster
from kblab.api.model.storage import Storage, Volume
from kblab.api.model.vm import Vm

NEW_DISK = re.compile(r"(?P<storage>[^:]+):(?P<gib>[0-9]{1,9}(?:\.[0-9]+)?)")


def settle_drive(cluster: Cluster, vm: Vm, text: str) -> str:
    """Allocate what the value asks for, and return it as it will be read back."""
    drive = devices.parse_drive(text)
    storage_name, _, name = drive["file"].partition(":")
    if drive["file"] == "none":
        return devices.print_drive(drive)
    storage = cluster.storage(vm.node, storage_name)
    if name == "cloudinit":
        with cluster.lock_storage(vm.node, storage):
            volume = storage.add_cloud_init_disk(vm.vmid)
        return devices.print_drive(drive | {"file": storage.volid(volume), "media": "cdrom"})
    if new_disk := NEW_DISK.fullmatch(drive["file"]):
        with cluster.lock_storage(vm.node, storage):
            size = int(float(new_disk["gib"]) * (1 << 30))
            imports_qcow2 = drive.get("import-from", "").endswith(".qcow2")  # an import keeps its format
            volume = storage.add_disk(vm.vmid, size, drive.pop("format", "qcow2" if imports_qcow2 else "raw"))
        if "import-from" in drive:
            _import(cluster, vm, storage, volume, drive.pop("import-from"))
    else:
        volume = storage.find(name)
    return _with_volume(drive, storage, volume)


def _import(cluster: Cluster, vm: Vm, storage: Storage, volume: Volume, source: str) -> None:
    cluster.scheduler.sleep(cluster.timing.copy)
    try:
        with cluster.machines() as backend:
            size = backend.import_disk(vm.vmid, source)
    except ApiError:
        del storage.volumes[volume.name]
        raise
    volume.size, volume.written, volume.backed = size, size, True


def clone_drive(cluster: Cluster, vm: Vm, drive: dict[str, Any], to: Storage | None, *, full: bool) -> str:
    """Give `vm` its own copy of another VM's drive, on the same storage unless `to` is given."""
    if devices.is_cdrom(drive) and not devices.is_cloud_init(drive):
        return devices.print_drive(drive)
    origin, source = cluster.volume(vm.node, drive["file"])
    storage = to or origin
    with cluster.lock_storage(vm.node, storage):
        if devices.is_cloud_init(drive):
            volume = storage.add_cloud_init_disk(vm.vmid)
        else:
            volume = storage.add_disk(vm.vmid, source.size, source.format, None if full else source)
    if full and not devices.is_cloud_init(drive):
        cluster.scheduler.sleep(cluster.timing.copy)
        volume.written = source.written
    if source.backed and source.vmid:
        with cluster.machines() as backend:
            backend.clone_disk(source.vmid, vm.vmid, linked=not full)
        volume.backed = True
    return _with_volume(drive, storage, volume)


def _with_volume(drive: dict[str, Any], storage: Storage, volume: Volume) -> str:
    return devices.print_drive(drive | {"file": storage.volid(volume), "size": print_size(volume.size)})
