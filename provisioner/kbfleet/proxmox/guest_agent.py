"""Files in a guest, reached over the API and a virtual serial port rather than its network."""

from collections.abc import Iterable

from kbfleet.config.values import check_public_key
from kbfleet.domain.observed import Vm
from kbfleet.errors import HostKeyError, ProxmoxError
from kbfleet.proxmox.client import Api
from kbfleet.util.clock import Clock

BOOT_SECONDS = 300


def read_host_key(api: Api, clock: Clock, vm: Vm) -> str:
    """Read a VM's SSH host key once cloud-init is done, since the guest agent may answer before that."""

    def read(file: str) -> str:
        return str(api.get(f"{vm.path}/agent/file-read", file=file).get("content", ""))

    clock.wait_for(
        f"VM {vm.vmid} to finish booting",
        lambda: read("/var/lib/cloud/instance/boot-finished"),
        seconds=BOOT_SECONDS,
        tolerate=ProxmoxError,
        hint="Look at its console in Proxmox. On a slow machine, raise `limits.patience` in the fleet file.",
    )
    try:
        return check_public_key(read("/etc/ssh/ssh_host_ed25519_key.pub"))
    except ValueError:
        raise HostKeyError(f"VM {vm.vmid} has no valid SSH host key.", "Rebuild it.") from None


def write_operator_keys(api: Api, clock: Clock, vm: Vm, keys: Iterable[str]) -> None:
    """Replace root's authorized keys. It needs none of the old keys, so a lost key can be replaced too."""

    def write() -> bool:
        content = "".join(f"{key}\n" for key in keys)
        api.post(f"{vm.path}/agent/file-write", file="/root/.ssh/authorized_keys", content=content)
        return True

    clock.wait_for(f"the guest agent of VM {vm.vmid}", write, seconds=BOOT_SECONDS, tolerate=ProxmoxError)
