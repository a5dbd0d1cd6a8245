"""Builds a template: a stock image, booted once, given the roles, and wiped of its identity."""

from contextlib import closing

from kbfleet.domain.guest_os import IMAGE_HINT, is_supported
from kbfleet.domain.marks import Mark
from kbfleet.domain.observed import Vm
from kbfleet.domain.vm_spec import TEMPLATE_HARDWARE, VmSpec, builder_spec
from kbfleet.engine.apply.configure_vm import await_ssh, raise_link, shape
from kbfleet.engine.apply.context import Run
from kbfleet.engine.apply.scheduler import Tracker
from kbfleet.errors import HostKeyError, KbfleetError, ProxmoxError
from kbfleet.machines.protocols import Guest
from kbfleet.proxmox.guest_agent import read_host_key
from kbfleet.util.text import printable

MIRROR_SECONDS = 10


def build_template(run: Run, node: str, track: Tracker) -> None:
    spec = builder_spec(run.config, run.state, node)
    track.phase("downloading the image")
    image = _download(run, node)
    track.phase("creating the VM")
    vm = shape(run, _create(run, node, spec, image), spec, hold_link=True)
    with run.boots:
        track.phase("booting the stock image")
        run.vms.start(vm)
        raise_link(run, vm, spec, track)
        track.phase("booting the stock image")
        with closing(run.machines.guest(node, "the template", spec.address, "")) as guest:
            # A stock image has no guest agent to vouch for its key, so that check follows the roles.
            host_key = await_ssh(run, guest, "the template", booting=True)
            _require_debian_13(guest)
            guest.await_cloud_init()
            _require_mirror(run, guest, node)
    track.phase("running the roles")
    run.machines.play_template(node, spec.address, host_key)
    if read_host_key(run.api, run.clock, vm) != host_key:
        raise HostKeyError(
            f"Another machine answered at {spec.address} in place of VM {vm.vmid}.",
            "Find what else is on the agents' network, then apply again.",
        )
    track.phase("sealing")
    with closing(run.machines.guest(node, "the template", spec.address, host_key)) as guest:
        guest.seal()
    run.vms.shut_down(vm)
    run.vms.make_template(vm)
    run.built_templates[node] = vm


def _require_debian_13(guest: Guest) -> None:
    if not is_supported(release := guest.os_release()):
        name = printable(release.get("PRETTY_NAME", "an unknown system"))
        raise KbfleetError(f"The image is {name}, and kbfleet needs Debian 13.", IMAGE_HINT)


def _require_mirror(run: Run, guest: Guest, node: str) -> None:
    """Without this, the roles would fail in apt with no word of the cause."""
    obstacle = guest.mirror_obstacle(MIRROR_SECONDS * run.clock.patience)
    if obstacle:
        raise KbfleetError(
            f"The template's VM {obstacle}. The roles need a Debian mirror, so they were not run.",
            f"Check `network.nameservers` and `template.egress`, and that {node} forwards and masquerades "
            f"{run.config.network.subnet}. `kbfleet doctor` checks a bridge of your own.",
        )


def _download(run: Run, node: str) -> str:
    image, storage = run.config.image, run.config.storage.images
    name = f"kbfleet-{image.checksum[:16]}.qcow2"
    request = {
        "content": "import",
        "url": image.url,
        "filename": name,
        "checksum": image.checksum,
        "checksum-algorithm": "sha256" if len(image.checksum) == 64 else "sha512",
    }

    def attempt() -> None:
        run.api.settle(node, kind="download")
        # Proxmox checks a file that is there already, and does not fetch it again.
        run.vms.finish(run.api.post(f"/nodes/{node}/storage/{storage}/download-url", **request), seconds=3600)

    try:
        run.api.persist(attempt)
    except ProxmoxError as error:
        error.hint = (
            error.hint or "Check `image.url` and `image.checksum`, and that the node reaches that URL."
        )
        raise
    return f"{storage}:import/{name}"


def _create(run: Run, node: str, spec: VmSpec, image: str) -> Vm:
    hardware = {
        key: value.format(storage=run.config.storage.vms, image=image, bridge=spec.bridge)
        for key, value in TEMPLATE_HARDWARE.items()
    }

    def begin(mark: Mark) -> str:
        ours = {"vmid": mark.vmid, "pool": run.config.pool, "description": str(mark)}
        return str(run.api.post(f"/nodes/{node}/qemu", **ours, **hardware, **spec.settings))

    return run.vms.make(node, lambda vmid: Mark(run.config.name, vmid, run.digests.template), begin, None)
