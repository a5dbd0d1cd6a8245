"""A node's power and cable, which its VM, its guests and the API all follow."""

import logging
import threading
from functools import partial

from kblab.api import ApiServer
from kblab.errors import LabError
from kblab.node_files import NodeFiles
from kblab.vms.backend import QemuBackend
from kblab.vms.commands import last_lines

log = logging.getLogger("kblab")

BOOT_TIMEOUT = 1200
GUEST_SHUTDOWN_TIMEOUT = 180
# corosync starts after /etc/pve is mounted. Until it has joined, a node reads what it knew before.
SECONDS_TO_JOIN = 10


class NodeSwitches:
    def __init__(self, name: str, backend: QemuBackend, api: ApiServer) -> None:
        self.machine = backend.nodes[name]
        self.has_cable = True
        self._name = name
        self._backend = backend
        self._api = api
        self._files = NodeFiles(api.etc_pve(name), self._on_mount)
        self._booted = threading.Event()
        self._power_switch = threading.Lock()
        self._joining: threading.Timer | None = None

    def cut_power(self) -> None:
        self.machine.power_off()
        self._backend.kill_guests(self._name)
        self._leave()

    def restore_power(self) -> None:
        with self._power_switch:
            if not self.machine.is_running:
                self._boot()

    def set_cable(self, *, plugged: bool) -> None:
        self.has_cable = plugged
        self.machine.switch.set_cable(plugged=plugged)
        self._api.set_online(self._name, plugged)

    def _boot(self) -> None:
        self._booted.clear()
        self.machine.power_on(
            self._on_guests_service, partial(self._api.pveum, node=self._name), self._files.answer
        )
        for _ in range(BOOT_TIMEOUT):
            if self._booted.wait(1):
                return
            if not self.machine.is_running:
                break
        console = last_lines(self.machine.console)
        raise LabError(f"The lab's node {self._name} did not boot. Its console ends with:\n{console}")

    def _on_mount(self) -> None:
        self._joining = threading.Timer(SECONDS_TO_JOIN, self._api.start_voting, [self._name])
        self._joining.start()

    def _leave(self) -> None:
        if self._joining:
            self._joining.cancel()
        self._api.power_loss(self._name)

    def _on_guests_service(self, request: str) -> None:
        log.info("pve-guests.service on %s: %s", self._name, request)
        if request == "start":
            try:
                self._api.power_on(self._name)
            finally:
                self._booted.set()
        elif request == "stop":
            self._backend.shut_guests_down(self._name, GUEST_SHUTDOWN_TIMEOUT)
            self._leave()
