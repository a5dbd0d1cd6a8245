"""A VM's quarantine is a tag and a cut link, set in one write so that neither is ever there alone."""

from kbfleet.model.formats import tag_set
from kbfleet.model.vm_spec import nic_text
from kbfleet.model.world import QUARANTINE_TAG, Vm
from kbfleet.proxmox.client import Api
from kbfleet.proxmox.vms import Vms


def cut_off(api: Api, vms: Vms, vm: Vm) -> None:
    def attempt() -> None:
        now = vms.reread(vm)
        tags = ";".join(sorted(tag_set(now.config.get("tags", "")) | {QUARANTINE_TAG}))
        nics = {name: nic_text(now, name, link_down="1") for name in now.nic_names}
        api.put(f"{now.path}/config", tags=tags, **nics)

    api.persist(attempt)


def lift_tag(api: Api, vms: Vms, vm: Vm) -> None:
    """The link stays down: apply raises it, once it has checked the firewall."""

    def attempt() -> None:
        now = vms.reread(vm)
        if now.quarantined:
            tags = ";".join(sorted(tag_set(now.config["tags"]) - {QUARANTINE_TAG}))
            api.put(f"{now.path}/config", **({"tags": tags} if tags else {"delete": "tags"}))

    api.persist(attempt)
