"""Builds a template: a stock image, booted once, given the roles, and wiped of its identity."""

from contextlib import closing

from kbfleet.domain.guest_os import IMAGE_HINT, is_supported
from kbfleet.domain.marks import Mark
from kbfleet.domain.observed import Vm
from kbfleet.domain.vm_spec import TEMPLATE_HARDWARE, VmSpec, builder_spec
from kbfleet.engine.apply.configure_vm import await_ssh, configure_vm, raise_link
from kbfleet.engine.apply.context import ApplyContext
from kbfleet.engine.apply.scheduler import Tracker
from kbfleet.errors import HostKeyError, KbfleetError, ProxmoxError
from kbfleet.machines.guest import Guest
from kbfleet.proxmox.guest_agent import read_host_key
from kbfleet.util.text import printable

MIRROR_SECONDS = 10


def build_template(context: ApplyContext, node: str, track: Tracker) -> None:
    spec = builder_spec(context.config, context.state, node)
    track.phase("downloading the image")
    image = _download(context, node)
    track.phase("creating the VM")
    vm = configure_vm(context, _create(context, node, spec, image), spec, hold_link=True)
    with context.boots:
        track.phase("booting the stock image")
        context.vms.start(vm)
        raise_link(context, vm, spec, track)
        track.phase("booting the stock image")
        with closing(context.machines.guest(node, "the template", spec.address, "")) as guest:
            # A stock image has no guest agent to vouch for its key, so that check follows the roles.
            host_key = await_ssh(context, guest, "the template", booting=True)
            _require_debian_13(guest)
            guest.await_cloud_init()
            _require_mirror(context, guest, node)
    track.phase("running the roles")
    context.machines.play_template(context.config, node, spec.address, host_key)
    if read_host_key(context.api, context.clock, vm) != host_key:
        raise HostKeyError(
            f"Another machine answered at {spec.address} in place of VM {vm.vmid}.",
            "Find what else is on the agents' network, then apply again.",
        )
    track.phase("sealing")
    with closing(context.machines.guest(node, "the template", spec.address, host_key)) as guest:
        guest.seal()
    context.vms.shut_down(vm)
    context.vms.make_template(vm)
    context.built_templates[node] = vm


def _require_debian_13(guest: Guest) -> None:
    if not is_supported(release := guest.os_release()):
        name = printable(release.get("PRETTY_NAME", "an unknown system"))
        raise KbfleetError(f"The image is {name}, and kbfleet needs Debian 13.", IMAGE_HINT)


def _require_mirror(context: ApplyContext, guest: Guest, node: str) -> None:
    """Without this, the roles would fail in apt with no word of the cause."""
    obstacle = guest.mirror_obstacle(MIRROR_SECONDS * context.clock.patience)
    if obstacle:
        raise KbfleetError(
            f"The template's VM {obstacle}. The roles need a Debian mirror, so they were not run.",
            f"Check `network.nameservers` and `template.egress`, and that {node} forwards and masquerades "
            f"{context.config.network.subnet}. `kbfleet doctor` checks a bridge of your own.",
        )


def _download(context: ApplyContext, node: str) -> str:
    image, storage = context.config.image, context.config.storage.images
    name = f"kbfleet-{image.checksum[:16]}.qcow2"
    request = {
        "content": "import",
        "url": image.url,
        "filename": name,
        "checksum": image.checksum,
        "checksum-algorithm": "sha256" if len(image.checksum) == 64 else "sha512",
    }

    def attempt() -> None:
        context.api.wait_idle(node, kind="download")
        # Proxmox checks a file that is there already, and does not fetch it again.
        context.vms.wait_task(
            context.api.post(f"/nodes/{node}/storage/{storage}/download-url", **request), seconds=3600
        )

    try:
        context.api.retry(attempt)
    except ProxmoxError as error:
        if not error.hint:
            error.hint = "Check `image.url` and `image.checksum`, and that the node reaches that URL."
        raise
    return f"{storage}:import/{name}"


def _create(context: ApplyContext, node: str, spec: VmSpec, image: str) -> Vm:
    hardware = {
        key: value.format(storage=context.config.storage.vms, image=image, bridge=spec.bridge)
        for key, value in TEMPLATE_HARDWARE.items()
    }

    def begin(mark: Mark) -> str:
        ours = {"vmid": mark.vmid, "pool": context.config.pool, "description": str(mark)}
        return str(context.api.post(f"/nodes/{node}/qemu", **ours, **hardware, **spec.settings))

    return context.vms.make(node, context.digests.template, spec.agent, begin, None)
