"""A real Ceph with one monitor and one OSD, as plain processes in a network namespace.

Debian's packages are unpacked into the lab's cache, so nothing is installed and no service starts.
"""

import fcntl
import re
import shutil
import subprocess
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from kblab.backend import BackendError
from kblab.errors import LabError
from kblab.vms.commands import last_lines, run
from kblab.vms.namespace import Namespace

POOL = "vaults"
_PACKAGES = ("ceph-mon", "ceph-osd", "ceph-common", "python3-rbd")
_PROGRAMS = ("ceph", "ceph-authtool", "ceph-mon", "ceph-osd", "monmaptool", "rbd")
_START_SECONDS = 300
_LAUNCHER = """#!/bin/sh
export LD_LIBRARY_PATH={libraries}:{libraries}/ceph:{root}/usr/lib:{root}/lib/x86_64-linux-gnu
export PYTHONPATH={root}/usr/lib/python3/dist-packages
exec {program} "$@"
"""
_CLIENT_SETTINGS = """[global]
fsid = {fsid}
mon_host = {address}
"""
_DAEMON_SETTINGS = """public_addr = {address}
keyring = {folder}/keyring
run_dir = {folder}
crash_dir = {folder}
admin_socket =
log_to_file = false
mon_cluster_log_to_file = false
erasure_code_dir = {libraries}/ceph/erasure-code
plugin_dir = {libraries}/ceph
osd_class_dir = {libraries}/rados-classes
mon_data = {folder}/mon
mon_data_avail_crit = 1
mon_allow_pool_size_one = true
auth_allow_insecure_global_id_reclaim = false
osd_data = {folder}/osd
osd_pool_default_size = 1
osd_crush_chooseleaf_type = 0
bluestore_block_size = 21474836480
osd_mclock_skip_benchmark = true
"""


def provide(cache: Path, say: Callable[[str], None]) -> Path:
    """Unpack Ceph unless the cache has it, and return a folder with its programs.

    Its `python` is the system's, with the modules rados and rbd.
    """
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "ceph.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (programs := cache / "ceph/bin").exists():
            say(f"Unpacking Debian's Ceph in {cache} (once)")
            try:
                _unpack(programs.parent)
            except (BackendError, FileNotFoundError) as error:
                raise LabError(f"Cannot get Ceph: {error}", "It needs Debian or Ubuntu, and apt.") from None
    return programs


def _unpack(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    root, downloads, launchers = folder / "root", folder / "downloads", folder / "bin.unfinished"
    for made in (root, downloads / "partial", launchers):
        made.mkdir(parents=True)
    # One unreachable repository must not stop us: the download says if a package is really missing.
    subprocess.run(["apt-get", "update"], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    options = ("--download-only", "--reinstall", "--no-install-recommends", "-o", "Debug::NoLocking=1")
    run("apt-get", "install", "-y", *options, "-o", f"Dir::Cache::archives={downloads}", *_PACKAGES)
    for package in downloads.glob("*.deb"):
        run("dpkg-deb", "--extract", package, root)
    shutil.rmtree(downloads)
    found = {name: f"{root}/usr/bin/{name}" for name in _PROGRAMS} | {"python": "/usr/bin/python3"}
    for name, program in found.items():
        (launchers / name).write_text(
            _LAUNCHER.format(root=root, libraries=_libraries(root), program=program)
        )
        (launchers / name).chmod(0o755)
    launchers.rename(folder / "bin")


def _libraries(root: Path) -> Path:
    return root / "usr/lib/x86_64-linux-gnu"


class Ceph:
    """It runs inside a `with`, and has the pool `POOL`, which keeps one copy."""

    def __init__(
        self, programs: Path, folder: Path, namespace: Namespace, address: str, more: str = ""
    ) -> None:
        """The namespace must have `address`. `more` holds further lines of the daemons' settings."""
        self._programs, self._folder, self._namespace, self._address = programs, folder, namespace, address
        self._fsid, self._more = str(uuid.uuid4()), more
        self._client_settings = _CLIENT_SETTINGS.format(fsid=self._fsid, address=address)
        self._stops = ExitStack()
        self.daemons: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        with self._stops as stops:
            self._configure()
            self._start_monitor()
            self._start_osd()
            self.run("ceph", "osd", "pool", "create", POOL, "8")
            self.run("rbd", "pool", "init", POOL)  # which waits until the pool takes writes
            self._stops = stops.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._stops.close()

    def run(self, program: str, *arguments: str) -> str:
        """Run `ceph` or `rbd` as the administrator, beside the daemons."""
        try:
            return self._namespace.run("timeout", str(_START_SECONDS), *self._command(program), *arguments)
        except BackendError as error:
            logs = (last_lines(self._folder / f"{name}.log") for name in self.daemons)
            raise LabError("\n".join([str(error), *logs])) from None

    def node_files(self, storage: str) -> dict[str, str]:
        """Return the files that make it a storage of Proxmox, by their paths on a node."""
        key = re.search(r"\[client\.admin\]\s+key = (\S+)", (self._folder / "keyring").read_text())
        assert key
        return {
            "/etc/pve/storage.cfg": f"rbd: {storage}\n\tcontent images\n\tkrbd 0\n\tpool {POOL}\n\n",
            "/etc/pve/ceph.conf": self._client_settings,
            f"/etc/pve/priv/ceph/{storage}.keyring": f"[client.admin]\n\tkey = {key[1]}\n",
        }

    def _configure(self) -> None:
        folder, libraries = self._folder, _libraries(self._programs.parent / "root")
        (folder / "osd").mkdir(parents=True)
        own = _DAEMON_SETTINGS.format(address=self._address, folder=folder, libraries=libraries)
        (folder / "ceph.conf").write_text(self._client_settings + own + self._more)
        tool = (self._programs / "ceph-authtool", folder / "keyring", "--gen-key", "--name")
        run(*tool, "mon.", "--create-keyring", "--cap", "mon", "allow *")
        for name in ("client.admin", "osd.0"):
            run(*tool, name, *(word for part in ("mon", "osd", "mgr") for word in ("--cap", part, "allow *")))

    def _start_monitor(self) -> None:
        monitors, ports = self._folder / "monmap", f"[v2:{self._address}:3300,v1:{self._address}:6789]"
        run(self._programs / "monmaptool", "--create", "--fsid", self._fsid, "--addv", "a", ports, monitors)
        self.run("ceph-mon", "--id", "a", "--mkfs", "--monmap", str(monitors))
        self._start("ceph-mon", "a")

    def _start_osd(self) -> None:
        identity = str(uuid.uuid4())
        self.run("ceph", "osd", "create", identity)
        self.run("ceph-osd", "--id", "0", "--mkfs", "--osd-uuid", identity, "--no-mon-config")
        self._start("ceph-osd", "0")

    def _start(self, program: str, name: str) -> None:
        command = ["setpriv", "--pdeathsig=KILL", *self._command(program), "--id", name, "--foreground"]
        with (self._folder / f"{program}.log").open("w") as log:
            self.daemons[program] = daemon = self._namespace.call(
                lambda: subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            )
        self._stops.callback(daemon.wait)
        self._stops.callback(daemon.kill)

    def _command(self, program: str) -> list[str]:
        return [str(self._programs / program), "--conf", str(self._folder / "ceph.conf")]
