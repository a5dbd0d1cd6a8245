"""The process that is the running lab. When it ends, however it ends, so do its VMs and networks."""

import json
import logging
import os
import shlex
import signal
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from kblab.api import REAL_VMS, ApiServer, NodeSpec
from kblab.api.certificates import make_identity
from kblab.errors import LabError
from kblab.state import LabInfo, State
from kblab.vms import addresses
from kblab.vms.backend import QemuBackend
from kblab.vms.commands import last_lines, new_ssh_key
from kblab.vms.images import Images
from kblab.vms.machine import has_kvm

log = logging.getLogger("kblab")

BOOT_TIMEOUT = 1200
GUEST_SHUTDOWN_TIMEOUT = 180
REQUESTS_LOGGED = 10_000
NODE_MEMORY_MIB = 16 * 1024
AUTHORIZE_AND_SHOW_HOST_KEY = (
    "cat > /etc/pve/priv/authorized_keys; sync; cat /etc/ssh/ssh_host_ed25519_key.pub"
)


class Lab:
    def __init__(self, state: State, images: Images, release: str) -> None:
        self._state = state
        self._images = images
        self._release = release
        self._booted = threading.Event()
        self._power_switch = threading.Lock()
        self._backend = QemuBackend(state.run / "disks", state.logs, images)
        node = NodeSpec(
            addresses.NODE_NAME,
            address=addresses.NODE,
            memory_mib=NODE_MEMORY_MIB,
            bridges={addresses.BRIDGE: f"{addresses.NODE}/24"},
            nameservers=(addresses.ROUTER,),
            searchdomain=addresses.DOMAIN,
        )
        self._api = ApiServer(
            self._backend,
            release.partition(".")[0],
            nodes=(node,),
            timing=REAL_VMS,
            log_limit=REQUESTS_LOGGED,
        )
        self.controls: dict[str, Callable[..., Any]] = {
            "status": self.status,
            "cut_power": self.cut_power,
            "restore_power": self.restore_power,
            "kill_vm": self.kill_vm,
            "run_on_node": self._backend.node.run,
        }

    def start(self, setup_commands: Sequence[Sequence[str]]) -> LabInfo:
        self._api.start()
        for command in setup_commands:
            try:
                self._api.pveum(list(command))
            except Exception as error:
                raise LabError(f"`{shlex.join(command)}` failed: {error}") from error
        self._backend.world.forward_api(self._api.port)
        ssh_port = self._backend.world.forward_ssh(addresses.NODE)
        key_file, known_hosts, ca_file = (
            self._state.run / name for name in ("id_ed25519", "known_hosts", "ca.pem")
        )
        public_key = new_ssh_key(key_file)
        self._boot_node()
        host_key = " ".join(
            self._backend.node.run(AUTHORIZE_AND_SHOW_HOST_KEY, public_key + "\n").split()[:2]
        )
        known_hosts.write_text(f"[127.0.0.1]:{ssh_port} {host_key}\n")
        ca_file.write_text(self._api.ca_pem)
        model = make_identity(
            NodeSpec(addresses.MODEL_HOST, searchdomain=addresses.DOMAIN), ca_key_usage=True
        )
        self._backend.world.serve_model(model.context)
        model_ca_file = self._state.run / "model-ca.pem"
        model_ca_file.write_text(model.ca_pem)
        admin = self._api.admin_token
        return LabInfo(
            release=self._release,
            api_url=self._api.url,
            fingerprint=self._api.fingerprint,
            ca_file=str(ca_file),
            node=addresses.NODE_NAME,
            ssh_address="127.0.0.1",
            ssh_port=ssh_port,
            host_key=host_key,
            key_file=str(key_file),
            public_key=public_key,
            known_hosts_file=str(known_hosts),
            image_url=self._images.guest_url,
            image_sha256=self._images.guest_sha256,
            nameserver=addresses.NAMESERVER,
            cores=len(os.sched_getaffinity(0)),
            kvm=has_kvm(),
            folder=str(self._state.run),
            logs=str(self._state.logs),
            tokens=[f"{name}={secret}" for name, secret in self._api.tokens.items() if name != admin.id],
            admin_token=f"{admin.id}={admin.secret}",
            model_url=addresses.MODEL_URL,
            model_ca_file=str(model_ca_file),
        )

    def status(self) -> dict[str, Any]:
        return {"node_powered": self._backend.node.is_running, "running_vms": self._backend.running()}

    def cut_power(self) -> None:
        self._backend.node.power_off()
        self._backend.kill_guests()
        self._api.power_loss()

    def restore_power(self) -> None:
        with self._power_switch:
            if not self._backend.node.is_running:
                self._boot_node()

    def kill_vm(self, vmid: int) -> None:
        if not self._backend.is_running(vmid):
            raise LabError(f"VM {vmid} is not running.")
        self._backend.stop(vmid)

    def _boot_node(self) -> None:
        node = self._backend.node
        self._booted.clear()
        node.power_on(self._on_guests_service, self._api.pveum)
        for _ in range(BOOT_TIMEOUT):
            if self._booted.wait(1):
                return
            if not node.is_running:
                break
        raise LabError(f"The lab's node did not boot. Its console ends with:\n{last_lines(node.console)}")

    def _on_guests_service(self, request: str) -> None:
        log.info("pve-guests.service: %s", request)
        if request == "start":
            try:
                self._api.power_on()
            finally:
                self._booted.set()
        elif request == "stop":
            self._backend.shut_guests_down(GUEST_SHUTDOWN_TIMEOUT)
            self._api.power_loss()


def _answer(lab: Lab, connection: socket.socket) -> None:
    with connection, suppress(OSError), connection.makefile("r") as reader:
        try:
            request = json.loads(reader.readline())
            reply = {"result": lab.controls[request["control"]](*request["arguments"])}
        except Exception as error:
            log.exception("a control request failed")
            reply = {"error": str(error)}
        connection.sendall(json.dumps(reply).encode() + b"\n")


def serve(state: State, settings: dict[str, Any]) -> None:
    lab = Lab(state, Images(*map(Path, settings["images"])), settings["release"])
    try:
        info = lab.start(settings["setup_commands"])
        with state.control_socket() as (listener, address):
            listener.bind(address)
            listener.listen()
            state.save_info(info)
            while True:
                threading.Thread(target=_answer, args=(lab, listener.accept()[0]), daemon=True).start()
    finally:
        lab.cut_power()


def main() -> None:
    """Started by `lifecycle.up`, which hands over the lock on the state folder and sends the settings."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s: %(message)s")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        serve(State(), json.load(sys.stdin))
    except SystemExit:
        log.info("stopped")
    except LabError as error:
        log.error("%s %s", error.message, error.hint)
    except Exception:
        log.exception("the lab failed")
    # Threads that serve open connections must not hold up the end.
    os._exit(0)


if __name__ == "__main__":
    main()
