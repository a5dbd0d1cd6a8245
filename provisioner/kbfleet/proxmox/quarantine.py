"""A VM's quarantine is a line in its description and a cut link, set in one write.

The tag shows it in Proxmox's list of VMs. A datacenter can restrict tags, so nothing depends on setting it.
"""

from contextlib import suppress

from kbfleet.domain.marks import says_quarantined, with_quarantine
from kbfleet.domain.observed import QUARANTINE_TAG, Vm
from kbfleet.domain.vm_spec import nic_text
from kbfleet.errors import ProxmoxError
from kbfleet.proxmox.client import Api
from kbfleet.proxmox.vms import Vms


def cut_off(api: Api, vms: Vms, vm: Vm) -> None:
    def cut() -> Vm:
        now = vms.reread(vm)
        nics = {name: nic_text(now, name, link_down="1") for name in now.nic_names}
        api.put(f"{now.path}/config", description=with_quarantine(now.config["description"], True), **nics)
        return now

    before = api.retry(cut)
    if QUARANTINE_TAG not in before.tags:
        with suppress(ProxmoxError):
            _set_tags(api, before, before.tags | {QUARANTINE_TAG})


def lift(api: Api, vms: Vms, vm: Vm) -> None:
    """End the quarantine. The link stays down: apply raises it, once it has checked the firewall."""

    def attempt() -> None:
        now = vms.reread(vm)
        if QUARANTINE_TAG in now.tags:
            _set_tags(api, now, now.tags - {QUARANTINE_TAG})
        if says_quarantined(description := now.config["description"]):
            api.put(f"{now.path}/config", description=with_quarantine(description, False))

    api.retry(attempt)


def _set_tags(api: Api, vm: Vm, tags: frozenset[str]) -> None:
    try:
        api.put(f"{vm.path}/config", **({"tags": ";".join(sorted(tags))} if tags else {"delete": "tags"}))
    except ProxmoxError as error:
        if error.status == 403:
            error.hint = (
                f"The datacenter restricts tags. Have an administrator remove the tag {QUARANTINE_TAG} "
                f"from VM {vm.vmid}, then run this again."
            )
        raise
