"""Starting, controlling and stopping the lab from any process."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

from kblab import ceph, prerequisites
from kblab.backend import BackendError
from kblab.errors import LabError
from kblab.state import LabInfo, State, cache_folder
from kblab.vms import addresses, images
from kblab.vms.commands import last_lines
from kblab.vms.machine import has_kvm

RELEASES = tuple(images.NODE_SUITES)
STOP_TIMEOUT = 30
POLL_INTERVAL = 0.1


@dataclass(frozen=True)
class Status:
    info: LabInfo
    node_powered: bool  # every node
    running_vms: list[int]


class NotRunningError(LabError):
    def __init__(self) -> None:
        super().__init__("The lab is not running.", "Start it with `kbfleet lab up`.")


def prepare(
    version: str = "9", say: Callable[[str], None] = print, *, stock: bool = False, cluster: bool = False
) -> images.Images:
    """Install what is missing and build the images, without starting anything."""
    prerequisites.require_root()
    try:
        prerequisites.provide(say)
        if cluster:
            ceph.provide(cache_folder(), say)
        return images.ensure(cache_folder(), version, say, stock=stock, cluster=cluster)
    except (BackendError, OSError) as error:
        raise LabError(f"Cannot prepare the lab: {error}") from error


def up(
    version: str = "9",
    setup_commands: Sequence[Sequence[str]] = (),
    say: Callable[[str], None] = print,
    *,
    stock: bool = False,
    cluster: bool = False,
) -> LabInfo:
    """Start the lab, run the `pveum` commands in it, and return once its nodes have booted.

    With `cluster` it has two nodes and a Ceph. With `stock` it serves the untrimmed guest image.
    A lab of that kind that is already running is returned as it is.
    """
    if version not in RELEASES:
        raise LabError(f"The lab cannot play Proxmox {version!r}.", f"Choose {' or '.join(RELEASES)}.")
    if running := status():
        if running.info.release != version:
            raise LabError(
                f"A Proxmox {running.info.release} lab is running.", "Run `kbfleet lab down` first."
            )
        if (running.info.image_url == addresses.STOCK_IMAGE_URL) != stock:
            raise LabError(
                f"A lab with the {'trimmed' if stock else 'stock'} guest image is running.",
                "Run `kbfleet lab down` first.",
            )
        if bool(running.info.other_nodes) != cluster:
            raise LabError(
                f"A lab of {'one node' if cluster else 'two nodes'} is running.",
                "Run `kbfleet lab down` first.",
            )
        return running.info
    prerequisites.require_root()
    say(prerequisites.WHY_ROOT)
    prepare(version, say, stock=stock, cluster=cluster)
    state = State()
    lock = state.lock()
    if lock is None:
        raise LabError("Another command is starting the lab.", "Wait for it, or run `kbfleet lab down`.")
    how = "KVM" if has_kvm() else "software emulation: no KVM here"
    say(f"Booting the Proxmox {version} {'nodes' if cluster else 'node'} ({how})")
    settings = {
        "release": version,
        "setup_commands": [list(command) for command in setup_commands],
        "cache": str(cache_folder()),
        "kind": {"stock": stock, "cluster": cluster},
    }
    with lock:
        state.prepare()
        daemon = _start_daemon(state, lock, settings)
    try:
        return _wait_until_ready(state, daemon)
    except BaseException as error:
        daemon.kill()
        daemon.wait()
        state.clear(keep_logs=isinstance(error, LabError))
        raise


def down(*, keep_logs: bool = False) -> bool:
    """Stop the lab and remove its files; the cached images stay. Returns whether it was running."""
    state = State()
    if not state.exists:
        return False
    prerequisites.require_root()
    lock = state.lock()
    was_running = lock is None
    for ending in (signal.SIGTERM, signal.SIGKILL):
        if lock is None:
            with suppress(FileNotFoundError, ProcessLookupError):
                os.kill(int(state.pid_file.read_text()), ending)
            lock = _wait_for_lock(state)
    if lock is None:
        raise LabError("The lab does not stop.", f"Its log is {state.daemon_log}.")
    with lock:
        state.clear(keep_logs=keep_logs)
    return was_running


def status() -> Status | None:
    """None unless a lab is up and answering."""
    try:
        live = _control("status")
    except NotRunningError:
        return None
    info = State().load_info()
    return Status(info, **live) if info else None


def cut_power(node: str = addresses.NODE_NAME) -> None:
    """The node and its guests lose power at once. The API is silent while the first node has none."""
    _control("cut_power", node)


def restore_power(node: str = addresses.NODE_NAME) -> None:
    """Return once the node has booted and, if it has quorum, has given power to its `onboot` guests."""
    _control("restore_power", node)


def pull_cable(node: str = addresses.NODE_NAME) -> None:
    """The node and its guests run on, and reach nothing else. In a cluster it loses its quorum."""
    _control("set_cable", node, False)


def plug_cable(node: str = addresses.NODE_NAME) -> None:
    _control("set_cable", node, True)


def kill_vm(vmid: int) -> None:
    """One guest dies with no warning."""
    _control("kill_vm", vmid)


def run_on_node(script: str, node: str = addresses.NODE_NAME) -> str:
    """Run a shell script as root on the node, as at its console: it works with SSH locked out."""
    return str(_control("run_on_node", node, script))


def _control(name: str, *arguments: object) -> Any:
    try:
        with State().control_socket() as (connection, address):
            connection.connect(address)
            connection.sendall(json.dumps({"control": name, "arguments": arguments}).encode() + b"\n")
            with connection.makefile("r") as reader:
                line = reader.readline()
    except PermissionError as error:
        raise LabError("The lab belongs to root.", "Run this command again with sudo.") from error
    except OSError as error:
        raise NotRunningError from error
    if not line:
        raise NotRunningError
    reply = json.loads(line)
    if "error" in reply:
        raise LabError(reply["error"])
    return reply["result"]


def _start_daemon(state: State, lock: IO[str], settings: dict[str, Any]) -> subprocess.Popen[bytes]:
    settings_file = state.run / "settings.json"
    settings_file.write_text(json.dumps(settings))
    with settings_file.open() as source, state.daemon_log.open("w") as log:
        daemon = subprocess.Popen(
            [sys.executable, "-m", "kblab.daemon"],
            stdin=source,
            stdout=log,
            stderr=log,
            cwd="/",
            env={**os.environ, "KBLAB_STATE": str(state.folder)},
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
    state.pid_file.write_text(str(daemon.pid))
    return daemon


def _wait_until_ready(state: State, daemon: subprocess.Popen[bytes]) -> LabInfo:
    while daemon.poll() is None:
        if info := state.load_info():
            return info
        time.sleep(POLL_INTERVAL)
    raise LabError(
        f"The lab did not start:\n{last_lines(state.daemon_log, 20)}", f"Its logs are in {state.logs}."
    )


def _wait_for_lock(state: State) -> IO[str] | None:
    deadline = time.monotonic() + STOP_TIMEOUT
    while (lock := state.lock()) is None and time.monotonic() < deadline:
        time.sleep(POLL_INTERVAL)
    return lock
