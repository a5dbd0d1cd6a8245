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
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from kblab import ceph
from kblab.api import REAL_VMS, STOCK_STORAGES, ApiServer, Hangup, NodeSpec, Request, StorageSpec
from kblab.api.certificates import make_identity
from kblab.errors import LabError
from kblab.node_switches import NodeSwitches
from kblab.state import CEPH_STORAGE, LabInfo, State
from kblab.vms import addresses
from kblab.vms.backend import QemuBackend
from kblab.vms.commands import new_ssh_key
from kblab.vms.images import Images, locate
from kblab.vms.machine import has_kvm

log = logging.getLogger("kblab")

REQUESTS_LOGGED = 10_000
NODE_MEMORY_MIB = 16 * 1024
CHECK_AND_SHOW_HOST_KEY = """
    [ -s /etc/pve/priv/authorized_keys ] || { journalctl --unit pve-cluster --lines 20 >&2; exit 1; }
    sync
    cat /etc/ssh/ssh_host_ed25519_key.pub
"""


class Lab:
    def __init__(self, state: State, images: Images, release: str) -> None:
        self._state = state
        self._images = images
        self._release = release
        self._cleanup = ExitStack()
        self._backend = QemuBackend(state.run / "disks", state.logs, images)
        self._api = ApiServer(
            self._backend,
            release.partition(".")[0],
            nodes=[_node_spec(node, with_ceph=images.is_cluster) for node in images.nodes],
            witness=images.is_cluster,
            timing=REAL_VMS,
            log_limit=REQUESTS_LOGGED,
        )
        self._nodes = {name: NodeSwitches(name, self._backend, self._api) for name in self._backend.nodes}
        self._api.before.append(self._require_cable)
        self.controls: dict[str, Callable[..., Any]] = {
            "status": self.status,
            "cut_power": lambda node: self._node(node).cut_power(),
            "restore_power": lambda node: self._node(node).restore_power(),
            "set_cable": lambda node, plugged: self._node(node).set_cable(plugged=plugged),
            "kill_vm": self.kill_vm,
            "run_on_node": lambda node, script: self._node(node).machine.run(script),
        }

    def start(self, setup_commands: Sequence[Sequence[str]], cache: Path) -> LabInfo:
        self._api.start()
        for command in setup_commands:
            try:
                self._api.pveum(list(command))
            except Exception as error:
                raise LabError(f"`{shlex.join(command)}` failed: {error}") from error
        self._backend.world.forward_api(self._api.port)
        key_file, known_hosts, ca_file = (
            self._state.run / name for name in ("id_ed25519", "known_hosts", "ca.pem")
        )
        public_key = new_ssh_key(key_file)
        self._api.etc_pve().write_text("/etc/pve/priv/authorized_keys", public_key + "\n")
        if self._images.is_cluster:
            self._start_ceph(cache)
        with ThreadPoolExecutor() as threads:
            logins = dict(zip(self._nodes, threads.map(self._first_boot, self._nodes.values()), strict=True))
        known_hosts.write_text(
            "".join(f"[127.0.0.1]:{login['port']} {login['host_key']}\n" for login in logins.values())
        )
        first = logins.pop(addresses.NODE_NAME)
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
            ssh_port=first["port"],
            host_key=first["host_key"],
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
            other_nodes=logins,
        )

    def stop(self) -> None:
        for node in self._nodes.values():
            node.cut_power()
        self._cleanup.close()

    def status(self) -> dict[str, Any]:
        powered = all(node.machine.is_running for node in self._nodes.values())
        return {"node_powered": powered, "running_vms": self._backend.running()}

    def kill_vm(self, vmid: int) -> None:
        if not self._backend.is_running(vmid):
            raise LabError(f"VM {vmid} is not running.")
        self._backend.stop(vmid)

    def _node(self, name: str) -> NodeSwitches:
        if name not in self._nodes:
            raise LabError(f"The lab has no node {name}. It has {' and '.join(self._nodes)}.")
        return self._nodes[name]

    def _require_cable(self, request: Request) -> None:
        if not self._nodes[addresses.NODE_NAME].has_cable:
            raise Hangup

    def _start_ceph(self, cache: Path) -> None:
        """It runs beside the router. The nodes find it as they would one that pveceph made."""
        world, files = self._backend.world.namespace, self._api.etc_pve()
        running = ceph.Ceph(ceph.provide(cache, log.info), self._state.run / "ceph", world, addresses.CEPH)
        files.mkdir("/etc/pve/priv/ceph")
        for path, text in self._cleanup.enter_context(running).node_files(CEPH_STORAGE).items():
            if path != "/etc/pve/storage.cfg":  # which the API writes
                files.write_text(path, text)

    def _first_boot(self, node: NodeSwitches) -> dict[str, Any]:
        node.restore_power()
        host_key = " ".join(node.machine.run(CHECK_AND_SHOW_HOST_KEY).split()[:2])
        return {"port": self._backend.world.forward_ssh(node.machine.identity.address), "host_key": host_key}


def _node_spec(node: addresses.NodeIdentity, *, with_ceph: bool) -> NodeSpec:
    shared = [StorageSpec(CEPH_STORAGE, "rbd", settings={"pool": ceph.POOL})] if with_ceph else []
    return NodeSpec(
        node.name,
        address=node.address,
        memory_mib=NODE_MEMORY_MIB,
        storages=[*STOCK_STORAGES, *shared],
        bridges={addresses.BRIDGE: f"{node.address}/24"},
        nameservers=(addresses.ROUTER,),
        searchdomain=addresses.DOMAIN,
    )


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
    release, cache = settings["release"], Path(settings["cache"])
    lab = Lab(state, locate(cache, release, **settings["kind"]), release)
    try:
        info = lab.start(settings["setup_commands"], cache)
        with state.control_socket() as (listener, address):
            listener.bind(address)
            listener.listen()
            state.save_info(info)
            while True:
                threading.Thread(target=_answer, args=(lab, listener.accept()[0]), daemon=True).start()
    finally:
        lab.stop()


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
