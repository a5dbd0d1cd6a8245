"""A lab API with no VMs, as an operator would set it up, and a proxmoxer client for it."""

import hashlib
import json
import tempfile
import time
from contextlib import contextmanager

import pytest
from proxmoxer import ProxmoxAPI, ResourceException

from kblab.api import ApiServer
from kblab.novm import NoVmBackend

IMAGE_URL = "https://images.example/debian.qcow2"
IMAGE = {
    "content": "import",
    "url": IMAGE_URL,
    "filename": "debian.qcow2",
    "checksum": hashlib.sha256(IMAGE_URL.encode()).hexdigest(),
    "checksum-algorithm": "sha256",
}
TEMPLATE = 900


class Lab:
    """`pve` holds a token scoped to the pool `p`; `admin` holds one that may do anything a token can."""

    def __init__(self, api, ca_file):
        self._ca_file = ca_file
        self.api = api
        self.backend = api.backend
        for line in (
            "pveum pool add p",
            "pveum user add op@pve",
            "pveum acl modify /pool/p --users op@pve --roles PVEVMAdmin,PVEPoolUser",
            "pveum acl modify /storage --users op@pve --roles PVEDatastoreAdmin",
            "pveum acl modify /sdn --users op@pve --roles PVESDNAdmin",
            "pvesm set local --content iso,import,snippets",
        ):
            api.pveum(line.split())
        self.pve = self.new_token("op@pve", "pool", "--privsep", "0")
        self.admin = self.connect(api.admin_token.id, api.admin_token.secret)
        self.node = self.pve.nodes("pve")

    def connect(self, token_id, secret):
        user, name = token_id.split("!")
        login = {"user": user, "token_name": name, "token_value": secret}
        client = ProxmoxAPI(self.api.host, port=self.api.port, verify_ssl=self._ca_file, timeout=120, **login)
        client._store["session"].trust_env = False
        return client

    def new_token(self, user, name, *options):
        printed = self.api.pveum(
            ["pveum", "user", "token", "add", user, name, *options, "--output-format=json"]
        )
        token = json.loads(printed)
        return self.connect(token["full-tokenid"], token["value"])

    def finish(self, upid):
        """The task's exit status."""
        task = self.admin.nodes(upid.split(":")[1]).tasks(upid)
        return eventually(lambda: task.status.get().get("exitstatus"))

    def make_template(self, storage="local-lvm", **config):
        call = self.api.call
        call("POST", "/nodes/pve/storage/local/download-url", **IMAGE)
        drives = {
            "scsi0": f"{storage}:0,import-from=local:import/debian.qcow2",
            "ide2": f"{storage}:cloudinit",
        }
        config = {"name": "base", "agent": 1, "net0": "virtio,bridge=vmbr0,firewall=1"} | drives | config
        call("POST", "/nodes/pve/qemu", vmid=TEMPLATE, pool="p", **config)
        call("POST", f"/nodes/pve/qemu/{TEMPLATE}/template")
        return self.node.qemu(TEMPLATE)

    def make_vm(self, vmid=100, *, running=False):
        if TEMPLATE not in self.api.vms():
            self.make_template()
        self.api.call("POST", f"/nodes/pve/qemu/{TEMPLATE}/clone", newid=vmid, name=f"vm{vmid}", pool="p")
        if running:
            self.api.call("POST", f"/nodes/pve/qemu/{vmid}/status/start")
        return self.node.qemu(vmid)


@contextmanager
def open_lab(version="9", **options):
    with ApiServer(NoVmBackend(), version, **options) as api, tempfile.NamedTemporaryFile("w") as ca:
        ca.write(api.ca_pem)
        ca.flush()
        yield Lab(api, ca.name)


@contextmanager
def refused(status, text=""):
    """Expects an error reply with `text` in its reason phrase or its parameter errors."""
    with pytest.raises(ResourceException) as caught:
        yield
    error = caught.value
    assert error.status_code == status, error
    assert text in " ".join(
        [error.content, *(f"{name}: {why}" for name, why in (error.errors or {}).items())]
    )


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result
