"""QEMU's arguments for a VM that boots through SeaBIOS, on the devices that Proxmox would give it."""

from kblab.backend import BackendError, Devices

_V2 = "qemu64,+popcnt,+pni,+sse4.1,+sse4.2,+ssse3"
_V3 = f"{_V2},+aes,+avx,+avx2,+bmi1,+bmi2,+f16c,+fma,+abm,+movbe,+xsave"
# The CPU types that Proxmox adds to QEMU's own.
CPU_TYPES = {
    "x86-64-v2": _V2,
    "x86-64-v2-AES": f"{_V2},+aes",
    "x86-64-v3": _V3,
    "x86-64-v4": f"{_V3},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl",
}
DISPLAYS = {"std": "VGA", "qxl": "qxl-vga", "virtio": "virtio-vga"}
# QEMU's name for each `scsihw`, and how many drives share one controller.
SCSI_CONTROLLERS = {
    "lsi": ("lsi53c895a", 7),
    "lsi53c810": ("lsi53c810", 7),
    "megasas": ("megasas", 256),
    "pvscsi": ("pvscsi", 256),
    "virtio-scsi-pci": ("virtio-scsi-pci", 256),
    "virtio-scsi-single": ("virtio-scsi-pci", 1),
}


def cpu_model(cpu_type: str, *, kvm: bool) -> str:
    if cpu_type == "host" and not kvm:
        return "max"
    return CPU_TYPES.get(cpu_type, cpu_type)


def device_arguments(devices: Devices) -> list[str]:
    """Attach the drives `root` and `second`, a display, and the character device `console`."""
    if devices.firmware != "seabios":
        raise BackendError(f"the lab has no {devices.firmware} firmware")
    argv = ["-boot", "strict=on,reboot-timeout=1000"]
    if devices.has_serial_port:
        argv += ["-serial", "chardev:console"]
    if devices.display in DISPLAYS:
        argv += ["-device", DISPLAYS[devices.display]]
    else:
        argv += ["-machine", "graphics=off"]  # SeaBIOS then writes to the serial port
    controllers, drives = [], []
    for name, medium, slot in (("root", "hd", devices.disk_slot), ("second", "cd", devices.cloud_init_slot)):
        if slot:
            controller, drive = _attachment(slot, medium, devices.scsi_controller)
            if controller and controller not in controllers:
                controllers.append(controller)
            if slot in devices.boot_order:
                drive += f",bootindex={devices.boot_order.index(slot)}"
            drives.append(f"{drive},drive={name}")
    return argv + [word for device in (*controllers, *drives) for word in ("-device", device)]


def _attachment(slot: str, medium: str, scsi_controller: str) -> tuple[str | None, str]:
    """The controller that a slot such as scsi1 needs, unless the board has it, and the drive's device."""
    bus = slot.rstrip("0123456789")
    index = int(slot.removeprefix(bus))
    if bus == "virtio":
        return None, "virtio-blk-pci"
    if bus == "ide":
        return None, f"ide-{medium},bus=ide.{index // 2},unit={index % 2}"
    if bus == "sata":
        return "ahci,id=ahci0", f"ide-{medium},bus=ahci0.{index}"
    model, capacity = SCSI_CONTROLLERS[scsi_controller]
    number, unit = divmod(index, capacity)
    address = f"scsi-id={unit}" if model.startswith(("lsi", "pvscsi")) else f"scsi-id=0,lun={index}"
    return f"{model},id=scsihw{number}", f"scsi-{medium},bus=scsihw{number}.0,{address}"
