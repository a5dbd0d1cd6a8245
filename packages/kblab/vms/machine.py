"""One QEMU process."""

import os
import platform
import socket
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kblab.backend import BackendError, Devices
from kblab.vms import firmware
from kblab.vms.channel import Channel
from kblab.vms.commands import last_lines
from kblab.vms.namespace import Namespace

AGENT_PORT = "org.qemu.guest_agent.0"
MONITOR_TIMEOUT = 120
KERNEL_ARGUMENTS = (
    "root=/dev/nvme0n1 rootfstype=ext4 rootwait rw",
    "console=ttyS0 loglevel=4 systemd.show_status=error net.ifnames=0 panic=10",
    # A busy host starves the VM, which must not take that for broken hardware.
    "no_timer_check tsc=reliable nowatchdog nvme_core.admin_timeout=600",
    # QEMU's NVMe very rarely loses a request. Only the reset after a second timeout sends it again.
    "nvme_core.io_timeout=45",
    # Work that only slows an emulated CPU. With fixed addresses QEMU translates each library once.
    "mitigations=off norandmaps init_on_alloc=0 cryptomgr.notests audit=0 lsm=landlock,yama",
    "i8042.nokbd i8042.noaux",
    "initcall_blacklist=tracer_init_tracefs,trace_eval_init,ftrace_check_for_weak_functions",
)


@dataclass(frozen=True)
class Card:
    port: str  # its tap device
    mac: str


@dataclass(frozen=True)
class Hardware:
    kernel: Path
    cores: int
    memory_mib: int
    disk: Path
    cards: Sequence[Card]
    second_disk: Path | None  # .iso or .qcow2
    serial_ports: Sequence[str]
    devices: Devices | None = None  # with these the firmware boots the disk, and `kernel` is not used
    cpu: str = (
        "qemu64"  # the plainest is the quickest to emulate: libraries keep away from vector instructions
    )


def has_kvm() -> bool:
    """/dev/kvm can exist on a CPU that cannot virtualise, so the flags are asked first."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    capable = platform.machine() == "x86_64" and bool(flags & {"vmx", "svm"})
    return capable and os.access("/dev/kvm", os.R_OK | os.W_OK)


class Machine:
    """Starts paused, so that its cards can be plugged in before it runs."""

    def __init__(self, hardware: Hardware, namespace: Namespace, console: Path) -> None:
        self.hardware = hardware
        pairs = {name: socket.socketpair() for name in ("monitor", *hardware.serial_ports)}
        self.ports = {name: ours for name, (ours, _) in pairs.items()}
        descriptors = {name: theirs.fileno() for name, (_, theirs) in pairs.items()}
        argv = ["setpriv", "--pdeathsig=KILL", *command_line(hardware, descriptors, console, kvm=has_kvm())]
        errors = console.with_suffix(".qemu.log")
        with errors.open("w") as log:
            self._process = namespace.call(
                lambda: subprocess.Popen(
                    argv,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=list(descriptors.values()),
                    # A session of its own gives each VM a fair share of a busy machine.
                    start_new_session=True,
                )
            )
        for _, theirs in pairs.values():
            theirs.close()
        self._monitor = Channel(self.ports["monitor"])
        self.agent = Channel(self.ports[AGENT_PORT], reset=b"\xff") if AGENT_PORT in self.ports else None
        try:
            self.command("qmp_capabilities")
        except BackendError as error:
            self.kill()
            raise BackendError(f"start failed: QEMU exited: {last_lines(errors)}") from error

    def command(self, name: str, /, **arguments: object) -> None:
        try:
            self._monitor.execute(name, arguments, MONITOR_TIMEOUT)
        except OSError as error:
            raise BackendError(f"qmp command '{name}' failed - {error!r}") from error

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        """Pull the plug: whatever the guest had not yet written out is lost."""
        self._process.kill()
        self._process.wait()
        for port in self.ports.values():
            port.close()


def command_line(hardware: Hardware, descriptors: dict[str, int], console: Path, *, kvm: bool) -> list[str]:
    argv = [
        *("qemu-system-x86_64", "-S", "-nodefaults", "-no-user-config", "-display", "none"),
        *("-machine", "pc,smm=off,vmport=off", "-m", str(hardware.memory_mib), "-smp", str(hardware.cores)),
        *("-accel", "kvm" if kvm else "tcg"),
        *("-chardev", f"file,id=console,append=on,path={_escaped(console)}"),
        *("-chardev", f"socket,id=monitor,fd={descriptors['monitor']}", "-mon", "monitor,mode=control"),
        *("-drive", _drive("root", hardware.disk)),
        *(("-drive", _drive("second", hardware.second_disk)) if hardware.second_disk else ()),
    ]
    if devices := hardware.devices:
        argv += ["-cpu", firmware.cpu_model(devices.cpu, kvm=kvm), *firmware.device_arguments(devices)]
    else:
        argv += _direct_boot(hardware, kvm=kvm)
    # Port 0 is kept for a console.
    argv += ["-device", f"virtio-serial-pci,max_ports={max(4, 1 + len(hardware.serial_ports))}"]
    for number, name in enumerate(hardware.serial_ports):
        argv += ["-chardev", f"socket,id=port{number},fd={descriptors[name]}"]
        argv += ["-device", f"virtserialport,chardev=port{number},name={name}"]
    for card in hardware.cards:
        argv += ["-netdev", f"tap,id={card.port},ifname={card.port},script=no,downscript=no"]
        argv += ["-device", f"virtio-net-pci,netdev={card.port},mac={card.mac},romfile="]
    return argv


def _direct_boot(hardware: Hardware, *, kvm: bool) -> list[str]:
    return [
        *("-cpu", "host" if kvm else f"{firmware.cpu_model(hardware.cpu, kvm=False)},+rdrand"),
        *("-kernel", str(hardware.kernel), "-append", " ".join(KERNEL_ARGUMENTS)),
        *("-serial", "chardev:console"),
        # NVMe is the one disk driver built into Debian's cloud kernel.
        *("-device", "nvme,drive=root,serial=root"),
        *(("-device", "virtio-blk-pci,drive=second") if hardware.second_disk else ()),
    ]


def _drive(name: str, path: Path) -> str:
    # "unsafe" only skips the host's own fsync. A guest's flush still reaches the file, and outlives a kill.
    options = "format=raw,readonly=on" if path.suffix == ".iso" else "format=qcow2,cache=unsafe,discard=unmap"
    return f"id={name},if=none,{options},file={_escaped(path)}"


def _escaped(path: Path) -> str:
    return str(path).replace(",", ",,")
