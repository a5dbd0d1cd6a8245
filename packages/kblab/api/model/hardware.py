"""Reads a VM's virtual hardware from its configuration, with Proxmox's defaults."""

from kblab.api.formats import parse_options, split_list
from kblab.api.model.devices import is_cdrom, is_cloud_init
from kblab.api.model.vm import Vm
from kblab.api.model.vm_keys import BOOT_OPTIONS, CPU_OPTIONS, VGA_OPTIONS
from kblab.backend import Devices


def devices_of(vm: Vm) -> Devices:
    drives = {slot: drive for slot, drive in sorted(vm.drives.items()) if not slot.startswith("unused")}
    disks = [slot for slot, drive in drives.items() if not is_cdrom(drive)]
    order = parse_options(vm.config.get("boot", ""), BOOT_OPTIONS, "legacy").get("order")
    return Devices(
        firmware=vm.config.get("bios", "seabios"),
        cpu=parse_options(vm.config.get("cpu", ""), CPU_OPTIONS, "cputype").get("cputype", "kvm64"),
        display=parse_options(vm.config.get("vga", ""), VGA_OPTIONS, "type").get("type", "std"),
        has_serial_port="serial0" in vm.config,
        scsi_controller=vm.config.get("scsihw", "lsi"),
        disk_slot=next(iter(disks), None),
        cloud_init_slot=next((slot for slot, drive in drives.items() if is_cloud_init(drive)), None),
        boot_order=split_list(order) if order else disks,
    )
